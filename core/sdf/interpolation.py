"""Interpolating SDFs: linearity between training images, node placement and illumination invariance."""

from dataclasses import dataclass

import numpy as np
import scipy

from facespace.core.arrays import BoolArray, Float32Array, Float64Array
from facespace.core.sdf.design import solve_sdf

_MIN_NODE_DENSITY = 1e-6  # fraction of the mean density; keeps its integral strictly increasing on linear segments
_MIN_ILLUMINATION = 0.01  # relative to the training images' contrast; dividing by less mostly amplifies noise


def compute_self_correlation(
    views: Float32Array | Float64Array, reference: Float32Array | Float64Array
) -> Float64Array:
    """Return c of thesis 5.8.2: the inner products (..., n) of `views` (..., n, size) with `reference` (..., size).

    An SDF's response is a sum of shifted copies of c, so it is linear between nodes wherever c is (thesis 5.7.3). For
    views in a feature space this is thesis 5.8.3.
    """
    return np.asarray(np.einsum("...ns,...s->...n", views, reference, dtype=np.float64))


def compute_interpolation_error(positions: Float64Array, curve: Float64Array, nodes: Float64Array) -> float:
    """Return the maximum error of linear interpolation between `nodes`, for `curve` at ascending `positions`."""
    return float(abs(curve - np.interp(positions, nodes, np.interp(nodes, positions, curve))).max())


def equidistribute_nodes(positions: Float64Array, curve: Float64Array, node_count: int) -> Float64Array:
    """Return `node_count` nodes that divide the integral of √|curve''| into equal parts (thesis 5.10.4).

    The nodes span `positions`, and nearly minimise `compute_interpolation_error`. `positions` must hold at least
    three ascending values.
    """
    intervals = np.diff(positions)
    sqrt_curvatures = np.sqrt(abs(np.diff(np.diff(curve) / intervals) / (intervals[:-1] + intervals[1:])))
    density = np.pad(sqrt_curvatures + (_MIN_NODE_DENSITY * sqrt_curvatures.mean() or 1), 1, "edge")
    integral = scipy.integrate.cumulative_trapezoid(density, positions, initial=0)
    return np.asarray(np.interp(np.linspace(0, integral[-1], node_count), integral, positions))


@dataclass(frozen=True)
class DistortionEstimates:
    is_valid: BoolArray  # (n): whether each image's illumination exceeds _MIN_ILLUMINATION
    distortions: Float64Array  # one row per valid image


@dataclass(frozen=True)
class IlluminationInvariantFilters:
    """Interpolating SDFs whose responses are divided by the response k of an illumination filter (thesis 7.1)."""

    filters: Float64Array  # (size, parameters + 1); the last column is the illumination filter

    @classmethod
    def fit(cls, images: Float64Array, distortions: Float64Array) -> IlluminationInvariantFilters:
        """Design the filters from linearly independent `images` (n, size) at `distortions` (n, parameters).

        The division cancels only a gain. Zero-mean images yield zero-mean filters, which also cancel an offset.
        """
        centred = images - images.mean(axis=1, keepdims=True)
        return cls(solve_sdf(centred, np.column_stack([distortions, np.ones(len(images))])))

    def estimate_distortions(self, images: Float64Array) -> DistortionEstimates:
        """Estimate the distortion parameters of each of `images` (n, size) that has enough illumination."""
        responses = images @ self.filters
        is_valid = responses[:, -1] > _MIN_ILLUMINATION
        return DistortionEstimates(is_valid, responses[is_valid, :-1] / responses[is_valid, -1:])
