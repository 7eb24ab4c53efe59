"""The 98 points of WFLW (Wu and others, 2018), and the subset that is predicted for every face.

Right and left are the subject's own.
"""

import numpy as np
from numpy.typing import ArrayLike

from facespace.core.arrays import ComplexArray, Float64Array, IndexArray
from facespace.core.limits import DENSE_POINT_COUNT

OUTER_EYE_CORNERS = [60, 72]
NOSE_TIP = 54
MOUTH_CORNERS = [76, 82]
PUPILS = [96, 97]
# Rows: right eye, left eye, inner lips. Columns: a corner, the top, the other corner, the bottom.
APERTURES = np.array([[60, 62, 64, 66], [68, 70, 72, 74], [88, 90, 92, 94]])

DENSE_POINTS = np.arange(DENSE_POINT_COUNT)
SPARSE_POINTS = np.array([*APERTURES.flat, *MOUTH_CORNERS, *PUPILS])

# The point that each point becomes in a horizontally flipped image.
_MIRROR_ORDER = np.array(
    [
        *range(32, -1, -1),  # jaw
        *(46, 45, 44, 43, 42, 50, 49, 48, 47, 37, 36, 35, 34, 33, 41, 40, 39, 38),  # eyebrows
        *(51, 52, 53, 54, 59, 58, 57, 56, 55),  # nose
        *(72, 71, 70, 69, 68, 75, 74, 73, 64, 63, 62, 61, 60, 67, 66, 65),  # eyelids
        *(82, 81, 80, 79, 78, 77, 76, 87, 86, 85, 84, 83),  # outer lips
        *(92, 91, 90, 89, 88, 95, 94, 93),  # inner lips
        *(97, 96),  # pupils
    ]
)


def find_columns(subset: IndexArray, point_indices: ArrayLike) -> IndexArray:
    """Return the position in `subset` of each of `point_indices`. Both hold WFLW indices."""
    return np.asarray((np.asarray(point_indices)[..., None] == subset).argmax(axis=-1))


def compute_mirror_order(subset: IndexArray) -> IndexArray:
    """Return the permutation of the columns of `subset` that a horizontal flip causes."""
    return find_columns(subset, _MIRROR_ORDER[subset])


def measure_openness(first_corner: complex, top: complex, second_corner: complex, bottom: complex) -> float:
    """Return the gap over the width of one row of `APERTURES`, at most 1."""
    gap = abs(bottom - top)
    return gap and gap / max(abs(second_corner - first_corner), gap)


def compute_openness(dense_points: ComplexArray) -> Float64Array:
    """Return the openness (n, 2) of the more open eye and of the mouth, for `dense_points` (n, 98)."""
    openness = np.vectorize(measure_openness, [float])(*np.moveaxis(dense_points[:, APERTURES], -1, 0))
    return np.column_stack([openness[:, :2].max(axis=1), openness[:, 2]])
