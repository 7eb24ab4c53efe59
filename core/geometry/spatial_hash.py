"""A uniform grid for radius queries on poses inside Numba kernels, which cannot call SciPy's k-d trees."""

import math

import numpy as np

from facespace.core.arrays import ComplexArray, IndexArray
from facespace.core.kernels.jit import kernel

# (origin, cell size as width + height * 1j, head index per cell, next index per pose). The last two form one linked
# list of pose indices per cell, terminated by -1.
type Grid = tuple[complex, complex, IndexArray, IndexArray]


@kernel
def build_spatial_hash(poses: ComplexArray) -> Grid:
    """Index the centres of `poses` (n, 2) in a grid of approximately n cells."""
    left = top = right = bottom = 0.0
    for centre in poses[:, 0]:
        left = min(left, centre.real)
        right = max(right, centre.real)
        top = min(top, centre.imag)
        bottom = max(bottom, centre.imag)
    width = right - left + 1
    height = bottom - top + 1
    column_count = 1 + int(min(math.sqrt(len(poses) * width / height), len(poses)))
    head_indices = np.full((1 + len(poses) // column_count, column_count), -1)
    next_indices = np.empty(len(poses), np.int64)
    grid = complex(left, top), complex(width / column_count, height / len(head_indices)), head_indices, next_indices
    for index in range(len(poses)):
        cell = _find_cell(grid, poses[index, 0])
        next_indices[index] = head_indices[cell]
        head_indices[cell] = index
    return grid


@kernel
def _find_cell(grid: Grid, point: complex) -> tuple[int, int]:
    """Return (row, column) of the cell that contains `point`, clamped to the grid."""
    origin, cell_size, head_indices, _ = grid
    row = (point - origin).imag / cell_size.imag
    column = (point - origin).real / cell_size.real
    return max(int(min(row, len(head_indices) - 1)), 0), max(int(min(column, head_indices.shape[1] - 1)), 0)


@kernel
def query_radius(grid: Grid, centre: complex, radius: float) -> list[int]:
    """Return the indices of all poses within `radius` of `centre`. The result may also include more distant poses."""
    top, left = _find_cell(grid, centre - radius * (1 + 1j))
    bottom, right = _find_cell(grid, centre + radius * (1 + 1j))
    indices = [0 for _ in range(0)]  # an empty list whose element type Numba can infer
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = grid[2][row, column]
            while index >= 0:
                indices.append(index)
                index = grid[3][index]
    return indices
