"""Hard negative mining: collects the detector's false positives in fully annotated images and around labelled faces."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from facespace.core.arrays import BoolArray, ComplexArray, Float64Array, IndexArray
from facespace.core.geometry.pyramid import Pyramid
from facespace.models.training.dataset import Dataset
from facespace.models.training.pool import PosePool

type CandidateSearch = Callable[[Pyramid, float], ComplexArray]  # maps an image and `min_face` to poses (n, 2)

_MIN_FACE_RANGE_PX = (12, 40)  # range of `min_face` for searches of fully annotated images
# A pose is a false positive if it differs from every face by more than one of these tolerances.
_POSITION_TOLERANCE = 0.55  # in face sides
_LOG_SCALE_TOLERANCE = np.log(2)
_ROLL_TOLERANCE_RAD = np.radians(75)
FALSE_POSITIVE_DELTA = np.array([_POSITION_TOLERANCE, _POSITION_TOLERANCE, _LOG_SCALE_TOLERANCE, _ROLL_TOLERANCE_RAD])


class Negatives(PosePool):
    """Poses that do not match any face."""


def mix_pools(*weighted_pools: tuple[float, Negatives]) -> Negatives:
    """Concatenate (weight, pool) pairs, scaling each pool's sampling weights so that they sum to its weight."""
    pools = [
        dataclasses.replace(pool, sampling_weights=pool.sampling_weights * weight / pool.sampling_weights.sum())
        for weight, pool in weighted_pools
        if pool
    ]
    return Negatives(
        pools[0].pyramid,
        np.concatenate([pool.image_indices for pool in pools]),
        np.concatenate([pool.poses for pool in pools]),
        np.concatenate([pool.sampling_weights for pool in pools]),
    )


def sample_random_negatives(dataset: Dataset, count: int, rng: np.random.Generator) -> Negatives:
    """Sample about `count` random poses in the fully annotated images of `dataset`, excluding those on a face."""
    count_per_image = -(-count // len(dataset.annotated_indices))

    def sample_poses(pyramid: Pyramid, min_face: float) -> ComplexArray:
        centres = rng.random((count_per_image, 2)) * pyramid.get_size()
        log_scales = rng.exponential(0.6, count_per_image)
        scale_rotations = min_face * np.exp(log_scales + 2j * np.pi * rng.random(count_per_image))
        return np.stack([centres @ [1, 1j], scale_rotations], axis=1)

    candidates = [sample_poses(dataset.faces.pyramid.select_image(index), 14) for index in dataset.annotated_indices]
    return _collect_false_positives(dataset, dataset.annotated_indices, candidates)


def mine_annotated_images(
    find_candidates: CandidateSearch, dataset: Dataset, search_count: int, rng: np.random.Generator
) -> Negatives:
    """Return the false positives of `search_count` searches of fully annotated images, each at a random `min_face`."""
    image_indices = np.resize(rng.permutation(dataset.annotated_indices), search_count)
    min_faces = np.exp(rng.uniform(*np.log(_MIN_FACE_RANGE_PX), size=search_count))
    return _mine_images(find_candidates, dataset, image_indices, min_faces)


def mine_around_faces(
    find_candidates: CandidateSearch, dataset: Dataset, search_count: int, rng: np.random.Generator
) -> Negatives:
    """Return the false positives of up to `search_count` searches of the images that are not fully annotated.

    These images have larger faces, so they yield face parts, hair, hands and clothing.
    """
    faces = dataset.faces
    rows = rng.permutation(np.flatnonzero(~np.isin(faces.image_indices, dataset.annotated_indices)))[:search_count]
    min_faces = np.maximum(_MIN_FACE_RANGE_PX[0], abs(faces.poses[rows, 1]) * rng.uniform(0.2, 0.4, len(rows)))
    return _mine_images(find_candidates, dataset, faces.image_indices[rows], min_faces)


def _mine_images(
    find_candidates: CandidateSearch, dataset: Dataset, image_indices: IndexArray, min_faces: Float64Array
) -> Negatives:
    pyramids = map(dataset.faces.pyramid.select_image, image_indices.tolist())
    with ThreadPoolExecutor(2) as executor:
        candidates = list(executor.map(find_candidates, pyramids, min_faces))
    return _collect_false_positives(dataset, image_indices, candidates)


def _collect_false_positives(
    dataset: Dataset, image_indices: IndexArray, candidates: Sequence[ComplexArray]
) -> Negatives:
    """Return the false positives in `candidates`, which has one array of poses for each of `image_indices`."""
    faces = dataset.faces
    results = [(np.zeros(0, np.int64), np.zeros((0, 2), np.complex128))]
    starts, stops = np.searchsorted(faces.image_indices, [image_indices, image_indices + 1])
    annotated_mask = np.isin(image_indices, dataset.annotated_indices)
    for image_index, start, stop, is_fully_annotated, poses in zip(
        image_indices, starts, stops, annotated_mask, candidates, strict=True
    ):
        is_negative = is_false_positive(poses, faces.poses[start:stop], is_fully_annotated=is_fully_annotated)
        results.append((np.full(is_negative.sum(), image_index), poses[is_negative]))
    negative_indices, negative_poses = map(np.concatenate, zip(*results, strict=True))
    return Negatives(faces.pyramid, negative_indices, negative_poses, np.ones(len(negative_indices)))


def is_false_positive(poses: ComplexArray, true_poses: ComplexArray, *, is_fully_annotated: bool) -> BoolArray:
    """Return a mask (n,) of the `poses` (n, 2) that are known not to be faces, given an image's `true_poses` (m, 2).

    Unless `is_fully_annotated` is true, the image may contain unlabelled faces. Then only parts of a labelled face
    count, and poses whose roll differs from every labelled face by more than `_ROLL_TOLERANCE_RAD`.
    """
    scales = np.maximum(abs(poses[:, 1:]), abs(true_poses[:, 1]))
    pose_rows, face_rows = np.nonzero(abs(poses[:, :1] - true_poses[:, 0]) < _POSITION_TOLERANCE * scales)
    log_ratios = np.log(poses[pose_rows, 1] / true_poses[face_rows, 1])  # log scale ratio + roll difference * 1j
    has_wrong_roll = (abs(np.angle(poses[:, 1:] / true_poses[:, 1])) > _ROLL_TOLERANCE_RAD).all(axis=1)
    is_match = (abs(log_ratios.real) <= _LOG_SCALE_TOLERANCE) & (abs(log_ratios.imag) <= _ROLL_TOLERANCE_RAD)
    is_negative = np.full(len(poses), is_fully_annotated) | has_wrong_roll
    is_negative[pose_rows[log_ratios.real < -_LOG_SCALE_TOLERANCE]] = True
    is_negative[pose_rows[is_match]] = False
    return np.asarray(is_negative)
