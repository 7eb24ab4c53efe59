"""k-means and per-cluster eigenfaces, on synthetic groups."""

import numpy as np
import pytest

from facespace.core.eigen.clusters import (
    Clustering,
    compute_leading_coefficients,
    find_nearest_clusters,
    fit_clusters,
    project_to_nearest_cluster,
    update_clusters,
)
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.eigen.kmeans import fit_kmeans, select_farthest_points


def make_groups(rng, group_sizes):
    """Return 8x8 crops and their true labels. Each group has a distinct mean and three high-variance directions."""
    groups = []
    for label, size in enumerate(group_sizes):
        group_rng = np.random.default_rng(label)
        mean = group_rng.uniform(90, 160, 64)
        directions = group_rng.normal(0, 6, (3, 64))
        groups.append(mean + rng.normal(size=(size, 3)) @ directions + rng.normal(0, 2, (size, 64)))
    crops = np.concatenate(groups).clip(0, 255).round().astype(np.uint8).reshape(-1, 8, 8)
    return crops, np.repeat(range(len(group_sizes)), group_sizes)


def is_same_partition(labels, true_labels):
    return len(set(zip(labels, true_labels, strict=True))) == len(set(labels)) == len(set(true_labels))


def fit_eigenfaces_and_clusters(crops, options):
    eigenfaces = Eigenfaces.fit(crops, 30)
    return eigenfaces, fit_clusters(eigenfaces, compute_leading_coefficients(eigenfaces, crops), options)


def test_farthest_first_traversal_skips_neighbours_of_selected_points():
    points = np.array([[0, 1], [10, 0], [0, 0], [5, 0]], np.float32)
    assert select_farthest_points(points, 3).tolist() == [1, 0, 3]


@pytest.mark.parametrize("init", ["leader", "random", "best"])
def test_kmeans_recovers_true_partition(init):
    rng = np.random.default_rng(1)
    crops, true_labels = make_groups(rng, [70, 50, 40])
    labels = fit_kmeans(crops.reshape(-1, 64).astype(np.float32), 3, min_size=5, init=init, rng=rng)
    assert is_same_partition(labels, true_labels)


def test_group_below_minimum_size_is_merged():
    crops, _ = make_groups(np.random.default_rng(0), [70, 50, 6])
    _, clusters = fit_eigenfaces_and_clusters(crops, Clustering(3, 20, "leader"))
    cluster_sizes = [cluster.sample_count for cluster in clusters]
    assert sum(cluster_sizes) == 126
    assert min(cluster_sizes) >= 20


def test_fit_clusters_splits_distinct_groups_but_not_noise_or_duplicates():
    rng = np.random.default_rng(0)
    grouped_crops, _ = make_groups(rng, [200, 200])
    noise_crops = rng.integers(0, 256, (400, 8, 8), np.uint8)
    duplicate_crops = make_groups(rng, [1, 1])[0].repeat([99, 1], axis=0)
    assert len(fit_eigenfaces_and_clusters(grouped_crops, Clustering("auto"))[1]) >= 2
    assert fit_eigenfaces_and_clusters(noise_crops, Clustering("auto"))[1] == ()
    assert fit_eigenfaces_and_clusters(duplicate_crops, Clustering(4))[1] == ()


def test_cluster_basis_reconstructs_held_out_crops_better_than_global_basis():
    rng = np.random.default_rng(0)
    eigenfaces, clusters = fit_eigenfaces_and_clusters(make_groups(rng, [400, 400, 400])[0], Clustering(3))
    cluster_errors = []
    global_errors = []
    for crop in make_groups(rng, [10, 10, 10])[0]:
        cluster_index, local_coefficients = project_to_nearest_cluster(eigenfaces, clusters, crop)
        cluster_reconstruction = eigenfaces.reconstruct(clusters[cluster_index].to_global(local_coefficients[:5]))
        global_reconstruction = eigenfaces.reconstruct(eigenfaces.project(crop[None], 5)[0][0])
        cluster_errors.append(np.square(cluster_reconstruction - crop).mean())
        global_errors.append(np.square(global_reconstruction - crop).mean())
    assert np.mean(cluster_errors) < 0.5 * np.mean(global_errors)


def test_update_clusters_changes_basis_and_adds_points():
    rng = np.random.default_rng(0)
    old_crops, true_labels = make_groups(rng, [100, 100])
    new_crops, _ = make_groups(rng, [0, 150])
    old_eigenfaces, old_clusters = fit_eigenfaces_and_clusters(old_crops, Clustering(2))
    new_eigenfaces = old_eigenfaces.update([new_crops], 30)
    new_points = compute_leading_coefficients(new_eigenfaces, new_crops)
    new_clusters = update_clusters(old_clusters, old_eigenfaces, new_eigenfaces, new_points)
    labels = find_nearest_clusters(new_clusters, compute_leading_coefficients(new_eigenfaces, old_crops))
    assert is_same_partition(labels, true_labels)
    largest_cluster = max(new_clusters, key=lambda cluster: cluster.sample_count)
    assert largest_cluster.sample_count == 250
    expected_mean = np.concatenate([old_crops[100:], new_crops]).mean(axis=0)
    # The tolerance allows for truncation to 30 of the 64 dimensions.
    assert new_eigenfaces.reconstruct(largest_cluster.mean) == pytest.approx(expected_mean, abs=0.5)
