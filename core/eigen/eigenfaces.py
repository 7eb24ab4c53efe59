"""Eigenfaces (thesis 2 and 3): the principal components of a set of aligned face crops."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from facespace.core.arrays import Float32Array, Float64Array, UInt8Array
from facespace.core.eigen.pca import RunningMoments, update_principal_axes
from facespace.core.errors import InvalidCoefficientsError

_BATCH_SIZE = 1024  # crops


@dataclass(frozen=True)
class Eigenfaces:
    """A PCA model in the intensity unit of its training crops. The thesis's scaling by d (2.2.4) is omitted."""

    mean: Float32Array  # (side, side)
    basis: Float32Array  # (component_count, side * side): orthonormal rows, by descending variance
    variances: Float64Array  # (component_count)
    total_variance: float  # over all directions, including the truncated ones
    sample_count: int  # number of training crops

    @classmethod
    def create_empty(cls, side: int, dtype: DTypeLike = np.float32) -> Eigenfaces:
        """Return a model of crops (side, side) that has no samples and no components."""
        return cls(np.zeros((side, side), dtype), np.zeros((0, side * side), dtype), np.zeros(0), 0.0, 0)

    @classmethod
    def fit(cls, crops: UInt8Array | Float32Array, max_components: int) -> Eigenfaces:
        """Fit at most min(`max_components`, n - 1) eigenfaces to `crops` (n, side, side).

        The model is float32 unless `crops` is float64.
        """
        batches = (crops[start : start + _BATCH_SIZE] for start in range(0, len(crops), _BATCH_SIZE))
        return cls.create_empty(crops.shape[1], np.result_type(crops, np.float32)).update(batches, max_components)

    def update(self, batches: Iterable[UInt8Array | Float32Array], max_components: int) -> Eigenfaces:
        """Return a new model that also includes `batches` of crops (n, side, side), truncated to `max_components`.

        This is thesis 2.4 applied to the unscaled scatter matrix, where it is exact rather than first order. The
        result equals a fit to all crops at once, except for the directions already truncated from this model. With
        many more crops than components it is approximate; core/eigen/pca.py states the accuracy.
        """
        dtype = self.basis.dtype
        moments = RunningMoments(
            self.sample_count, self.mean.ravel().astype(np.float64), self.sample_count * self.total_variance
        )
        blocks = (moments.add_samples(crops.reshape(len(crops), -1), dtype) for crops in batches if len(crops))
        basis, eigenvalues = update_principal_axes(
            self.basis, self.sample_count * self.variances, blocks, max_components
        )
        mean = moments.mean.reshape(self.mean.shape).astype(dtype)
        inverse_count = 1 / max(moments.sample_count, 1)
        return Eigenfaces(
            mean, basis, inverse_count * eigenvalues, inverse_count * moments.sum_of_squares, moments.sample_count
        )

    @property
    def side(self) -> int:
        """The side of a crop, in pixels."""
        return len(self.mean)

    @property
    def component_count(self) -> int:
        return len(self.basis)

    def compute_explained_variance(self, component_count: int) -> float:
        """Return the fraction of `total_variance` that the first `component_count` eigenfaces explain."""
        return float(self.variances[:component_count].sum() / self.total_variance)

    def compute_residual_energy(self, component_count: int) -> float:
        """Return the total squared reconstruction error of the training crops with `component_count` eigenfaces."""
        return self.sample_count * max(self.total_variance - float(self.variances[:component_count].sum()), 0)

    def project(self, crops: UInt8Array | Float32Array, component_count: int) -> tuple[Float32Array, Float64Array]:
        """Project `crops` (n, side, side) onto the first `component_count` eigenfaces.

        Return the coefficients (n, component_count) and the distances from face space (n) of thesis 3.2.3.
        """
        self._validate_component_count(component_count)
        centred = (crops - self.mean).reshape(len(crops), self.mean.size)
        coefficients = centred @ self.basis[:component_count].T
        total_energy = np.square(centred, dtype=np.float64).sum(axis=1)
        projected_energy = np.square(coefficients, dtype=np.float64).sum(axis=1)
        # Rounding error can make the difference negative.
        return coefficients, np.sqrt(np.maximum(total_energy - projected_energy, 0))

    def reconstruct(self, coefficients: Float32Array) -> Float32Array:
        """Return the crop (side, side) that has the leading `coefficients`, a 1-D array."""
        self._validate_component_count(len(coefficients))
        return self.mean + (coefficients @ self.basis[: len(coefficients)]).reshape(self.mean.shape)

    def _validate_component_count(self, component_count: int) -> None:
        if not 1 <= component_count <= self.component_count:
            raise InvalidCoefficientsError(
                f"this model accepts 1 to {self.component_count} coefficients, not {component_count}"
            )
