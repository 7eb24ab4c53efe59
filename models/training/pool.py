"""The base class of faces and negatives: poses in the training images, with weighted sampling."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from facespace.core.arrays import BoolArray, ComplexArray, Float64Array, IndexArray
from facespace.core.geometry.pyramid import Pyramid


@dataclass(frozen=True)
class PosePool:
    """Every field after `pyramid`, including those of subclasses, has one row per pose."""

    pyramid: Pyramid
    image_indices: IndexArray
    poses: ComplexArray
    sampling_weights: Float64Array

    def __len__(self) -> int:
        return len(self.image_indices)

    def take(self, rows: IndexArray | BoolArray) -> Self:
        """Return the poses selected by `rows`, which is an index array or a mask."""
        columns = {field.name: getattr(self, field.name)[rows] for field in dataclasses.fields(self)[1:]}
        return dataclasses.replace(self, **columns)

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        """Sample `count` poses with replacement, in proportion to `sampling_weights`."""
        return self.take(np.searchsorted(self._cumulative_weights, rng.random(count) * self._cumulative_weights[-1]))

    def scale_weights(self, factors: Float64Array) -> Self:
        """Return a copy whose `sampling_weights` are multiplied by `factors` (n,)."""
        return dataclasses.replace(self, sampling_weights=self.sampling_weights * factors)

    @cached_property
    def _cumulative_weights(self) -> Float64Array:
        return np.cumsum(self.sampling_weights)
