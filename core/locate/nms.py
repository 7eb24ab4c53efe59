"""Non-maximum suppression of candidates for the same face. A spatial hash keeps the comparison count linear."""

import heapq

import numpy as np

from facespace.core.arrays import ComplexArray, Float64Array, IndexArray
from facespace.core.geometry.spatial_hash import build_spatial_hash, query_radius
from facespace.core.kernels.jit import kernel

# These three are multiples of the larger scale of two candidates.
_DUPLICATE_DISTANCE = 0.25
_DUPLICATE_DIFFERENCE = 0.35  # between their values of `scale_rotation`
_OVERLAP_DISTANCE = 0.4
# The largest distance of a duplicate, as a multiple of either scale.
_DUPLICATE_RADIUS = _DUPLICATE_DISTANCE / (1 - _DUPLICATE_DIFFERENCE)


@kernel
def suppress_overlaps(poses: ComplexArray, scores: Float64Array, min_score: float, high_score: float) -> IndexArray:
    """Return the indices of `poses` (n, 2) that survive non-maximum suppression, ordered by descending `scores`.

    Only candidates that score above `min_score` are considered. A candidate suppresses those with a lower score and a
    similar position, scale and angle. If it scores above `high_score`, it also suppresses those at a similar position
    with any scale or angle.
    """
    heap = [(-scores[index], index) for index in range(len(scores)) if scores[index] > min_score]
    heapq.heapify(heap)  # a heap compiles much faster in Numba than a sort
    keep_indices = np.empty(len(heap), np.int64)
    is_suppressed = np.zeros(len(poses), np.bool_)
    grid = build_spatial_hash(poses)
    keep_count = 0
    while heap:
        _, best_index = heapq.heappop(heap)
        if is_suppressed[best_index]:
            continue
        keep_indices[keep_count] = best_index
        keep_count += 1
        centre = poses[best_index, 0]
        scale_rotation = poses[best_index, 1]
        is_high = scores[best_index] > high_score
        best_area = _compute_squared_norm(scale_rotation)
        for other_index in query_radius(grid, centre, (1 if is_high else _DUPLICATE_RADIUS) * abs(scale_rotation)):
            area = max(best_area, _compute_squared_norm(poses[other_index, 1]))
            squared_distance = _compute_squared_norm(centre - poses[other_index, 0])
            squared_difference = _compute_squared_norm(scale_rotation - poses[other_index, 1])
            is_near = squared_distance < _DUPLICATE_DISTANCE**2 * area
            is_duplicate = is_near and squared_difference < _DUPLICATE_DIFFERENCE**2 * area
            if is_duplicate or (is_high and squared_distance < min(_OVERLAP_DISTANCE**2 * area, best_area)):
                is_suppressed[other_index] = True
    return keep_indices[:keep_count]


@kernel
def _compute_squared_norm(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag
