"""Summary statistics that keep their sample count."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Statistic:
    """A summary of `sample_count` samples. Without samples, `value` is NaN, which satisfies no bound."""

    value: float
    sample_count: int

    @classmethod
    def from_mean(cls, samples: Iterable[float]) -> Self:
        """Return the mean of `samples`. For booleans, that is the fraction that are true."""
        values = np.fromiter(samples, float)
        return cls(float(values.mean()) if len(values) else math.nan, len(values))

    @classmethod
    def from_median(cls, samples: Iterable[float]) -> Self:
        """Return the median of `samples`."""
        values = np.fromiter(samples, float)
        return cls(float(np.median(values)) if len(values) else math.nan, len(values))
