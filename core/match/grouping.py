"""Agglomerative clustering of faces by person, on a graph of approximate nearest neighbours.

Two clusters merge if they share no image and pass two tests, both with the matcher's own thresholds:

- Their mean embeddings match. Averaging suppresses pose and lighting, so a face can match a cluster although it matches
  none of the cluster's faces. A face's probability of a false match is divided among the other clusters in proportion
  to their sizes, so two single faces need more evidence as the collection grows.
- The average similarity between them is close to the average within them. The means of two similar people can match,
  but each person's faces still resemble each other more. An average that is itself a match always passes.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from facespace.core.arrays import Float64Array, IndexArray
from facespace.core.match.matcher import (
    SHORTLIST_SIZE,
    Matcher,
    Templates,
    apply_fisher_transform,
    normalise_rows,
    to_embeddings,
)
from facespace.core.match.neighbours import find_neighbours

NO_GROUP = 0

# The test of the means.
_TOTAL_FALSE_MATCH_RATE = 0.12  # of one face against all other clusters
_MIN_FACE_COUNT = 1000  # among which that rate is divided, because a small collection may grow
_MAX_FALSE_MATCH_RATE = 0.003  # against one cluster

# The test of the average similarity.
_MIN_COHESION_RATIO = 0.78  # of the average between two large clusters to the average within the looser one
_COHESION_TOLERANCE = 0.2  # subtracted from that ratio for a single face, and less for the mean of several
_AVERAGE_FALSE_MATCH_RATE = 0.0005  # its threshold is the upper limit of the required average
_MIN_AVERAGE_FRACTION = 0.5  # of that threshold, which is the lower limit

_ROUND_MARGINS = (0.2, 0.1, 0.05, 0, 0, 0, 0, 0)  # above the thresholds, so that the safest merges come first
_FULL_SEARCH_ROUNDS = (0, 5)  # the other rounds search for the neighbours of changed clusters only
_NEIGHBOUR_COUNT = 4
_SEARCH_DIMENSIONS = 128  # leading dimensions of the embeddings in which neighbours are searched
# Each face's threshold is computed at two (false match rate per pair, gallery size), and interpolated for other rates.
# Small clusters, which get low rates, are thus judged as lone pairs, which may be two people in one studio.
_THRESHOLD_SAMPLES = ((0.002, SHORTLIST_SIZE), (0.00001, 1))
_BLOCK_SIZE = 8192  # pairs, which bounds the memory of intermediate arrays


def group_faces(
    matcher: Matcher,
    templates: Templates,
    image_indices: IndexArray,
    group_ids: IndexArray,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> IndexArray:
    """Return a label (n,) for each of `templates` (n, template_length).

    `group_ids` (n,) is the positive id of each face's existing group, or `NO_GROUP`. Existing groups only gain faces,
    and keep their ids as labels. New groups have negative labels, and a face that matches no other has `NO_GROUP`.
    No face is added to a group that has a face with the same entry in `image_indices` (n,).
    """
    if (group_ids != NO_GROUP).all():
        return group_ids
    clusters = _Clusters(matcher, templates, image_indices, group_ids)
    pairs = np.zeros((0, 2), np.int64)
    for round_index, min_margin in enumerate(_ROUND_MARGINS):
        report_progress((1 + round_index) / (2 + len(_ROUND_MARGINS)))
        pairs = clusters.update_pairs(pairs, is_full_search=round_index in _FULL_SEARCH_ROUNDS)
        margins = np.concatenate(
            [clusters.compute_margins(*block.T) for block in np.array_split(pairs, 1 + len(pairs) // _BLOCK_SIZE)]
        )
        order = np.argsort(-margins, kind="stable")[: np.count_nonzero(margins >= min_margin)]
        for row, other_row in pairs[order].tolist():
            clusters.merge_if_matching(row, other_row, min_margin)
    return clusters.get_labels()


class _Clusters:
    """A union-find forest of faces. The statistics of a cluster are stored in the row of its root."""

    def __init__(self, matcher: Matcher, templates: Templates, image_indices: IndexArray, group_ids: IndexArray):
        self._parents = list(range(len(templates)))
        self._sizes = np.ones(len(templates))
        self._embedding_sums = to_embeddings(templates)
        self._threshold_sums = _fit_threshold_lines(matcher, templates)
        self._images = [{index} for index in image_indices.tolist()]
        self._group_ids = group_ids.copy()
        first_rows: dict[int, int] = {}
        self._has_changed = np.zeros(len(templates), bool)
        for row in np.flatnonzero(group_ids).tolist():
            if (first_row := first_rows.setdefault(int(group_ids[row]), row)) != row:
                self._merge(first_row, row)

    def update_pairs(self, pairs: IndexArray, *, is_full_search: bool) -> IndexArray:
        """Return the distinct pairs (m, 2) of roots from `pairs`, and from a search for neighbours."""
        roots = self._find_roots()
        root_rows = np.unique(roots)
        query_indices = np.flatnonzero(self._has_changed[root_rows] | is_full_search)
        self._has_changed[:] = False
        if len(query_indices):
            means = normalise_rows(self._embedding_sums[root_rows, :_SEARCH_DIMENSIONS])
            pairs = np.concatenate([pairs, root_rows[find_neighbours(means, query_indices, _NEIGHBOUR_COUNT)]])
        pairs = np.sort(roots[pairs], axis=1)
        return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)

    def compute_margins(self, roots: IndexArray | int, other_roots: IndexArray | int) -> Float64Array:
        """Return the similarity by which each pair of clusters passes the stricter of the two tests."""
        pairs = np.array([roots, other_roots])
        sizes = self._sizes[pairs]
        means = self._embedding_sums[pairs] / sizes[..., None]
        squared_norms = np.vecdot(means, means)
        intercepts, slopes = (self._threshold_sums[pairs] / sizes[..., None]).mean(axis=0).T

        def compute_thresholds(rates: Float64Array | float) -> Float64Array:
            return np.asarray(np.tanh(intercepts + slopes * ndtri(rates)))

        averages = np.vecdot(*means)
        rates = _TOTAL_FALSE_MATCH_RATE * sizes.max(axis=0) / max(len(self._parents), _MIN_FACE_COUNT)
        mean_similarities = averages / np.sqrt(squared_norms.prod(axis=0) + 1e-12)
        mean_margins = mean_similarities - compute_thresholds(np.minimum(rates, _MAX_FALSE_MATCH_RATE))
        # The average similarity within each cluster, which is taken to be 1 for a single face.
        cohesions = np.where(sizes > 1, (sizes * squared_norms - 1) / np.maximum(sizes - 1, 1), 1)
        ratios = _MIN_COHESION_RATIO - _COHESION_TOLERANCE / np.sqrt(sizes.min(axis=0))
        max_required = compute_thresholds(_AVERAGE_FALSE_MATCH_RATE)
        min_averages = np.clip(ratios * cohesions.min(axis=0), _MIN_AVERAGE_FRACTION * max_required, max_required)
        return np.asarray(np.minimum(mean_margins, averages - min_averages))

    def merge_if_matching(self, row: int, other_row: int, min_margin: float) -> None:
        """Merge the current clusters of two faces, if that is allowed and they pass both tests by `min_margin`."""
        root = self._find_root(row)
        other_root = self._find_root(other_row)
        if (
            root != other_root
            and NO_GROUP in (self._group_ids[root], self._group_ids[other_root])
            and self._images[root].isdisjoint(self._images[other_root])
            and self.compute_margins(root, other_root) >= min_margin
        ):
            self._merge(*sorted((root, other_root), key=lambda candidate: -self._sizes[candidate]))

    def get_labels(self) -> IndexArray:
        roots = self._find_roots()
        new_labels = np.where(self._sizes[roots] > 1, -1 - roots, NO_GROUP)
        return np.where(self._group_ids[roots] == NO_GROUP, new_labels, self._group_ids[roots])

    def _merge(self, root: int, other_root: int) -> None:
        self._parents[other_root] = root
        for statistic in (self._sizes, self._embedding_sums, self._threshold_sums):
            statistic[root] += statistic[other_root]
        self._images[root] |= self._images[other_root]
        self._images[other_root].clear()
        self._group_ids[root] = max(self._group_ids[root], self._group_ids[other_root])
        self._has_changed[root] = True

    def _find_root(self, row: int) -> int:
        while self._parents[row] != row:  # Union by size keeps the trees shallow.
            row = self._parents[row]
        return row

    def _find_roots(self) -> IndexArray:
        return np.array([self._find_root(row) for row in range(len(self._parents))])


def _fit_threshold_lines(matcher: Matcher, templates: Templates) -> Float64Array:
    """Return the intercept and slope (n, 2) of each face's Fisher-transformed threshold against the rate's probit."""
    pairs = np.stack([templates, templates], axis=1)
    thresholds = [
        [matcher.compute_threshold(rate * person_count, pair, person_count=person_count) for pair in pairs]
        for rate, person_count in _THRESHOLD_SAMPLES
    ]
    scores = apply_fisher_transform(np.array(thresholds, np.float32))
    probits = ndtri([rate for rate, _ in _THRESHOLD_SAMPLES])
    return np.asarray(np.polynomial.polynomial.polyfit(probits, scores, 1).T)
