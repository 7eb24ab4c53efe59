"""Compare the FFT distance maps with direct sums over the crops that `linearise_crops` returns."""

import dataclasses

import numpy as np
import pytest

from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.exhaustive.background import BackgroundModel
from facespace.core.locate.exhaustive.distances import COMPONENT_COUNT, Templates
from facespace.core.locate.likelihood import Likelihood, linearise_crops

RTOL = 0.01  # the noise term of the variance normalisation slightly attenuates every window


@pytest.fixture(scope="module")
def pyramid(astronaut):
    return Pyramid.from_images([np.asarray(astronaut.convert("L"))[20:300, 40:490]])


@pytest.fixture(scope="module")
def eigenfaces(model):
    """The eigenfaces of the likelihood model, truncated to the components that the exhaustive search uses."""
    full_eigenfaces = model.locator.likelihood.eigenfaces
    return dataclasses.replace(
        full_eigenfaces,
        basis=full_eigenfaces.basis[:COMPONENT_COUNT],
        variances=full_eigenfaces.variances[:COMPONENT_COUNT],
    )


def sample_windows(pyramid, eigenfaces, scale, angle):
    """Sample random windows and two corner windows from every tile.

    Return their crops from `linearise_crops`, and their in-space distances, residual distances and coefficients from
    the FFT.
    """
    rng = np.random.default_rng(0)
    crops = []
    samples = []
    for tile in Templates.from_eigenfaces(eigenfaces).scan(pyramid, [scale], np.array([angle])):
        rows, columns = (np.r_[0, size - 1, rng.integers(size, size=20)] for size in tile.in_space_distances.shape)
        centres = tile.corner + tile.step * (columns + 1j * rows)
        poses = np.stack([centres, np.full(len(rows), scale * np.exp(-1j * np.radians(angle)))], axis=1)
        assert tile.scale_rotation == pytest.approx(poses[0, 1])
        # Low-contrast windows are excluded, because the two implementations use different noise terms.
        has_contrast = pyramid.extract_aligned_crops(poses, 16)[:, 3:-3, 3:-3].std(axis=(1, 2)) > 20
        crops.append(linearise_crops(pyramid, poses[has_contrast], eigenfaces.side)[:, 0])
        maps = np.concatenate([[tile.in_space_distances, tile.residual_distances], tile.coefficients])
        samples.append(maps[:, rows[has_contrast], columns[has_contrast]])
    in_space_distances, residual_distances, *coefficients = np.concatenate(samples, axis=1)
    return np.concatenate(crops), in_space_distances, residual_distances, np.array(coefficients)


# Templates are exact at multiples of 90 degrees. At other angles they are interpolated, which moves 1 to 2% of a
# window's energy (1,024) out of face space.
@pytest.mark.slow
@pytest.mark.parametrize(("scale", "angle", "energy_atol"), [(40, 0, 0), (101, 90, 0), (77, -30, 20), (64, 135, 20)])
def test_distances_match_direct_sum(pyramid, eigenfaces, scale, angle, energy_atol):
    crops, in_space_distances, residual_distances, _ = sample_windows(pyramid, eigenfaces, scale, angle)
    assert len(crops) > 10
    rtol = 0.1 if energy_atol else RTOL
    coefficients, residuals = eigenfaces.project(crops.reshape(-1, eigenfaces.side, eigenfaces.side), COMPONENT_COUNT)
    np.testing.assert_allclose(in_space_distances, (coefficients**2 / eigenfaces.variances).sum(axis=1), rtol)
    np.testing.assert_allclose(residual_distances, residuals**2, RTOL, energy_atol)
    discarded_variance = eigenfaces.total_variance - eigenfaces.variances.sum()
    residual_variance = discarded_variance / (eigenfaces.mean.size - COMPONENT_COUNT)
    expected = Likelihood(eigenfaces).compute_inner_products((crops - eigenfaces.mean.ravel())[:, None]).ravel()
    np.testing.assert_allclose(
        in_space_distances + residual_distances / residual_variance, expected, RTOL, energy_atol / residual_variance
    )


