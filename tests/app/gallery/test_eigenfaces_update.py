"""Compares incremental eigenface updates with a batch singular value decomposition of all crops."""

import numpy as np
import pytest

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.locate.locator import SearchParameters


def generate_images(crop_count, side, seed=0):
    """Return (crop_count, side, side) integrated noise, whose spectrum decays like that of natural images."""
    increments = np.random.default_rng(seed).normal(size=(crop_count, side, side))
    return 100 + increments.cumsum(axis=1).cumsum(axis=2)


def compute_mean_squared_error(eigenfaces, crops, component_count):
    return float(np.mean(eigenfaces.project(crops, component_count)[1] ** 2))


def assert_matches_svd(eigenfaces, crops, component_count, tolerance):
    rows = crops.reshape(len(crops), -1).astype(float)
    _, singular_values, singular_vectors = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    variances = singular_values**2 / len(rows)
    assert (eigenfaces.sample_count, eigenfaces.component_count) == (len(rows), component_count)
    np.testing.assert_allclose(eigenfaces.mean.ravel(), rows.mean(axis=0), rtol=tolerance)
    np.testing.assert_allclose(eigenfaces.variances, variances[:component_count], rtol=tolerance)
    assert eigenfaces.total_variance == pytest.approx(variances.sum(), rel=tolerance)
    signs = np.sign(np.sum(eigenfaces.basis * singular_vectors[:component_count], axis=1))
    np.testing.assert_allclose(eigenfaces.basis, signs[:, None] * singular_vectors[:component_count], atol=tolerance)


@pytest.mark.parametrize("batch_size", [1, 7])
def test_untruncated_updates_equal_batch_svd(batch_size):
    crops = generate_images(50 + 10 * batch_size, 25)
    eigenfaces = Eigenfaces.fit(crops[:50], 625)
    for offset in range(50, len(crops), batch_size):
        eigenfaces = eigenfaces.update([crops[offset : offset + batch_size]], 625)
        assert_matches_svd(eigenfaces, crops[: offset + batch_size], offset + batch_size - 1, 1e-9)


def test_update_with_more_samples_than_pixels_in_uneven_batches():
    crops = generate_images(500, 8)
    eigenfaces = Eigenfaces.fit(crops[:20], 64).update(np.split(crops[20:], [1, 30, 200, 479]), 64)
    assert_matches_svd(eigenfaces, crops, 64, 1e-9)


def compute_variances(crops):
    rows = (crops - crops.mean(axis=0, dtype=float)).reshape(len(crops), -1)
    return np.linalg.svd(rows, compute_uv=False) ** 2 / len(rows)


parametrize_large_count = pytest.mark.parametrize("crop_count", [301, 1101], ids=["Gram matrix", "sketch"])


@pytest.mark.slow
@parametrize_large_count
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("initial_count", [0, 21])
def test_large_update_in_single_precision_matches_svd(crop_count, dtype, initial_count):
    crops = generate_images(crop_count, 27).clip(0, 255).astype(dtype)
    eigenfaces = Eigenfaces.fit(crops[:initial_count], 40).update([crops[initial_count:]], 40)
    variances = compute_variances(crops)
    np.testing.assert_allclose(eigenfaces.variances[:13], variances[:13], rtol=1e-4)
    np.testing.assert_allclose(eigenfaces.variances, variances[:40], rtol=0.04)
    np.testing.assert_allclose(eigenfaces.mean, crops.mean(axis=0, dtype=float), rtol=1e-6)
    assert eigenfaces.total_variance == pytest.approx(variances.sum(), rel=1e-6)
    assert compute_mean_squared_error(eigenfaces, crops, 40) == pytest.approx(variances[40:].sum(), rel=1e-3)


@pytest.mark.slow
@parametrize_large_count
@pytest.mark.parametrize(("distinct_count", "noise_level"), [(1, 0), (2, 0), (7, 0), (2, 1), (7, 3)])
def test_duplicated_crops_yield_orthonormal_eigenfaces(crop_count, distinct_count, noise_level):
    distinct_crops = (4 * generate_images(distinct_count, 27) - 300).clip(0, 250).astype(np.uint8)
    crops = distinct_crops[np.arange(crop_count) % distinct_count]
    crops += np.random.default_rng(0).integers(0, noise_level + 1, crops.shape, np.uint8)
    eigenfaces = Eigenfaces.fit(crops, 40)
    if noise_level:
        assert eigenfaces.component_count == 40
    else:  # Single-precision sums in the sketch can leave a few components that are only rounding noise.
        assert eigenfaces.variances[distinct_count - 1 :].sum() <= 1e-4 * eigenfaces.total_variance
    np.testing.assert_allclose(eigenfaces.basis @ eigenfaces.basis.T, np.eye(eigenfaces.component_count), atol=2e-3)
    np.testing.assert_allclose(
        eigenfaces.variances[: distinct_count - 1], compute_variances(crops)[: distinct_count - 1], rtol=1e-3
    )


def test_truncation_preserves_mean_and_total_variance():
    crops = generate_images(60, 12)
    eigenfaces = Eigenfaces.fit(crops[:30], 5)
    for crop in crops[30:]:
        eigenfaces = eigenfaces.update([crop[None]], 5)
    np.testing.assert_allclose(eigenfaces.mean, crops.mean(axis=0))
    assert eigenfaces.total_variance == pytest.approx(crops.var(axis=0).sum())


def test_repeated_crop_adds_no_component():
    crops = generate_images(6, 16).astype(np.uint8)
    eigenfaces = Eigenfaces.fit(crops, 100).update([crops[:2]], 100)
    np.testing.assert_allclose(eigenfaces.basis @ eigenfaces.basis.T, np.eye(5), atol=1e-5)


@pytest.mark.slow
def test_orl_incremental_error_is_within_two_percent_of_retrain(model, datasets):
    paths = sorted(datasets.glob("dev/gallery/*.png"))
    detections = (
        DetectionResult.from_image(SourceImage(path.read_bytes()), model.locator, SearchParameters()) for path in paths
    )
    crops = np.concatenate(
        [detection.extract_aligned_crops(detection.faces[:1], model.eigenfaces.side) for detection in detections]
    )
    assert len(crops) == 400
    default_eigenfaces = model.eigenfaces
    updated_eigenfaces = default_eigenfaces
    for crop in crops:
        updated_eigenfaces = updated_eigenfaces.update([crop[None]], default_eigenfaces.component_count)
    retrained_eigenfaces = default_eigenfaces.update([crops], default_eigenfaces.component_count)
    errors = [
        compute_mean_squared_error(eigenfaces, crops, 128)
        for eigenfaces in (default_eigenfaces, updated_eigenfaces, retrained_eigenfaces)
    ]
    print("mean squared error of the default, updated and retrained models:", errors)
    assert errors[1] < errors[0]
    assert errors[1] < 1.02 * errors[2]
    np.testing.assert_allclose(
        updated_eigenfaces.basis @ updated_eigenfaces.basis.T, np.eye(default_eigenfaces.component_count), atol=1e-3
    )
