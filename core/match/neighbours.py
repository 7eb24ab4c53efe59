"""Approximate nearest neighbours by an inverted file index (Sivic and Zisserman, 2003)."""

import math

import numpy as np

from facespace.core.arrays import Float32Array, IndexArray
from facespace.core.match.matcher import normalise_rows

_COMPARISONS_PER_QUERY = 8192  # with at most this many vectors, every cell is probed
_MIN_PROBED_CELLS = 8
_TRAINING_VECTORS_PER_CELL = 64
_LLOYD_ITERATIONS = 4
_BLOCK_ELEMENTS = 1 << 22  # the size limit of a matrix of similarities


def find_neighbours(vectors: Float32Array, query_rows: IndexArray, neighbour_count: int) -> IndexArray:
    """Return pairs (m, 2) of one of `query_rows` and another row of the unit `vectors` (n, d) that is similar to it.

    The vectors are partitioned into about sqrt(n) cells. A query takes its nearest vector from each of its nearest
    cells, and keeps the best `neighbour_count` of those, so it is compared with a bounded number of vectors.
    """
    centres = _fit_cell_centres(vectors)
    probe_count = max(_MIN_PROBED_CELLS, len(centres) * _COMPARISONS_PER_QUERY // len(vectors))
    probed_cells = _find_nearest_cells(vectors[query_rows], centres, min(probe_count, len(centres)))
    rows_by_cell = _split_indices(_find_nearest_cells(vectors, centres, 1), len(centres))
    neighbours = np.zeros(probed_cells.shape, np.int64)
    similarities = np.full(probed_cells.shape, -np.inf, np.float32)
    for cell_rows, probes in zip(rows_by_cell, _split_indices(probed_cells, len(centres)), strict=True):
        cell_vectors = vectors[cell_rows]
        for block in _split_into_blocks(probes, len(cell_rows)) if len(cell_rows) else ():
            rows = query_rows[block // probed_cells.shape[1]]
            block_similarities = vectors[rows] @ cell_vectors.T
            positions = np.searchsorted(cell_rows, rows).clip(max=len(cell_rows) - 1)
            is_member = cell_rows[positions] == rows
            block_similarities[is_member, positions[is_member]] = -np.inf  # A vector is not its own neighbour.
            nearest_columns = block_similarities.argmax(axis=1)
            neighbours.flat[block] = cell_rows[nearest_columns]
            similarities.flat[block] = block_similarities[np.arange(len(block)), nearest_columns]
    best_columns = np.argsort(-similarities, axis=1)[:, :neighbour_count]
    pairs = np.stack(np.broadcast_arrays(query_rows[:, None], np.take_along_axis(neighbours, best_columns, 1)), axis=-1)
    return np.asarray(pairs[np.take_along_axis(similarities, best_columns, 1) > -np.inf])


def _fit_cell_centres(vectors: Float32Array) -> Float32Array:
    """Return about sqrt(n) unit centres from spherical k-means on a sample of `vectors`."""
    cell_count = math.isqrt(len(vectors))
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: _TRAINING_VECTORS_PER_CELL * cell_count]]
    centres = sample[:cell_count]
    for _ in range(_LLOYD_ITERATIONS):
        sums = np.zeros_like(centres)
        np.add.at(sums, _find_nearest_cells(sample, centres, 1)[:, 0], sample)
        centres = normalise_rows(sums)
    return centres


def _find_nearest_cells(vectors: Float32Array, centres: Float32Array, count: int) -> IndexArray:
    """Return the indices (n, count) of the `centres` that are nearest to each of `vectors`, in any order."""
    cells = np.empty((len(vectors), count), np.int64)
    for block in _split_into_blocks(np.arange(len(vectors)), len(centres)):
        similarities = vectors[block] @ centres.T
        cells[block] = similarities.argmax(1)[:, None] if count == 1 else similarities.argpartition(-count)[:, -count:]
    return cells


def _split_indices(cells: IndexArray, cell_count: int) -> list[IndexArray]:
    """Return, for each cell, the ascending flat indices at which it occurs in `cells`."""
    order = np.argsort(cells, axis=None, kind="stable")
    return np.split(order, np.bincount(cells.ravel(), minlength=cell_count).cumsum()[:-1])


def _split_into_blocks(indices: IndexArray, column_count: int) -> list[IndexArray]:
    block_size = max(_BLOCK_ELEMENTS // column_count, 1)
    return [indices[start : start + block_size] for start in range(0, len(indices), block_size)]
