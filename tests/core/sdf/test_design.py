"""The SDF solver and the filter designs, compared with direct computations."""

import numpy as np
import pytest
from scipy import linalg

from facespace.core.sdf.design import (
    compute_correlation_energy,
    compute_correlation_planes,
    design_filter,
    design_interpolating_filters,
    design_locating_filter,
    solve_sdf,
)
from facespace.core.sdf.names import DESIGNS

CONSTRAINED_DESIGNS = [design for design in DESIGNS if design != "mach"]
IMAGE_SHAPE = 3, 5, 2  # rows, columns and channels; all differ, so that swapped axes fail
LAGS = list(np.ndindex(IMAGE_SHAPE[:2]))


def make_problem(image_count, image_size):
    """Return random images, targets for two filters, and a positive definite weight matrix."""
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(image_size, image_size))
    images = rng.normal(size=(image_count, image_size))
    targets = rng.normal(size=(image_count, 2))
    return images, targets, factor @ factor.T + np.eye(image_size)


@pytest.fixture
def images():
    return np.random.default_rng(5).random((4, *IMAGE_SHAPE))


@pytest.fixture
def noise():
    return make_problem(1, 30)[2] / 100


def test_solution_satisfies_constraints_with_minimum_energy():
    images, targets, weight = make_problem(5, 12)
    filters = solve_sdf(images, targets, weight)
    np.testing.assert_allclose(images @ filters, targets, atol=1e-10)
    # At the minimum, the energy's gradient is orthogonal to the null space of the constraints.
    np.testing.assert_allclose(linalg.null_space(images).T @ weight @ filters, 0, atol=1e-10)


def test_default_weight_yields_minimum_norm_filter():
    images, targets, _ = make_problem(5, 12)
    np.testing.assert_allclose(solve_sdf(images, targets), np.linalg.pinv(images) @ targets, atol=1e-12)


@pytest.mark.parametrize("image_count", [5, 12, 13, 40])
def test_ridge_matches_penalised_least_squares(image_count):
    images, targets, weight = make_problem(image_count, 12)
    augmented_images = np.vstack([images, linalg.cholesky(0.3 * weight)])
    augmented_targets = np.vstack([targets, np.zeros((12, 2))])
    expected = linalg.lstsq(augmented_images, augmented_targets)[0]
    np.testing.assert_allclose(solve_sdf(images, targets, weight, ridge=0.3), expected, atol=1e-10)


def stack_circular_shifts(images):
    """Return each of `images` shifted by every lag and flattened, with shape (n, lags, size)."""
    return np.stack([np.roll(images, (-y, -x), (1, 2)).reshape(len(images), -1) for y, x in LAGS], axis=1)


def test_correlation_peak_is_at_target_shift():
    pattern = np.random.default_rng(6).normal(size=(9, 13, 2))
    (plane,) = compute_correlation_planes(np.roll(pattern, (2, 5), (0, 1))[None], pattern)
    assert np.unravel_index(plane.argmax(), plane.shape) == (2, 5)
    assert plane.max() == pytest.approx(np.sum(pattern**2))


def test_correlation_energy_is_mean_square_over_all_lags(images):
    shifted = stack_circular_shifts(images).reshape(-1, 30)
    np.testing.assert_allclose(compute_correlation_energy(images), shifted.T @ shifted / len(shifted), atol=1e-14)


def test_centring_subtracts_correlation_energy_of_mean_image(images):
    mean = images.mean(axis=0, keepdims=True)
    expected = compute_correlation_energy(images) - compute_correlation_energy(mean)
    np.testing.assert_allclose(compute_correlation_energy(images - mean), expected, atol=1e-14)


@pytest.mark.parametrize("design", CONSTRAINED_DESIGNS)
def test_constrained_design_returns_targets_at_lag_0(design, images, noise):
    targets = np.array([1, 0, 10, -2.5])
    planes = compute_correlation_planes(images, design_filter(design, images, targets, noise=noise))
    np.testing.assert_allclose(planes[:, 0, 0], targets, atol=1e-9)


@pytest.mark.parametrize("design", CONSTRAINED_DESIGNS)
def test_constrained_design_minimises_its_objective(design, images, noise):
    shifted = stack_circular_shifts(images)
    gaussian = np.array([np.exp(-(min(y, 3 - y) ** 2 + min(x, 5 - x) ** 2) / 2) for y, x in LAGS])
    compute_objective = {
        "sdf": lambda kernel: kernel @ kernel,
        "mvsdf": lambda kernel: kernel @ noise @ kernel,
        "mace": lambda kernel: np.mean((shifted @ kernel) ** 2),
        "mse-sdf": lambda kernel: np.mean((shifted @ kernel - 2 * gaussian) ** 2),
        "optimal-mse-sdf": lambda kernel: np.var(shifted @ kernel, axis=0).mean(),
        "minace": lambda kernel: np.mean((shifted @ kernel) ** 2) + kernel @ noise @ kernel,
    }[design]
    kernel = design_filter(design, images, np.full(4, 2.0), noise=noise, diagonal_loading=0).ravel()
    # At its constrained minimum, a quadratic is symmetric along every direction that preserves the constraints.
    for direction in linalg.null_space(shifted[:, 0]).T:
        assert compute_objective(kernel + direction) == pytest.approx(compute_objective(kernel - direction), rel=1e-9)


