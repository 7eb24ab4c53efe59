"""Labelled faces, and the randomly distorted training batches that are drawn from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facespace.core.arrays import BoolArray, ComplexArray, Float32Array, Float64Array, IndexArray
from facespace.core.geometry.pose import apply_pose_deltas
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.landmarks.layout import APERTURES, OUTER_EYE_CORNERS, compute_mirror_order, find_columns
from facespace.core.landmarks.patches import CELL_PX, PatchSpec, quantise_patches
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT
from facespace.models.training.landmarks.hands import paste_hand

_POSE_DEVIATIONS = np.array([0.035, 0.035, 0.06, 0.1])  # in the format of `apply_pose_deltas`
_SKEW_DEVIATION = 0.05
_BLURRED_FRACTION = 0.15
_OCCLUDED_FRACTION = 0.25
_HAND_FRACTION = 0.2
_HAND_TARGET_PROBABILITIES = (0.15, 0.15, 0.7)  # of each of `APERTURES`
_HAND_DEVIATION = 0.11  # of the hand's position, as a fraction of the patch
# A feature is visible if at most the first fraction of its points is covered, and occluded from the second fraction.
_COVERAGE_LIMITS = (0.1, 0.4)
_MIN_EYE_DISTANCE = 0.25  # in face squares; limits the weight of a profile's errors


@dataclass(frozen=True)
class Samples:
    """One face in each image of `pyramid`."""

    pyramid: Pyramid
    poses: ComplexArray  # (n, 2), as the locator estimates them
    points: ComplexArray  # (n, 98)
    has_points: BoolArray  # (n,); the other faces have arbitrary `points`, and teach only occlusion
    occlusions: Float64Array  # (n, 2): 1 if the eyes or the mouth are occluded, 0 if not, and NaN if unknown
    weights: Float64Array  # (n,): sampling weights


class Batch(NamedTuple):
    inputs: Float32Array  # (n, 1, side, side), normalised
    points: Float32Array  # (n, 2, points): x and y from the centre of the patch, in cells
    error_weights: Float32Array  # (n,): 1 / the distance in cells between the outer eye corners; 0 without points
    occlusions: Float32Array  # (n, 2), as in `Samples`


def draw_batch(samples: Samples, spec: PatchSpec, size: int, jitter: float, rng: np.random.Generator) -> Batch:
    """Return `size` randomly chosen and distorted faces. `jitter` scales the errors that are added to their poses."""
    indices: IndexArray = rng.choice(len(samples.poses), size, p=samples.weights / samples.weights.sum())
    poses = apply_pose_deltas(samples.poses[indices], rng.normal(0, jitter * _POSE_DEVIATIONS, (size, 4)))
    patch_poses = spec.compute_patch_poses(poses)
    skews = rng.normal(0, _SKEW_DEVIATION, (size, 2)) @ [1, 1j]
    blur = np.where(rng.random(size) < _BLURRED_FRACTION, spec.oversampling * rng.uniform(1, 3, size), 1)
    patches = spec.extract_patches(samples.pyramid, patch_poses, image_indices=indices, blur=blur, skew=skews)
    cell_count = spec.side_px / CELL_PX
    points = (samples.points[indices] - patch_poses[:, :1]) / patch_poses[:, 1:] * cell_count
    points = (points - skews[:, None] * points.conj()) / (1 - abs(skews[:, None]) ** 2)
    eye_distances = abs(np.diff(points[:, OUTER_EYE_CORNERS])[:, 0]).clip(_MIN_EYE_DISTANCE * cell_count / spec.span)
    points = points[:, spec.points]
    patches[::2] = patches[::2, :, ::-1]
    points[::2] = -points[::2, compute_mirror_order(spec.points)].conj()
    has_points = samples.has_points[indices]
    opacities = _paste_rectangles(patches, rng)
    apertures_px = CELL_PX * points[:, find_columns(spec.points, APERTURES)] + spec.side_px * (0.5 + 0.5j)
    for index in np.flatnonzero(has_points & (rng.random(size) < _HAND_FRACTION)):
        target_px = rng.choice(apertures_px[index].mean(axis=1), p=_HAND_TARGET_PROBABILITIES)
        offset_px = spec.side_px * complex(*rng.normal(0, _HAND_DEVIATION, 2))
        paste_hand(patches[index], opacities[index], target_px + offset_px, rng)
    occlusions = _update_occlusions(samples.occlusions[indices], opacities, apertures_px)
    inputs = (quantise_patches(_relight(patches, rng))[:, None] - np.float32(ZERO_POINT)) / QUANTISATION_SCALE
    coordinates = np.stack([points.real, points.imag], axis=1)
    return Batch(inputs, *(array.astype(np.float32) for array in (coordinates, has_points / eye_distances, occlusions)))


def _update_occlusions(occlusions: Float64Array, opacities: Float32Array, apertures_px: ComplexArray) -> Float64Array:
    """Return `occlusions` (n, 2) after the occluders `opacities` (n, side, side) cover `apertures_px` (n, 3, 4)."""
    rows, columns = np.clip([apertures_px.imag, apertures_px.real], 0, opacities.shape[1] - 1).astype(int)
    coverages = opacities[np.arange(len(opacities))[:, None, None], rows, columns].mean(axis=2)
    coverages = np.column_stack([coverages[:, :2].max(axis=1), coverages[:, 2]])
    max_visible, min_occluded = _COVERAGE_LIMITS
    return np.select(
        [(coverages >= min_occluded) | (occlusions == 1), coverages > max_visible], [1, np.nan], occlusions
    )


def _paste_rectangles(patches: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Overwrite a rectangle in some of `patches` with a transposed part of another patch. Return the opacities."""
    count, side, _ = patches.shape
    opacities = np.zeros_like(patches)
    for index in np.flatnonzero(rng.random(count) < _OCCLUDED_FRACTION):
        height, width = rng.integers(side // 8, side // 2, 2)
        top, left, source_top, source_left = rng.integers(0, side + 1 - np.array([height, width] * 2))
        source = patches[index - 1].T[source_top : source_top + height, source_left : source_left + width]
        patches[index, top : top + height, left : left + width] = source
        opacities[index, top : top + height, left : left + width] = 1
    return opacities


def _relight(patches: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Return `patches` with a random gamma, gain and illumination gradient."""
    count, side, _ = patches.shape
    gammas, gains, row_slopes, column_slopes = rng.standard_normal((4, count, 1, 1), np.float32)
    axis = np.linspace(-0.3, 0.3, side, dtype=np.float32)
    illumination = np.exp(0.25 * (gains - 1) + row_slopes * axis[:, None]) * np.exp(column_slopes * axis)
    relit: Float32Array = 255 * np.minimum((patches.clip(1) / 255) ** np.exp(0.25 * gammas) * illumination, 1)
    return relit
