"""k-means with a minimum cluster size (thesis 8.3)."""

import numpy as np
import scipy

from facespace.core.arrays import Float32Array, IndexArray
from facespace.core.limits import InitMethod

_RANDOM_INIT_COUNT = 3
_RELATIVE_TOLERANCE = 1e-5  # Lloyd's algorithm stops when the mean distance changes by less, relative to the mean norm


def select_farthest_points(points: Float32Array, count: int) -> IndexArray:
    """Return `count` row indices of `points` by farthest-first traversal, starting farthest from the mean.

    Thesis 8.3.2.2 maximises the average distance instead, which can select a neighbour of a selected point.
    """
    selected_indices = [int(np.square(points - points.mean(axis=0)).sum(axis=1).argmax())]
    min_distances = np.full(len(points), np.inf)
    while len(selected_indices) < count:
        min_distances = np.minimum(min_distances, np.square(points - points[selected_indices[-1]]).sum(axis=1))
        selected_indices.append(int(min_distances.argmax()))
    return np.array(selected_indices)


def fit_kmeans(
    points: Float32Array, max_clusters: int, *, min_size: int, init: InitMethod, rng: np.random.Generator
) -> IndexArray:
    """Return labels (n) that split `points` (n, d) into at most `max_clusters` clusters of at least `min_size`.

    Each iteration reassigns all points. The thesis reassigns one at a time, which reaches a slightly lower distortion
    but is much slower.
    """
    initialisations = [] if init == "random" else [select_farthest_points(points, max_clusters)]
    if init != "leader":
        initialisations += [rng.choice(len(points), max_clusters, replace=False) for _ in range(_RANDOM_INIT_COUNT)]
    tolerance = _RELATIVE_TOLERANCE * np.linalg.norm(points, axis=1).mean()
    fits = (scipy.cluster.vq.kmeans(points, points[indices], thresh=tolerance) for indices in initialisations)
    centroids, _ = min(fits, key=lambda fit: fit[1])
    return assign_clusters(scipy.spatial.distance.cdist(points, centroids, "sqeuclidean"), min_size)


def assign_clusters(costs: Float32Array, min_size: int) -> IndexArray:
    """Assign each row of `costs` (n, clusters) to its lowest-cost cluster, and return labels consecutive from 0.

    The smallest cluster is removed repeatedly until all have at least `min_size` rows, or only one remains.
    """
    while True:
        labels: IndexArray = costs.argmin(axis=1)
        cluster_sizes = np.bincount(labels, minlength=costs.shape[1])
        if len(cluster_sizes) == 1 or cluster_sizes.min() >= min_size:
            return labels
        costs = np.delete(costs, cluster_sizes.argmin(), axis=1)
