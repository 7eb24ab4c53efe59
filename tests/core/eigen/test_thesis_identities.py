"""The thesis's identities for eigenfaces and clusters, checked on scikit-image's subset of LFW."""

import numpy as np
import pytest
import skimage.data

from facespace.core.eigen.eigenfaces import Eigenfaces

TOLERANCE = 1e-9  # a generous bound on float64 rounding error


@pytest.fixture(scope="module")
def faces():
    return 255 * skimage.data.lfw_subset()[:100].astype(np.float64)


def reconstruct_crops(eigenfaces, crops, component_count):
    return np.array([eigenfaces.reconstruct(row) for row in eigenfaces.project(crops, component_count)[0]])


def compute_ssd(crops):
    """Return the sum of squared distances from the mean, which is M times d squared in thesis 2.2.5."""
    return np.square(crops - crops.mean(axis=0)).sum()


def test_normalised_eigenvalues_sum_to_one_before_and_after_update(faces):
    """The normalisation is that of thesis 2.2.4."""
    initial_model = Eigenfaces.fit(faces[:50], 50)
    for eigenfaces in (initial_model, initial_model.update([faces[50:51]], 50)):
        total_variance = compute_ssd(faces[: eigenfaces.sample_count]) / eigenfaces.sample_count
        assert eigenfaces.variances.sum() / total_variance == pytest.approx(1, rel=TOLERANCE)


@pytest.mark.parametrize("component_count", [1, 20, 48])
def test_truncation_error_norm_equals_next_singular_value(faces, component_count):
    """This is thesis 2.2.12."""
    eigenfaces = Eigenfaces.fit(faces[:50], 50)
    residuals = (faces[:50] - reconstruct_crops(eigenfaces, faces[:50], component_count)).reshape(50, -1) / np.sqrt(50)
    assert np.linalg.norm(residuals, 2) == pytest.approx(np.sqrt(eigenfaces.variances[component_count]), rel=TOLERANCE)


def test_distance_from_face_space_equals_reconstruction_error(faces):
    """`project` computes the distance by thesis 3.2.3, without a reconstruction."""
    eigenfaces = Eigenfaces.fit(faces[:50], 50)
    expected = np.linalg.norm(faces[50:] - reconstruct_crops(eigenfaces, faces[50:], 30), axis=(1, 2))
    np.testing.assert_allclose(eigenfaces.project(faces[50:], 30)[1], expected, rtol=TOLERANCE)
    # This distance is the square root of a cancellation error, and must not be NaN.
    np.testing.assert_allclose(eigenfaces.project(faces[:50], 49)[1], 0, atol=1e-3)


@pytest.mark.parametrize("split_index", [1, 37])
def test_merged_ssd_adds_weighted_distance_between_means(faces, split_index):
    """This is thesis 8.3.4."""
    first_cluster, second_cluster = np.split(faces, [split_index])
    squared_distance = np.square(first_cluster.mean(axis=0) - second_cluster.mean(axis=0)).sum()
    between_ssd = len(first_cluster) * len(second_cluster) / len(faces) * squared_distance
    expected = compute_ssd(first_cluster) + compute_ssd(second_cluster) + between_ssd
    merged_model = Eigenfaces.fit(second_cluster, 10).update([first_cluster], 10)
    assert merged_model.sample_count * merged_model.total_variance == pytest.approx(expected, rel=TOLERANCE)
    assert compute_ssd(faces) == pytest.approx(expected, rel=TOLERANCE)


def test_untruncated_updates_match_refit(faces):
    """This is the experiment of thesis 3.5, with every eigenface stored."""
    eigenfaces = Eigenfaces.fit(faces[:50], 60)
    for face_count in range(51, 61):
        eigenfaces = eigenfaces.update([faces[face_count - 1 : face_count]], 60)
        crops = faces[:face_count]
        expected = reconstruct_crops(Eigenfaces.fit(crops, 30), crops, 30)
        np.testing.assert_allclose(reconstruct_crops(eigenfaces, crops, 30), expected, rtol=0, atol=TOLERANCE)


def test_truncated_update_exceeds_thesis_error_bound(faces):
    """Thesis 3.5 bounds the error by one grey level. That fails if only the 30 eigenfaces in use are stored."""
    eigenfaces = Eigenfaces.fit(faces[:50], 30)
    max_errors = []
    for batch in faces[50:, None]:
        updated_image = reconstruct_crops(eigenfaces.update([batch], 30), batch, 30)
        refitted_image = reconstruct_crops(Eigenfaces.fit(np.concatenate([faces[:50], batch]), 30), batch, 30)
        max_errors.append(abs(updated_image - refitted_image).max())
    # The expected value is from an independent implementation of thesis 2.4.
    assert np.median(max_errors) == pytest.approx(17, abs=1)
