"""Interpolating filters (thesis 5.7) on every cell of a residual network's feature map."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, IndexArray, QuantisedArray
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.jit import kernel
from facespace.core.landmarks.layout import compute_mirror_order
from facespace.core.landmarks.patches import ATTRIBUTE_GAIN, CELL_PX, LOGIT_GAIN, PatchSpec, quantise_patches
from facespace.core.network.residual import ResidualNetwork


@dataclass(frozen=True)
class LandmarkRegressor:
    """For each point, every cell outputs a logit, and dx and dy from its centre to the point, in cells.

    A point is the mean of the cells' estimates, weighted by the softmax of their logits. The filters are therefore
    linear only over the few cells nearest to the point, and can still place it outside the patch.
    """

    spec: PatchSpec
    network: ResidualNetwork  # with two stages and a 1x1 head, whose channels are logits, dx, dy and attributes

    def predict(self, pyramid: Pyramid, poses: ComplexArray) -> tuple[ComplexArray, Float64Array]:
        """Return the points (n, points) in pixels and the attributes (n, attributes) of the faces at `poses` (n, 2)."""
        patch_poses = self.spec.compute_patch_poses(poses)
        return self._run_network(quantise_patches(self.spec.extract_patches(pyramid, patch_poses)), patch_poses)

    def predict_with_flip(self, pyramid: Pyramid, poses: ComplexArray) -> ComplexArray:
        """Return the mean of the points (n, points) for each patch and for its horizontal flip."""
        patch_poses = self.spec.compute_patch_poses(poses)
        inputs = quantise_patches(self.spec.extract_patches(pyramid, patch_poses))
        unit_poses = np.full((2 * len(poses), 2), [0j, 1])
        points, _ = self._run_network(np.concatenate([inputs, inputs[..., ::-1]]), unit_poses)
        mean_points = (points[: len(poses)] - points[len(poses) :, self._mirror_order].conj()) / 2
        return np.asarray(patch_poses[:, :1] + patch_poses[:, 1:] * mean_points)

    def _run_network(self, inputs: QuantisedArray, patch_poses: ComplexArray) -> tuple[ComplexArray, Float64Array]:
        spec = self.spec
        grid_side = spec.side_px // CELL_PX
        outputs = self.network.forward(inputs).reshape(len(inputs), grid_side, grid_side, spec.channel_count)
        point_count = len(spec.points)
        weights = np.exp(LOGIT_GAIN * outputs[..., :point_count])
        return _pool_cells(outputs, weights, patch_poses, spec.attribute_count)

    @cached_property
    def _mirror_order(self) -> IndexArray:
        return compute_mirror_order(self.spec.points)


@kernel
def _pool_cells(
    outputs: Float32Array, weights: Float32Array, patch_poses: ComplexArray, attribute_count: int
) -> tuple[ComplexArray, Float64Array]:
    """Average the estimates in `outputs` (n, rows, columns, channels) with `weights` (n, rows, columns, points)."""
    face_count, side, _, point_count = weights.shape
    points = np.empty((face_count, point_count), np.complex128)
    attributes = np.zeros((face_count, attribute_count))
    for face in range(face_count):
        x_sums = np.zeros(point_count, np.float32)
        y_sums = np.zeros(point_count, np.float32)
        weight_sums = np.zeros(point_count, np.float32)
        for row in range(side):
            for column in range(side):
                cell_weights = weights[face, row, column]
                dx = outputs[face, row, column, point_count:]
                dy = dx[point_count:]
                for point in range(point_count):
                    x_sums[point] += cell_weights[point] * (np.float32(column) + dx[point])
                    y_sums[point] += cell_weights[point] * (np.float32(row) + dy[point])
                    weight_sums[point] += cell_weights[point]
                for attribute in range(attribute_count):
                    attributes[face, attribute] += ATTRIBUTE_GAIN / (side * side) * dy[point_count + attribute]
        for point in range(point_count):
            position = complex(x_sums[point] / weight_sums[point], y_sums[point] / weight_sums[point])
            offset = (position - (side - 1) * (0.5 + 0.5j)) / side
            points[face, point] = patch_poses[face, 0] + patch_poses[face, 1] * offset
    return points, attributes
