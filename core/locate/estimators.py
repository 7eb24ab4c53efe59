"""Stage 2: interpolating filters (thesis 5.7) predict pose, landmarks, box and attributes from a candidate's patch."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, IndexArray, QuantisedArray, UInt8Array
from facespace.core.geometry.pose import apply_pose_deltas
from facespace.core.geometry.pyramid import Pyramid, sample_patches
from facespace.core.kernels.convolution import PackedNetwork, run_layers
from facespace.core.kernels.jit import allow_in_kernels, kernel
from facespace.core.network.network import QUANTISATION_SCALE, Network
from facespace.core.network.normalise import apply_log_transform, normalise_patches

# Columns of an estimator's output. Coordinates are relative to the unit square of the patch's pose.
POSE_DELTA = slice(0, 4)  # from the patch's pose to the face's pose, in the format of `apply_pose_deltas`
LANDMARK_COORDINATES = slice(4, 12)  # x and y of each landmark
YAW = 12  # radians
SCORE = 13  # log odds that the patch shows a face
BOX = slice(14, 18)  # centre x, centre y, log width and log height, along the face's axes
PITCH = 18  # radians
OCCLUSION = slice(19, 21)  # log odds that the eyes and the mouth are occluded
OUTPUT_COUNT = 21

# A horizontal flip swaps the eyes and negates x coordinates, roll and yaw.
_MIRROR_ORDER = np.array([0, 1, 2, 3, 6, 7, 4, 5, *range(8, OUTPUT_COUNT)])
_MIRROR_SIGNS = np.where(np.isin(np.arange(OUTPUT_COUNT), [0, 3, 4, 6, 8, 10, YAW, BOX.start]), -1.0, 1.0)
_BOX_START = BOX.start  # a plain integer, which Numba treats as a compile-time constant
_BATCH_PIXELS = 40_000  # patch pixels per batch; small enough for the feature maps to fit the CPU cache

# (network, filters as rows, filter offsets, patch side, face_px, log_intensity).
type PackedEstimator = tuple[PackedNetwork, Float32Array, Float32Array, int, float, bool]


def mirror_outputs(outputs: Float64Array) -> Float64Array:
    """Convert `outputs` (n, OUTPUT_COUNT) to the values for the same patches flipped horizontally."""
    return outputs[:, _MIRROR_ORDER] * _MIRROR_SIGNS


@dataclass(frozen=True)
class Estimates:
    patch_poses: ComplexArray  # (n, 2): the poses at which the patches were extracted
    outputs: Float64Array  # (n, OUTPUT_COUNT)
    poses: ComplexArray  # (n, 2): `patch_poses` updated by the predicted deltas

    @property
    def scores(self) -> Float64Array:
        return self.outputs[:, SCORE]

    @property
    def landmarks(self) -> ComplexArray:
        """The landmarks (n, 4), in image pixels."""
        return _decode_points(self.patch_poses, self.outputs, LANDMARK_COORDINATES.start, 4)

    @property
    def boxes(self) -> ComplexArray:
        """The oriented boxes (n, 2), in image pixels: centre, and width + height * 1j along the face's axes."""
        return _decode_boxes(self.patch_poses, self.outputs)

    def take(self, indices: IndexArray) -> Estimates:
        """Return the estimates at `indices`, like `numpy.take`."""
        return Estimates(self.patch_poses.take(indices, 0), self.outputs.take(indices, 0), self.poses.take(indices, 0))


@dataclass(frozen=True)
class Estimator:
    network: Network  # maps a patch of side `network.receptive_field` to one feature vector
    filters: Float32Array  # (channels, OUTPUT_COUNT)
    offsets: Float32Array  # (OUTPUT_COUNT,)
    face_px: float  # side of the face square in a patch, in pixels
    threshold: float  # candidates with a lower score are discarded
    log_intensity: bool  # whether the network input is the logarithm of intensity

    def estimate(
        self,
        pyramid: Pyramid,
        poses: ComplexArray,
        *,
        average_flip: bool = False,
        image_indices: IndexArray | None = None,
    ) -> Estimates:
        """Run one forward pass on the patches at `poses` (n, 2).

        `average_flip` averages the outputs for each patch and its horizontal flip, which doubles the cost.
        `image_indices` (n,) selects the source image of each pose (default 0).
        """
        image_indices = np.zeros(len(poses), np.int64) if image_indices is None else image_indices
        poses = np.ascontiguousarray(poses)
        outputs, updated_poses = estimate_poses(
            pyramid.pixels, pyramid.octaves, image_indices, poses, average_flip, self.packed
        )
        return Estimates(poses, outputs, updated_poses)

    @cached_property
    def predicts_pitch(self) -> bool:
        return bool(self.filters[:, PITCH].any())

    @cached_property
    def packed(self) -> PackedEstimator:
        """The parameters as a tuple that can be passed to a Numba kernel."""
        weights = np.ascontiguousarray(self.filters.T / QUANTISATION_SCALE, np.float32)
        offsets = self.offsets.astype(np.float32)
        patch_side = self.network.receptive_field
        return self.network.packed, weights, offsets, patch_side, float(self.face_px), self.log_intensity


