"""Thesis 6.4 and 7.1: images of a rotating bar, and the SDFs that estimate its angle."""

import numpy as np

from facespace.core.arrays import Float64Array
from facespace.core.sdf.design import solve_sdf
from facespace.core.sdf.interpolation import compute_self_correlation, equidistribute_nodes

TEST_ANGLES = np.arange(10, 170.25, 0.5)  # degrees
IS_NEAR_VERTICAL = abs(TEST_ANGLES - 90) <= 6

_IMAGE_SIDE_PX = 64
_BAR_LENGTH_PX = 56
_BAR_WIDTH_PX = 8
_BAR_INTENSITY = 100
_THESIS_NODES_BELOW_90 = np.array([10, 12, 15, 20, 30, 45, 60, 70, 80, 84, 86, 88.0])


def render_bars(angles: Float64Array) -> Float64Array:
    """Return a flattened image of the bar at each of `angles`, in degrees anticlockwise from horizontal.

    Edges are anti-aliased over one pixel.
    """
    y, x = np.indices((_IMAGE_SIDE_PX, _IMAGE_SIDE_PX)).reshape(2, -1) - (_IMAGE_SIDE_PX - 1) / 2
    points = (x + 1j * y) * np.exp(1j * np.radians(angles))[:, None]
    length_coverage = ((_BAR_LENGTH_PX + 1) / 2 - abs(points.real)).clip(0, 1)
    width_coverage = ((_BAR_WIDTH_PX + 1) / 2 - abs(points.imag)).clip(0, 1)
    return np.asarray(_BAR_INTENSITY * length_coverage * width_coverage)


def compute_vertical_correlation() -> Float64Array:
    """Return the correlation of the vertical bar with the bars at `TEST_ANGLES`, scaled to a maximum of 1."""
    curve = compute_self_correlation(render_bars(TEST_ANGLES), render_bars(np.array([90.0]))[0])
    return np.asarray(curve / curve.max())


def build_node_sets() -> dict[str, Float64Array]:
    return {
        "every 10°": np.linspace(10, 170, 17),
        "every 5°": np.linspace(10, 170, 33),
        "thesis's 25": np.concatenate([_THESIS_NODES_BELOW_90, [90], 180 - _THESIS_NODES_BELOW_90[::-1]]),
        "25 uniform": np.linspace(10, 170, 25),
        "25 equidistributed": equidistribute_nodes(TEST_ANGLES, compute_vertical_correlation(), 25),
    }


def compute_angle_errors(nodes: Float64Array) -> Float64Array:
    """Return the errors in degrees, at `TEST_ANGLES`, of the classic SDF that is trained at the angles `nodes`."""
    return np.asarray(render_bars(TEST_ANGLES) @ solve_sdf(render_bars(nodes), nodes[:, None])[:, 0] - TEST_ANGLES)
