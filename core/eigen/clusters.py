"""Per-cluster eigenfaces (thesis 8).

A cluster's eigenfaces are linear combinations of the leading global eigenfaces, followed by the remaining global ones.
A cluster is therefore a small matrix rather than a second basis, and updating it takes 1 to 2 ms.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from facespace.core.arrays import Float32Array, Float64Array, IndexArray, UInt8Array
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.eigen.kmeans import assign_clusters, fit_kmeans
from facespace.core.eigen.pca import normalise_signs
from facespace.core.limits import MIN_CLUSTER_SIZE, InitMethod

CLUSTER_COMPONENTS = 128  # leading global eigenfaces that a cluster recombines; stored models depend on this
MIN_VARIANCE = 1e-3  # in squared grey levels

_PRIOR_WEIGHT = 100  # pseudo-count, in faces, with which a cluster's covariance is shrunk toward the global one
_REFINEMENT_ITERATIONS = 6
_AUTO_CLUSTER_COUNTS = (2, 4, 8, 16, 32)
_HOLDOUT_STRIDE = 5  # `auto` holds out one face in this many for validation


@dataclass(frozen=True)
class Cluster:
    """A Gaussian over the leading global coefficients."""

    # The names of the first three fields are array names in model files.
    mean: Float32Array
    axes: Float32Array  # a square matrix with orthonormal rows, by descending variance
    variances: Float64Array
    sample_count: int

    @classmethod
    def from_covariance(
        cls, mean: Float32Array | Float64Array, covariance: Float32Array | Float64Array, sample_count: int
    ) -> Cluster:
        variances, eigenvectors = np.linalg.eigh(covariance.astype(np.float64))
        axes = normalise_signs(np.ascontiguousarray(eigenvectors.T[::-1], np.float32))
        return cls(mean.astype(np.float32), axes, np.maximum(variances[::-1], MIN_VARIANCE), sample_count)

    @classmethod
    def from_eigenfaces(cls, eigenfaces: Eigenfaces) -> Cluster:
        """Return the identity cluster, whose local coefficients equal the global coefficients of `eigenfaces`."""
        axis_count = min(CLUSTER_COMPONENTS, eigenfaces.component_count)
        return cls(
            np.zeros(axis_count, np.float32),
            np.eye(axis_count, dtype=np.float32),
            eigenfaces.variances[:axis_count].clip(MIN_VARIANCE),
            eigenfaces.sample_count,
        )

    def to_local(self, coefficients: Float32Array) -> Float32Array:
        """Convert global `coefficients` (n, components) to this cluster's basis. components >= len(axes)."""
        axis_count = len(self.mean)
        return np.hstack([(coefficients[:, :axis_count] - self.mean) @ self.axes.T, coefficients[:, axis_count:]])

    def to_global(self, local_coefficients: Float32Array) -> Float32Array:
        """Convert one face's leading `local_coefficients`, of any length, to global coefficients."""
        axis_count = len(self.mean)
        leading = self.mean + local_coefficients[:axis_count] @ self.axes[: len(local_coefficients)]
        return np.concatenate([leading, local_coefficients[axis_count:]])

    def compute_costs(self, coefficients: Float32Array) -> Float64Array:
        """Return the negative log likelihoods (n), up to a constant, of global `coefficients` (n, components).

        Each face's contrast is a free parameter, as it is in the codec.
        """
        local_coefficients = self.to_local(coefficients[:, : len(self.mean)])
        squared_distances = np.square(local_coefficients) @ (1 / self.variances).astype(np.float32)
        return np.asarray((len(self.mean) * np.log(squared_distances + 1e-6) + np.log(self.variances).sum()) / 2)


@dataclass(frozen=True)
class Clustering:
    """The options of `fit_clusters`. The field names are JSON keys in model manifests and stored job options."""

    count: int | Literal["auto"]  # maximum number of clusters
    least_size: int = MIN_CLUSTER_SIZE  # minimum number of faces in a cluster
    start: InitMethod = "best"  # initialisation of k-means


def find_nearest_clusters(clusters: tuple[Cluster, ...], coefficients: Float32Array) -> IndexArray:
    """Return the index (n) of the lowest-cost cluster for each row of global `coefficients` (n, components)."""
    return np.asarray(_compute_cost_matrix(clusters, coefficients).argmin(axis=1))


def project_to_nearest_cluster(
    eigenfaces: Eigenfaces, clusters: tuple[Cluster, ...], crop: UInt8Array
) -> tuple[int, Float32Array]:
    """Return the index of the lowest-cost cluster for `crop` (side, side), and all its local coefficients."""
    coefficients = eigenfaces.project(crop[None], eigenfaces.component_count)[0]
    cluster_index = int(find_nearest_clusters(clusters, coefficients)[0])
    return cluster_index, clusters[cluster_index].to_local(coefficients)[0]


def compute_leading_coefficients(eigenfaces: Eigenfaces, crops: UInt8Array) -> Float32Array:
    """Return at most `CLUSTER_COMPONENTS` global coefficients for each of `crops` (n, side, side)."""
    return eigenfaces.project(crops, min(CLUSTER_COMPONENTS, eigenfaces.component_count))[0]


