"""Incremental principal component analysis of square images (thesis 2.4).

The scatter matrix is represented by rows whose outer products sum to it, and is never formed. For 64x64 images,
`scipy.linalg.eigh` takes 4.3 s on that matrix, while a complete fit to 10,000 images takes 1.3 s.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from facespace.core.arrays import Float32Array, Float64Array, UInt8Array
from facespace.core.eigen.dct import compute_low_frequency_dct

RANK_RTOL = 1e-10  # centring leaves one eigenvalue that is only rounding noise
_MIN_SKETCH_SIZE = 512  # columns


@dataclass
class RunningMoments:
    """The running statistics of a stream of flattened images."""

    sample_count: int
    mean: Float64Array
    sum_of_squares: float  # the sum of squared distances from the mean

    def add_samples(self, samples: UInt8Array | Float32Array, dtype: np.dtype[np.float32]) -> Float32Array:
        """Add `samples` (n, size), and return rows (n, size) whose outer products sum to the scatter matrix's update.

        Adding n samples to M adds their own scatter, plus n * M / (n + M) times the outer product of the difference
        between the two means. Centring the samples on a point offset from their mean yields both terms at once.
        """
        batch_mean = samples.mean(axis=0, dtype=np.float64)
        mean_difference = batch_mean - self.mean
        previous_count = self.sample_count
        self.sample_count += len(samples)
        centre = batch_mean - np.sqrt(previous_count / self.sample_count) * mean_difference
        rows: Float32Array = samples - centre.astype(dtype)
        self.mean = self.mean + mean_difference * len(samples) / self.sample_count
        self.sum_of_squares += float(np.vecdot(rows, rows).sum(dtype=np.float64))
        return rows


def update_principal_axes(
    basis: Float32Array, eigenvalues: Float64Array, blocks: Iterator[Float32Array], max_components: int
) -> tuple[Float32Array, Float64Array]:
    """Add `blocks` of rows (n, size) to the scatter matrix with eigenvectors `basis` (k, size) and `eigenvalues` (k).

    Return at most `max_components` leading eigenvectors and eigenvalues. The result is exact while the basis and the
    rows fit in the sketch size. Beyond that it is a Nyström approximation, whose memory use is constant.
    """
    sketch_size = max(2 * max_components, _MIN_SKETCH_SIZE)
    buffered_blocks = [basis[:0]]
    for block in blocks:
        buffered_blocks.append(block)
        if len(basis) + sum(map(len, buffered_blocks)) > sketch_size:
            scaled_basis = basis * np.sqrt(eigenvalues).astype(basis.dtype)[:, None]
            all_blocks = itertools.chain([scaled_basis], buffered_blocks, blocks)
            basis, eigenvalues = _solve_by_sketch(all_blocks, basis.shape[1], basis.dtype, sketch_size, max_components)
            break
    else:
        basis, eigenvalues = _solve_by_gram_matrix(basis, eigenvalues, np.concatenate(buffered_blocks), max_components)
    return normalise_signs(basis), eigenvalues


def normalise_signs(axes: Float32Array) -> Float32Array:
    """Negate rows of `axes` in place so that each row's largest-magnitude entry is positive, and return `axes`.

    An eigensolver may return either sign.
    """
    axes[axes.max(axis=1) < -axes.min(axis=1)] *= -1
    return axes


def _solve_by_gram_matrix(
    basis: Float32Array, eigenvalues: Float64Array, rows: Float32Array, max_components: int
) -> tuple[Float32Array, Float64Array]:
    """Return the exact leading eigenvectors and eigenvalues after `rows` are added.

    S stacks `basis`, scaled by its singular values, above `rows`. Each eigenpair (w, mu) of the Gram matrix L = S Sᵀ
    yields the axis Sᵀw / sqrt(mu). The rows are first split into a projection onto `basis` and an orthogonal residual.
    That provides most of L without a matrix product, and a row in the span of `basis` adds no axis of rounding noise.
    """
    basis_size = len(basis)
    singular_values = np.sqrt(eigenvalues)
    projections = np.zeros((len(rows), basis_size))
    residuals = rows
    for _ in range(2):  # the second pass reorthogonalises, since `basis` is orthonormal only up to rounding
        coefficients = residuals @ basis.T
        projections = projections + coefficients
        residuals = residuals - coefficients @ basis
    cross_terms = projections * singular_values
    split_rows = np.hstack([projections, residuals])
    gram_matrix = np.block([[np.diag(eigenvalues), cross_terms.T], [cross_terms, split_rows @ split_rows.T]])
    eigenvalues, eigenvectors = _truncate_eigenpairs(np.linalg.eigh(gram_matrix), max_components, basis.dtype)
    weights = (eigenvectors / np.sqrt(eigenvalues)).T
    weights[:, :basis_size] = weights[:, :basis_size] * singular_values + weights[:, basis_size:] @ projections
    return weights.astype(basis.dtype) @ np.concatenate([basis, residuals]), eigenvalues


def _solve_by_sketch(
    blocks: Iterable[Float32Array], pixel_count: int, dtype: np.dtype[np.float32], sketch_size: int, max_components: int
) -> tuple[Float32Array, Float64Array]:
    """Return the leading eigenvectors and eigenvalues of the Nyström approximation of the scatter matrix C.

    The approximation is Y (ΩᵀY)⁻¹ Yᵀ, with the sketch Y = C Ω. Ω holds the `sketch_size` lowest-frequency DCT basis
    vectors, whose span nearly contains the leading eigenfaces. On faces, the first third of the eigenvalues have a
    relative error of about 0.1%, and the last is 4% too low.
    """
    sketch = np.zeros((min(sketch_size, pixel_count), pixel_count))
    for rows in blocks:
        sketch += compute_low_frequency_dct(rows, sketch_size).T @ rows
    core_matrix = compute_low_frequency_dct(sketch, sketch_size)
    # Diagonal loading keeps the matrix positive definite despite rounding errors.
    core_matrix[np.diag_indices_from(core_matrix)] += np.finfo(dtype).eps * core_matrix.trace() or 1
    eigenpairs = scipy.linalg.eigh(sketch @ sketch.T, core_matrix)
    eigenvalues, eigenvectors = _truncate_eigenpairs(eigenpairs, max_components, dtype)
    return ((eigenvectors / np.sqrt(eigenvalues)).T @ sketch).astype(dtype), eigenvalues


def _truncate_eigenpairs(
    eigenpairs: tuple[Float64Array, Float64Array], max_components: int, dtype: np.dtype[np.float32]
) -> tuple[Float64Array, Float64Array]:
    """Keep at most `max_components` of `eigh`'s result, in descending order, above the rounding noise of `dtype`."""
    eigenvalues, eigenvectors = eigenpairs
    noise_threshold = max(RANK_RTOL, float(np.finfo(dtype).eps)) * eigenvalues.max(initial=0)
    keep_indices = np.flatnonzero(eigenvalues > noise_threshold)[::-1][:max_components]
    return eigenvalues[keep_indices], eigenvectors[:, keep_indices]
