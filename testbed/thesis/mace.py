"""Thesis 5.8.3.1: the responses of three one-dimensional signals to a MACE filter."""

import numpy as np

from facespace.core.arrays import Float64Array
from facespace.core.sdf.design import compute_correlation_planes, design_filter

LAGS = np.arange(-5, 6)
_SIGNALS = [[0.64, 0.16, 0.73, 0.27, 0.97], [0.49, 0.28, 0.53, 0.53, 0.15], [0.57, 0.77, 0.9, 0.8, 0.48]]


def compute_responses(targets: tuple[float, float, float]) -> Float64Array:
    """Return each signal's responses at `LAGS` to the MACE filter that is designed for `targets`."""
    signals = np.pad(_SIGNALS, ((0, 0), (3, 3)))[..., None]
    kernel = design_filter("mace", signals, np.array(targets, float), diagonal_loading=0)
    return compute_correlation_planes(signals, kernel)[:, LAGS]
