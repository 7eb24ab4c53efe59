"""Stage 3: maximum-likelihood refinement of a pose under the eigenface model (thesis 4.2)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, IndexArray, UInt8Array
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.geometry.pose import apply_pose_deltas
from facespace.core.geometry.pyramid import Pyramid, sample_patches
from facespace.core.kernels.jit import kernel

_ITERATION_COUNT = 4
# Image detail outside the eigenface subspace inflates the Gauss-Newton Hessian, so unscaled steps are too short.
_OVER_RELAXATION = 1.7
# Precision of the Gaussian prior on the pose delta, centred on the estimate from stage 2. The standard deviations are
# small because the pixel errors are strongly correlated. The prior stabilises non-frontal and occluded faces, which the
# eigenfaces model poorly. It is strongest on roll, where the likelihood has low variance but is biased by asymmetry.
_PRIOR_PRECISION = np.array([0.01, 0.01, 0.02, 0.007]) ** -2.0


@dataclass(frozen=True)
class Likelihood:
    eigenfaces: Eigenfaces  # fitted to the normalised crops that `linearise_crops` returns

    def refine(self, pyramid: Pyramid, poses: ComplexArray) -> ComplexArray:
        """Return `poses` (n, 2) refined by Gauss-Newton minimisation of the distance in thesis 4.2.6.

        The thesis uses a grid search over poses instead.
        """
        return _refine_poses(pyramid.pixels, pyramid.octaves, np.ascontiguousarray(poses), self._mean, *self._metric)

    def compute_inner_products(self, vectors: Float32Array) -> Float64Array:
        """Return the Gram matrices (n, k, k) of `vectors` (n, k, pixels) under the model's inverse covariance.

        For a mean-subtracted crop, the inner product with itself is the distance in thesis 4.2.6.
        """
        return _compute_inner_products(np.ascontiguousarray(vectors, np.float32), *self._metric)

    @cached_property
    def _mean(self) -> Float32Array:
        """A writable copy of the mean face. Numba would compile a second specialisation for a read-only array."""
        return self.eigenfaces.mean.copy()

    @cached_property
    def _metric(self) -> tuple[Float32Array, float]:
        """The scaled basis, and the mean variance of the discarded components (rho in thesis 4.2.5)."""
        eigenfaces = self.eigenfaces
        discarded_variance = max(
            eigenfaces.total_variance - float(eigenfaces.variances.sum()), 0.01 * eigenfaces.total_variance
        )
        residual_variance = discarded_variance / (eigenfaces.mean.size - eigenfaces.component_count)
        scales = np.sqrt(np.maximum(1 - residual_variance / eigenfaces.variances, 0))
        return np.ascontiguousarray(eigenfaces.basis * scales[:, None], np.float32), residual_variance


def linearise_crops(
    pyramid: Pyramid, poses: ComplexArray, side: int, *, image_indices: IndexArray | None = None
) -> Float32Array:
    """Return the normalised crop at each of `poses` (n, 2) and its Jacobian, with shape (n, 5, side * side).

    Row 0 is the crop. Rows 1 to 4 are its derivatives with respect to the components of a pose delta, as defined by
    `apply_pose_deltas`. `image_indices` (n,) selects the source image of each pose (default 0).

    Each crop is tapered towards its border and has zero mean and unit variance. Without this normalisation, the
    likelihood would be highest in uniform regions.
    """
    image_indices = np.zeros(len(poses), np.int64) if image_indices is None else image_indices
    return _linearise_crops(pyramid.pixels, pyramid.octaves, image_indices, np.ascontiguousarray(poses), side)


@kernel
def _refine_poses(
    pixels: UInt8Array,
    octaves: IndexArray,
    poses: ComplexArray,
    mean: Float32Array,
    basis: Float32Array,
    residual_variance: float,
) -> ComplexArray:
    total_deltas = np.zeros((len(poses), 4))
    image_indices = np.zeros(len(poses), np.int64)
    flat_mean = mean.reshape(-1)
    for _ in range(_ITERATION_COUNT):
        vectors = _linearise_crops(pixels, octaves, image_indices, poses, len(mean))
        for index in range(len(poses)):
            crop = vectors[index, 0]
            for i in range(len(flat_mean)):
                crop[i] -= flat_mean[i]
        deltas = _solve_normal_equations(_compute_inner_products(vectors, basis, residual_variance), total_deltas)
        poses = apply_pose_deltas(poses, deltas)
    return poses


@kernel
def _linearise_crops(
    pixels: UInt8Array, octaves: IndexArray, image_indices: IndexArray, poses: ComplexArray, side: int
) -> Float32Array:
    no_blur = np.ones(len(poses))
    no_skew = np.zeros(len(poses), np.complex128)
    # Sample at twice the crop's resolution for the anti-aliasing filter, and add a border for the gradients.
    source_side = 2 * side + 6
    sources = sample_patches(
        pixels, octaves, image_indices, poses, no_blur, no_skew, source_side, source_side, 2.0 * side
    )
    area = side * side
    vectors = np.empty((len(sources), 5, area), np.float32)
    patch = np.empty((side + 2, side + 2), np.float32)
    taper = np.empty(area, np.float32)
    row_buffer = np.empty(sources.shape[2], np.float32)
    three = np.float32(3)
    centre = np.float32((side - 1) / 2)
    side_px = np.float32(side)
    taper_energy = np.float32(0)
    for y in range(side):
        for x in range(side):
            taper[y * side + x] = min(max(1.15 - 4 * float((x - centre) ** 2 + (y - centre) ** 2) / area, 0.0), 1.0)
            taper_energy += taper[y * side + x] ** 2
    for index in range(len(sources)):
        source = sources[index]
        output = vectors[index]
        # Downsample by 2 with the separable filter [1, 3, 3, 1].
        for y in range(side + 2):
            for x in range(len(row_buffer)):
                row_buffer[x] = (
                    source[2 * y, x] + three * (source[2 * y + 1, x] + source[2 * y + 2, x]) + source[2 * y + 3, x]
                )
            for x in range(side + 2):
                patch[y, x] = (
                    row_buffer[2 * x] + three * (row_buffer[2 * x + 1] + row_buffer[2 * x + 2]) + row_buffer[2 * x + 3]
                )
        for y in range(side):
            for x in range(side):
                i = y * side + x
                offset_x = np.float32(x) - centre
                offset_y = np.float32(y) - centre
                grad_x = (patch[y + 1, x + 2] - patch[y + 1, x]) * np.float32(0.5)
                grad_y = (patch[y + 2, x + 1] - patch[y, x + 1]) * np.float32(0.5)
                output[0, i] = patch[y + 1, x + 1]
                output[1, i] = grad_x * side_px
                output[2, i] = grad_y * side_px
                output[3, i] = grad_x * offset_x + grad_y * offset_y
                output[4, i] = grad_y * offset_x - grad_x * offset_y
        gain = np.float32(1)
        for vector_index in range(5):
            vector = output[vector_index]
            crop = output[0]
            mean = np.float32(0)
            for i in range(area):
                mean += vector[i] * taper[i] * taper[i]
            mean /= taper_energy
            projection = np.float32(0)
            for i in range(area):
                vector[i] = (vector[i] - mean) * taper[i] * gain
            for i in range(area):
                projection += vector[i] * crop[i]
            projection /= np.float32(area)
            if vector_index == 0:
                gain = np.float32(1 / np.sqrt(projection + 1))
                for i in range(area):
                    vector[i] *= gain
            else:  # the crop has constant variance, so its derivatives are orthogonal to it
                for i in range(area):
                    vector[i] -= projection * crop[i]
    return vectors


@kernel
def _compute_inner_products(vectors: Float32Array, basis: Float32Array, residual_variance: float) -> Float64Array:
    """Implement `Likelihood.compute_inner_products`.

    BLAS is not used because, for so few vectors, it would spend more time packing `basis` than multiplying.
    """
    batch_size, vector_count, _ = vectors.shape
    products = np.empty((batch_size, vector_count, vector_count))
    coefficients = np.empty((vector_count, len(basis)), np.float32)
    pixel_gram = np.empty((vector_count, vector_count), np.float32)
    subspace_gram = np.empty((vector_count, vector_count), np.float32)
    for index in range(batch_size):
        _multiply_transposed(vectors[index], basis, coefficients)
        _multiply_transposed(vectors[index], vectors[index], pixel_gram)
        _multiply_transposed(coefficients, coefficients, subspace_gram)
        for row in range(vector_count):
            for column in range(vector_count):
                products[index, row, column] = (
                    pixel_gram[row, column] - subspace_gram[row, column]
                ) / residual_variance
    return products


@kernel
def _multiply_transposed(left: Float32Array, right: Float32Array, out: Float32Array) -> None:
    """Compute `out = left @ right.T`.

    The loop is unrolled so that five rows of `left` share each load from `right`. If the row count is not a multiple of
    five, the last row is computed repeatedly.
    """
    last_row = len(left) - 1
    for row_0 in range(0, len(left), 5):
        row_1 = min(row_0 + 1, last_row)
        row_2 = min(row_0 + 2, last_row)
        row_3 = min(row_0 + 3, last_row)
        row_4 = min(row_0 + 4, last_row)
        for column in range(len(right)):
            sum_0 = sum_1 = sum_2 = sum_3 = sum_4 = np.float32(0)
            for i in range(left.shape[1]):
                value = right[column, i]
                sum_0 = sum_0 + left[row_0, i] * value
                sum_1 = sum_1 + left[row_1, i] * value
                sum_2 = sum_2 + left[row_2, i] * value
                sum_3 = sum_3 + left[row_3, i] * value
                sum_4 = sum_4 + left[row_4, i] * value
            out[row_0, column] = sum_0
            out[row_1, column] = sum_1
            out[row_2, column] = sum_2
            out[row_3, column] = sum_3
            out[row_4, column] = sum_4


@kernel
def _solve_normal_equations(products: Float64Array, total_deltas: Float64Array) -> Float64Array:
    """Return the Gauss-Newton pose deltas (n, 4) for `products` (n, 5, 5), and add them to `total_deltas` in place.

    The Gauss-Jordan elimination needs no pivoting, because the prior makes the Hessian positive definite.
    """
    deltas = np.empty((len(products), 4))
    augmented = np.empty((4, 5))
    for index in range(len(products)):
        for i in range(4):
            for j in range(4):
                augmented[i, j] = products[index, i + 1, j + 1] / _OVER_RELAXATION + (i == j) * _PRIOR_PRECISION[i]
            augmented[i, 4] = -products[index, i + 1, 0] - _PRIOR_PRECISION[i] * total_deltas[index, i]
        for i in range(4):
            for j in range(4):
                factor = (i != j) * augmented[j, i] / augmented[i, i]
                for column in range(5):
                    augmented[j, column] -= factor * augmented[i, column]
        for i in range(4):
            deltas[index, i] = augmented[i, 4] / augmented[i, i]
            total_deltas[index, i] += deltas[index, i]
    return deltas
