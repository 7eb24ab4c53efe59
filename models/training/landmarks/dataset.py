"""Loading of the directories that are passed as --landmarks."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from facespace.core.arrays import BoolArray, ComplexArray, Float64Array, UInt8Array
from facespace.core.errors import InvalidTrainingDataError
from facespace.core.geometry.pose import compute_pose_deltas, compute_poses_from_landmarks
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.landmarks.layout import OUTER_EYE_CORNERS, compute_openness
from facespace.core.limits import DENSE_POINT_COUNT
from facespace.core.locate.locator import Locator
from facespace.core.quality.issues import MIN_EYE_OPENNESS
from facespace.models.training.dataset import ImageReader, select_face_region
from facespace.models.training.faces import complete_landmarks
from facespace.models.training.labels import OCCLUDABLE_REGIONS, Label, read_labels
from facespace.models.training.landmarks.samples import Samples

_MIN_FACE_COUNT = 20
_MAX_POSE_DELTA = 0.5  # Euclidean norm; a locator's pose that is farther from the labels is ignored
_RARE_FACE_WEIGHT = 2.5
_MODEL_LABELLED_WEIGHT = 0.25
_MIN_WIDE_MOUTH_OPENNESS = 0.5
_MAX_PROFILE_EYE_DISTANCE = 0.45  # between the outer corners, in face squares; about 0.58 in a frontal face
_OCCLUSION_ONLY_WEIGHT_RATIO = 0.06  # maximum total sampling weight of faces without points, relative to the others


def read_landmark_labels(directories: Sequence[Path]) -> list[Label]:
    """Return the labels in `directories` that have 98 points or an occluded region."""
    labels = [label for directory in directories for label in read_labels(directory)]
    face_count = sum(bool(label.dense_landmarks) for label in labels)
    if face_count < _MIN_FACE_COUNT:
        raise InvalidTrainingDataError(
            f"{face_count} faces in --landmarks have point0_x to point97_y; training needs at least {_MIN_FACE_COUNT}"
        )
    return [label for label in labels if label.dense_landmarks or label.occluded_region]


def load_samples(locator: Locator, labels: list[Label], read_image: ImageReader) -> Samples:
    """Crop the face of each of `labels`, and estimate its pose with `locator`, as at run time."""
    read_image = functools.lru_cache(1)(read_image)
    faces = (_load_face(locator, label, read_image(label.image_path)) for label in tqdm(labels, "reading landmarks"))
    images, poses, points = zip(*faces, strict=True)
    has_points = np.array([bool(label.dense_landmarks) for label in labels])
    occlusions = np.array([[label.occluded_region == region for region in OCCLUDABLE_REGIONS] for label in labels])
    is_fully_visible = np.array([not (label.occluded_region or label.has_other_occlusion) for label in labels])
    is_model_labelled = np.array([label.model_labelled for label in labels])
    return Samples(
        Pyramid.from_images(images),
        np.array(poses),
        np.array(points),
        has_points,
        np.where(occlusions | is_fully_visible[:, None], occlusions, np.nan),
        _compute_sampling_weights(np.array(poses), np.array(points), has_points, is_model_labelled),
    )


def _compute_sampling_weights(
    poses: ComplexArray, points: ComplexArray, has_points: BoolArray, is_model_labelled: BoolArray
) -> Float64Array:
    """Return weights (n,) that favour closed eyes, wide-open mouths and profiles, which are rare."""
    eye_openness, mouth_openness = compute_openness(points).T
    eye_distances = abs(np.diff(points[:, OUTER_EYE_CORNERS])[:, 0] / poses[:, 1])
    is_rare = (
        (eye_openness < MIN_EYE_OPENNESS)
        | (mouth_openness > _MIN_WIDE_MOUTH_OPENNESS)
        | (eye_distances < _MAX_PROFILE_EYE_DISTANCE)
    )
    weights = np.where(is_rare, _RARE_FACE_WEIGHT, 1) * np.where(is_model_labelled, _MODEL_LABELLED_WEIGHT, 1)
    occlusion_only_weight = _OCCLUSION_ONLY_WEIGHT_RATIO * weights[has_points].sum() / max((~has_points).sum(), 1)
    return np.where(has_points, weights, min(occlusion_only_weight, 1))


def _load_face(locator: Locator, label: Label, image: UInt8Array) -> tuple[UInt8Array, ComplexArray, ComplexArray]:
    """Return the region of `image` around the face of `label`, and the face's pose and dense points in it."""
    landmarks = complete_landmarks(label, image.shape)[None]
    region, origin, octave = select_face_region(image, landmarks)
    region = Pyramid.from_images([region]).get_octave(octave).copy()
    pyramid = Pyramid.from_images([region])
    labelled_poses = compute_poses_from_landmarks((landmarks - origin) / 2**octave)
    estimates = locator.fine.estimate(pyramid, locator.fine.estimate(pyramid, labelled_poses).poses, average_flip=True)
    (face,) = locator.build_faces(pyramid, estimates, [1.0], refine=True)
    poses = np.array([[face.pose.centre, face.pose.scale_rotation]])
    if not np.linalg.norm(compute_pose_deltas(labelled_poses, poses)) <= _MAX_POSE_DELTA:
        poses = labelled_poses
    points = np.array(label.dense_landmarks or [origin] * DENSE_POINT_COUNT)
    return region, poses[0], (points - origin) / 2**octave