def fit_clusters(eigenfaces: Eigenfaces, points: Float32Array, options: Clustering) -> tuple[Cluster, ...]:
    """Cluster `points`, which is the result of `compute_leading_coefficients`.

    The result is empty if fewer than two clusters reach `options.least_size`, or if `options.count` is "auto" and
    clustering does not reduce the validation cost.
    """
    if options.count == "auto":
        selected_options = replace(options, count=_select_cluster_count(eigenfaces, points, options))
        return fit_clusters(eigenfaces, points, selected_options)
    min_size = options.least_size
    cluster_count = min(options.count, len(points) // min_size)
    if cluster_count < 2:
        return ()
    labels = fit_kmeans(points, cluster_count, min_size=min_size, init=options.start, rng=np.random.default_rng(0))
    clusters = build_clusters(eigenfaces, points, labels)
    # k-means groups faces mainly by brightness, so reassign them by likelihood.
    for _ in range(_REFINEMENT_ITERATIONS):
        labels = assign_clusters(_compute_cost_matrix(clusters, points), min_size)
        clusters = build_clusters(eigenfaces, points, labels)
    return clusters if len(clusters) > 1 else ()


def build_clusters(eigenfaces: Eigenfaces, points: Float32Array, labels: IndexArray) -> tuple[Cluster, ...]:
    """Return one cluster of `points` (n, components) per value in `labels` (n), which are consecutive from 0."""
    prior_scatter = _PRIOR_WEIGHT * np.diag(eigenfaces.variances[: points.shape[1]])
    clusters = []
    for label in range(labels.max() + 1):
        members = points[labels == label]
        mean = members.mean(axis=0)
        scatter = _compute_normalised_scatter(members - mean, prior_scatter.diagonal() / _PRIOR_WEIGHT)
        covariance = (scatter + prior_scatter) / (len(members) + _PRIOR_WEIGHT)
        clusters.append(Cluster.from_covariance(mean, covariance, len(members)))
    return tuple(clusters)


def update_clusters(
    clusters: tuple[Cluster, ...], old_eigenfaces: Eigenfaces, new_eigenfaces: Eigenfaces, points: Float32Array
) -> tuple[Cluster, ...]:
    """Transform `clusters` from the basis of `old_eigenfaces` to that of `new_eigenfaces`, and add `points`.

    `points` (n, components) holds leading coefficients in the new basis. Each is added to its lowest-cost cluster.
    """
    if not clusters:
        return ()
    basis = new_eigenfaces.basis[:CLUSTER_COMPONENTS]
    rotation = basis @ old_eigenfaces.basis[: len(clusters[0].mean)].T
    translation = basis @ (old_eigenfaces.mean - new_eigenfaces.mean).ravel()
    variances = new_eigenfaces.variances[: len(basis)]
    # The clusters have no statistics outside the old basis, so those directions use the global variances.
    complement_factor = (np.eye(len(basis)) - rotation @ rotation.T) * np.sqrt(variances)
    labels = find_nearest_clusters(clusters, (points - translation) @ rotation)
    updated_clusters = []
    for label, cluster in enumerate(clusters):
        covariance_factor = np.hstack([rotation @ cluster.axes.T * np.sqrt(cluster.variances), complement_factor])
        mean = rotation @ cluster.mean + translation
        new_members = points[labels == label]
        sample_count = cluster.sample_count + len(new_members)
        mean_delta = (new_members - mean).sum(axis=0) / sample_count
        old_covariance = covariance_factor @ covariance_factor.T + np.outer(mean_delta, mean_delta)
        new_scatter = _compute_normalised_scatter(new_members - mean - mean_delta, variances)
        scatter = cluster.sample_count * old_covariance + new_scatter
        updated_clusters.append(Cluster.from_covariance(mean + mean_delta, scatter / sample_count, sample_count))
    return tuple(updated_clusters)


def _compute_normalised_scatter(deviations: Float32Array, variances: Float64Array) -> Float32Array:
    """Return the scatter matrix of `deviations` scaled to equal contrast, so that outliers do not dominate it."""
    contrast = np.sqrt(np.mean(np.square(deviations) / variances, axis=1, keepdims=True) + 1e-6)
    rows = deviations / contrast.astype(np.float32)
    return np.asarray(rows.T @ rows)


def _compute_cost_matrix(clusters: tuple[Cluster, ...], coefficients: Float32Array) -> Float32Array:
    return np.stack([cluster.compute_costs(coefficients) for cluster in clusters], axis=1, dtype=np.float32)


def _select_cluster_count(eigenfaces: Eigenfaces, points: Float32Array, options: Clustering) -> int:
    """Double the cluster count while the coding cost of held-out `points`, including the cluster index, decreases."""
    best_count = 1
    if len(points) < 2 * options.least_size:
        return best_count
    is_held_out = np.arange(len(points)) % _HOLDOUT_STRIDE == 0
    training_points = points[~is_held_out]
    validation_points = points[is_held_out]
    single_cluster = build_clusters(eigenfaces, training_points, np.zeros(len(training_points), np.int64))
    best_cost = float(_compute_cost_matrix(single_cluster, validation_points).mean())
    for cluster_count in _AUTO_CLUSTER_COUNTS:
        clusters = fit_clusters(eigenfaces, training_points, replace(options, count=cluster_count))
        if not clusters:
            break
        cost = _compute_cost_matrix(clusters, validation_points).min(axis=1).mean() + np.log(cluster_count)
        if cost >= best_cost:
            break
        best_count = cluster_count
        best_cost = float(cost)
    return best_count