@kernel
def estimate_poses(
    pixels: UInt8Array,
    octaves: IndexArray,
    image_indices: IndexArray,
    poses: ComplexArray,
    average_flip: bool,
    estimator: PackedEstimator,
) -> tuple[Float64Array, ComplexArray]:
    """Implement `Estimator.estimate` in a form that other kernels can call. Return the outputs and updated poses."""
    network, weights, offsets, side, face_px, log_intensity = estimator
    outputs = np.empty((len(poses), OUTPUT_COUNT))
    batch_size = 8 * max(1, _BATCH_PIXELS // (8 * side**2))
    no_blur = np.ones(batch_size)
    no_skew = np.zeros(batch_size, np.complex128)
    for batch_start in range(0, len(poses), batch_size):
        batch_poses = poses[batch_start : batch_start + batch_size]
        raw_patches = sample_patches(
            pixels, octaves, image_indices[batch_start:], batch_poses, no_blur, no_skew, side, side, face_px
        )
        if log_intensity:
            apply_log_transform(raw_patches)
        patches = normalise_patches(raw_patches)
        features = run_layers(_append_flipped_patches(patches) if average_flip else patches, network)
        responses = _apply_filters(features, weights, offsets)
        for index in range(len(batch_poses)):
            for column in range(OUTPUT_COUNT):
                response = responses[index, column]
                flipped_response = (
                    _MIRROR_SIGNS[column] * responses[len(batch_poses) + index, _MIRROR_ORDER[column]]
                    if average_flip
                    else response
                )
                outputs[batch_start + index, column] = (response + flipped_response) / 2
    return outputs, apply_pose_deltas(poses, outputs)


@kernel
def find_large_deltas(outputs: Float64Array, max_norm: float) -> list[int]:
    """Return the indices of the rows of `outputs` whose pose delta has a Euclidean norm above `max_norm`.

    The predictions in these rows are imprecise, because their patches were poorly aligned.
    """
    return [index for index, row in enumerate(outputs) if measure_delta(row) > max_norm]


@allow_in_kernels
def measure_delta(outputs: Float64Array) -> float:
    """Return the Euclidean norm of the pose delta in `outputs` (OUTPUT_COUNT,)."""
    return math.sqrt(outputs[0] ** 2 + outputs[1] ** 2 + outputs[2] ** 2 + outputs[3] ** 2)


@kernel
def _append_flipped_patches(patches: QuantisedArray) -> QuantisedArray:
    """Return `patches` (n, height, width) followed by their horizontal flips."""
    patch_count, height, width = patches.shape
    result = np.empty((2 * patch_count, height, width), np.uint8)
    for index in range(patch_count):
        for y in range(height):
            for x in range(width):
                result[index, y, x] = result[patch_count + index, y, width - 1 - x] = patches[index, y, x]
    return result


@kernel
def _apply_filters(features: QuantisedArray, weights: Float32Array, offsets: Float32Array) -> Float64Array:
    """Apply the linear layer `weights` (outputs, channels) and `offsets` to `features` (n, 1, 1, channels)."""
    responses = np.empty((len(features), len(weights)))
    for index in range(len(features)):
        feature_vector = features[index, 0, 0]
        for filter_index in range(len(weights)):
            filter_weights = weights[filter_index]
            dot_product = np.float32(0)
            for i in range(len(filter_weights)):
                dot_product += filter_weights[i] * np.float32(feature_vector[i])
            responses[index, filter_index] = dot_product + offsets[filter_index]
    return responses


@kernel
def _decode_points(
    patch_poses: ComplexArray, outputs: Float64Array, start_column: int, point_count: int
) -> ComplexArray:
    """Convert `point_count` (x, y) pairs of `outputs`, starting at `start_column`, to image coordinates."""
    points = np.empty((len(patch_poses), point_count), np.complex128)
    for index in range(len(patch_poses)):
        for point_index in range(point_count):
            points[index, point_index] = patch_poses[index, 0] + patch_poses[index, 1] * complex(
                outputs[index, start_column + 2 * point_index], outputs[index, start_column + 2 * point_index + 1]
            )
    return points


@kernel
def _decode_boxes(patch_poses: ComplexArray, outputs: Float64Array) -> ComplexArray:
    boxes = _decode_points(patch_poses, outputs, _BOX_START, 2)
    for index in range(len(patch_poses)):
        log_width = min(max(outputs[index, _BOX_START + 2], -3), 3)
        log_height = min(max(outputs[index, _BOX_START + 3], -3), 3)
        boxes[index, 1] = abs(patch_poses[index, 1]) * complex(np.exp(log_width), np.exp(log_height))
    return boxes
