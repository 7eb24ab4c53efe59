"""`Eigenfaces` compared with a singular value decomposition."""

import numpy as np
import pytest
from scipy import ndimage

from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidCoefficientsError


def make_crops(crop_count, seed=0):
    deviations = np.random.default_rng(seed).normal(size=(crop_count, 64)) * np.geomspace(40, 2, 64)
    return (128 + deviations).clip(0, 255).astype(np.uint8).reshape(crop_count, 8, 8)


@pytest.mark.parametrize("crop_count", [20, 63, 64, 150])  # both fewer and more crops than pixels
def test_fit_project_and_reconstruct_match_svd(crop_count):
    rows = make_crops(crop_count).reshape(crop_count, 64)
    _, singular_values, axes = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    eigenfaces = Eigenfaces.fit(make_crops(crop_count), 10)
    assert (eigenfaces.side, eigenfaces.component_count, eigenfaces.sample_count) == (8, 10, crop_count)
    np.testing.assert_allclose(eigenfaces.variances, singular_values[:10] ** 2 / crop_count, rtol=1e-6)
    expected_fraction = sum(singular_values[:4] ** 2) / sum(singular_values**2)
    assert eigenfaces.compute_explained_variance(4) == pytest.approx(expected_fraction)

    test_crops = make_crops(3, seed=1)
    deviations = test_crops.reshape(3, 64) - rows.mean(0)
    projections = deviations @ axes[:7].T @ axes[:7]
    coefficients, distances = eigenfaces.project(test_crops, 7)
    reconstructions = [eigenfaces.reconstruct(row).ravel() for row in coefficients]
    np.testing.assert_allclose(reconstructions, rows.mean(0) + projections, atol=1e-3)  # the basis is float32
    np.testing.assert_allclose(distances, np.linalg.norm(deviations - projections, axis=1), rtol=1e-4)


def test_n_crops_are_reconstructed_exactly_by_n_minus_one_components():
    crops = make_crops(6)
    eigenfaces = Eigenfaces.fit(crops, 100)
    assert eigenfaces.component_count == 5
    coefficients, distances = eigenfaces.project(crops, 5)
    np.testing.assert_allclose([eigenfaces.reconstruct(row) for row in coefficients], crops, atol=1e-3)
    np.testing.assert_allclose(distances, 0, atol=0.2)  # the square root of a float32 rounding error


@pytest.mark.parametrize("crop_count", [20, 150])
def test_signs_are_independent_of_sample_order(crop_count):
    crops = make_crops(crop_count)
    np.testing.assert_allclose(Eigenfaces.fit(crops, 10).basis, Eigenfaces.fit(crops[::-1], 10).basis, atol=1e-5)


@pytest.mark.parametrize("component_count", [0, 11])
def test_out_of_range_component_count_is_rejected(component_count):
    eigenfaces = Eigenfaces.fit(make_crops(20), 10)
    with pytest.raises(InvalidCoefficientsError, match=f"1 to 10 coefficients, not {component_count}"):
        eigenfaces.project(make_crops(1), component_count)
    with pytest.raises(InvalidCoefficientsError):
        eigenfaces.reconstruct(np.zeros(component_count, np.float32))


@pytest.mark.parametrize("component_count", [1, 69, 270])
def test_sketched_fit_approximates_exact_variances(component_count):
    noise = np.random.default_rng(5).normal(size=(700, 32, 32))
    crops = ndimage.gaussian_filter(noise, (0, 1, 1)).astype(np.float32)
    rows = (crops - crops.mean(axis=0)).reshape(700, -1)
    expected = np.linalg.eigvalsh(rows @ rows.T)[::-1][:component_count] / 700
    np.testing.assert_allclose(Eigenfaces.fit(crops, component_count).variances, expected, rtol=0.01)


def test_project_accepts_empty_batch():
    coefficients, distances = Eigenfaces.fit(make_crops(20), 10).project(make_crops(0), 4)
    assert (coefficients.shape, distances.shape) == ((0, 4), (0,))