def test_scan_supports_low_rank_model_with_odd_crop_size(pyramid):
    rng = np.random.default_rng(0)
    poses = np.stack([rng.uniform(50, 400, 5) + 1j * rng.uniform(50, 230, 5), np.full(5, 60)], axis=1)
    eigenfaces = Eigenfaces.fit(linearise_crops(pyramid, poses, 21)[:, 0].reshape(5, 21, 21), 64)
    crops, _, residual_distances, _ = sample_windows(pyramid, eigenfaces, 50, 0)
    _, residuals = eigenfaces.project(crops.reshape(-1, 21, 21), 4)
    np.testing.assert_allclose(residual_distances, residuals**2, rtol=RTOL)


def test_background_distances_match_dense_covariances(pyramid, eigenfaces):
    side = eigenfaces.side
    templates = Templates.from_eigenfaces(eigenfaces)
    taper = templates.taper.ravel()
    rows, columns = np.divmod(np.arange(side * side), side)
    preprocessing = np.diag(taper) - np.outer(taper, taper**2) / (taper @ taper)
    basis = np.vstack([eigenfaces.basis, eigenfaces.mean.ravel()])
    crops, _, _, coefficients = sample_windows(pyramid, eigenfaces, 50, 0)
    projections = basis @ crops.T
    frequency_x, frequency_y = np.meshgrid(*[np.fft.fftfreq(2 * side)] * 2)
    distances = []
    covariance_scales = []
    for anisotropy, orientation in [(1, 0), *((1.7, angle) for angle in np.radians(np.arange(0, 180, 30)))]:
        parallel = frequency_x * np.cos(orientation) + frequency_y * np.sin(orientation)
        perpendicular = frequency_y * np.cos(orientation) - frequency_x * np.sin(orientation)
        frequencies = np.hypot(parallel * anisotropy, perpendicular / anisotropy)
        frequencies[0, 0] = np.inf
        pixel_covariance = np.fft.ifft2(frequencies**-3.0).real[rows[:, None] - rows, columns[:, None] - columns]
        if anisotropy == 1:
            window_variance = np.sum(preprocessing @ pixel_covariance * preprocessing) / side**2
        covariance = (basis @ preprocessing) @ pixel_covariance @ (basis @ preprocessing).T / window_variance
        distances.append((projections * np.linalg.solve(covariance, projections)).sum(axis=0))
        covariance_scales.append(np.exp(np.linalg.slogdet(covariance).logabsdet / len(basis)))
    expected = np.min(np.array(distances).T * covariance_scales, axis=1) / covariance_scales[0]
    background = BackgroundModel.from_kernels(templates.compute_kernels(), templates.taper)
    np.testing.assert_allclose(background.compute_distances(coefficients), expected, rtol=RTOL)


@pytest.mark.parametrize("shape", [(1, 1), (45, 700), (900, 800)])
def test_tiles_cover_each_pixel_exactly_once(eigenfaces, shape):
    pyramid = Pyramid.from_images([np.zeros(shape, np.uint8)])
    coverage_counts = np.zeros(shape, int)
    for tile in Templates.from_eigenfaces(eigenfaces).scan(pyramid, [eigenfaces.side], np.zeros(1)):
        row_count, column_count = tile.in_space_distances.shape
        left = int(tile.corner.real // 1)
        top = int(tile.corner.imag // 1)
        coverage_counts[max(top, 0) : top + row_count, max(left, 0) : left + column_count] += 1
    assert (coverage_counts == 1).all()


def test_uniform_region_next_to_high_contrast_region_has_zero_coefficients(eigenfaces):
    image = np.full((60, 96), 255, np.uint8)
    image[:, :30] = np.random.default_rng(0).integers(0, 2, (6, 3)).repeat(10, 0).repeat(10, 1) * 255
    (tile,) = Templates.from_eigenfaces(eigenfaces).scan(Pyramid.from_images([image]), [eigenfaces.side], np.zeros(1))
    assert abs(tile.coefficients[..., 60:]).max() < 0.01  # a window with unit variance has a norm of 32
    _, residuals = eigenfaces.project(np.zeros((1, 32, 32)), COMPONENT_COUNT)
    np.testing.assert_allclose(tile.residual_distances[:, 60:], residuals[0] ** 2, 1e-3)