def test_mach_maximises_mean_peak_relative_to_response_variance(images):
    shifted = stack_circular_shifts(images)
    mean = shifted[:, 0].mean(axis=0)
    deviations = (shifted - shifted.mean(axis=0)).reshape(-1, 30)
    eigenvector = linalg.eigh(np.outer(mean, mean), deviations.T @ deviations)[1][:, -1]
    kernel = design_filter("mach", images, np.ones(4), diagonal_loading=0)
    np.testing.assert_allclose(kernel.ravel(), eigenvector / (mean @ eigenvector))


def test_mse_sdf_with_impulse_target_equals_mace(images):
    kernel = design_filter("mse-sdf", images, np.ones(4), peak_width=1e-3)
    np.testing.assert_allclose(kernel, design_filter("mace", images, np.ones(4)), atol=1e-12)


def test_minace_has_lower_noise_gain_than_mace(images):
    mace_kernel = design_filter("mace", images, np.ones(4), noise=np.eye(30))
    minace_kernel = design_filter("minace", images, np.ones(4), noise=np.eye(30))
    assert linalg.norm(minace_kernel) < linalg.norm(mace_kernel)


@pytest.mark.parametrize("image_count", [1, 4])
@pytest.mark.parametrize("design", DESIGNS)
def test_design_accepts_single_and_zero_mean_images(design, image_count, images):
    centred = (images - images.mean(axis=(1, 2), keepdims=True))[:image_count]
    planes = compute_correlation_planes(centred, design_filter(design, centred, np.ones(image_count)))
    assert planes[:, 0, 0].mean() == pytest.approx(1)
    np.testing.assert_allclose(planes.sum(axis=(1, 2)), 0, atol=1e-6)


def make_gaussian_classes(class_sizes):
    """Return one stack of images per class. The classes have different means and the same covariance."""
    rng = np.random.default_rng(1)
    mixing_matrix = np.diag(np.linspace(1, 3, 30)) @ linalg.qr(rng.normal(size=(30, 30)))[0]
    classes = [rng.normal(size=(size, 30)) @ mixing_matrix + rng.normal(5, 1, 30) for size in class_sizes]
    return [samples.reshape(-1, *IMAGE_SHAPE).astype(np.float32) for samples in classes]


def test_mvsdf_locating_filter_equals_fisher_discriminant():
    classes = make_gaussian_classes((200, 300))
    kernel, _ = design_locating_filter("mvsdf", *classes)
    faces, clutter = (samples.reshape(len(samples), -1) for samples in classes)
    scatter = sum(len(samples) * np.cov(samples.T, bias=True) for samples in (faces, clutter))
    expected = np.linalg.solve(scatter, faces.mean(0) - clutter.mean(0))
    # `diagonal_loading` adds 0.1% of the mean variance, which is under 1% of the smallest variance.
    np.testing.assert_allclose(kernel.ravel() / linalg.norm(kernel), expected / linalg.norm(expected), atol=0.01)


@pytest.mark.parametrize("design", DESIGNS)
def test_locating_filter_classifies_held_out_images_despite_constant_channel(design):
    faces, clutter = make_gaussian_classes((400, 500))
    faces[..., 0] = 7
    clutter[..., 0] = 7
    kernel, offset = design_locating_filter(design, faces[200:], clutter[200:])
    np.testing.assert_allclose(kernel[..., 0], 0, atol=1e-4)
    for test_images, expected_sign in ((faces[:200], 1), (clutter[:200], -1)):
        assert np.mean(np.sign(np.tensordot(test_images, kernel, 3) + offset) == expected_sign) > 0.85


def render_blobs(distortions):
    """Return a flattened Gaussian blob for each row (dx, dy, log scale) of `distortions`."""
    y, x = np.indices((13, 17)).reshape(2, 1, -1)
    dx, dy, log_scale = distortions.T[..., None]
    return np.exp(-((x - 9 - dx) ** 2 + (y - 6 - dy) ** 2) / (8 * np.exp(2 * log_scale))).astype(np.float32)


@pytest.mark.parametrize("image_count", [100, 400])
def test_interpolating_filters_estimate_held_out_distortions(image_count):
    rng = np.random.default_rng(3)
    limits = np.array([2, 1.5, 0.2])
    train_distortions = rng.uniform(-limits, limits, (image_count, 3))
    test_distortions = 0.8 * rng.uniform(-limits, limits, (30, 3))
    filters, offsets = design_interpolating_filters(
        render_blobs(train_distortions), train_distortions, np.ones(image_count)
    )
    estimates = render_blobs(test_distortions) @ filters + offsets
    # A linear filter only approximates a shift of one blob radius. Predicting the mean would have an error of 0.8.
    assert np.max(abs(estimates - test_distortions) / limits) < 0.12


def test_zero_weight_labels_do_not_affect_filters():
    distortions = np.random.default_rng(4).uniform(-0.3, 0.3, (60, 3))
    corrupted_labels = distortions.copy()
    corrupted_labels[50:] = 99
    label_weights = np.ones(60)
    label_weights[50:] = 0
    filters, offsets = design_interpolating_filters(render_blobs(distortions), corrupted_labels, label_weights)
    expected_filters, expected_offsets = design_interpolating_filters(
        render_blobs(distortions[:50]), distortions[:50], label_weights[:50]
    )
    np.testing.assert_allclose(filters, expected_filters, atol=1e-6)
    np.testing.assert_allclose(offsets, expected_offsets, atol=1e-6)
