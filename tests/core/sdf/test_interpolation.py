"""SDF interpolation, node placement and illumination invariance, on signals with known solutions."""

import numpy as np
import pytest

from facespace.core.sdf.design import solve_sdf
from facespace.core.sdf.interpolation import (
    IlluminationInvariantFilters,
    compute_interpolation_error,
    compute_self_correlation,
    equidistribute_nodes,
)

POSITIONS = np.linspace(0, 1, 4001)


def render_boxcars(starts):
    """Return a signal of 60 samples for each of `starts`, with a rectangular pulse of 10 samples from that index."""
    return (abs(np.arange(60) - np.asarray(starts)[:, None] - 4.5) < 5).astype(float)


def test_boxcar_self_correlation_is_triangular():
    starts = np.arange(5, 45)
    views = render_boxcars(starts)
    triangle = np.maximum(10 - abs(starts - 20), 0)
    np.testing.assert_array_equal(compute_self_correlation(views, render_boxcars([20])[0]), triangle)
    batched_curves = compute_self_correlation(np.array([views, 2 * views]), render_boxcars([20, 20]))
    np.testing.assert_array_equal(batched_curves, [triangle, 2 * triangle])


def test_sdf_interpolates_exactly_if_self_correlation_is_linear_between_nodes():
    starts = np.arange(10.0, 39)
    curve = compute_self_correlation(render_boxcars(starts), render_boxcars([10])[0])
    # The triangle has a breakpoint at a shift of 10 samples, which is a node only at stride 2.
    for stride, is_exact in ((2, True), (7, False)):
        nodes = starts[::stride]
        estimates = render_boxcars(starts) @ solve_sdf(render_boxcars(nodes), nodes[:, None])[:, 0]
        assert (compute_interpolation_error(starts, curve, nodes) < 1e-9) == is_exact
        assert np.allclose(estimates, starts) == is_exact


def test_parabola_interpolation_error_is_quarter_of_squared_interval():
    assert compute_interpolation_error(POSITIONS, POSITIONS**2, np.array([0, 0.2, 1])) == pytest.approx(0.8**2 / 4)


def test_equidistributed_nodes_reduce_error_100_fold_on_steep_exponential():
    curve = np.exp(-40 * POSITIONS)
    nodes = equidistribute_nodes(POSITIONS, curve, 25)
    # The integral of the square root of the second derivative is 2 - 2 exp(-20 t).
    np.testing.assert_allclose(nodes[:-1], -np.log(1 - np.arange(24) / 24) / 20, atol=1e-4)
    assert nodes[-1] == 1
    assert compute_interpolation_error(POSITIONS, curve, nodes) == pytest.approx(0.0015, abs=5e-5)
    assert compute_interpolation_error(POSITIONS, curve, np.linspace(0, 1, 25)) == pytest.approx(0.16, abs=5e-3)


@pytest.mark.parametrize("curvature", [0, 3])
def test_constant_curvature_yields_uniform_nodes_from_non_uniform_samples(curvature):
    positions = 2 + 5 * POSITIONS[::40] ** 2
    nodes = equidistribute_nodes(positions, curvature * positions**2, 6)
    np.testing.assert_allclose(nodes, [2, 3, 4, 5, 6, 7], atol=1e-6)


@pytest.fixture
def training_data():
    rng = np.random.default_rng(0)
    images = 100 * rng.random((6, 50))
    distortions = rng.normal(size=(6, 2))
    return images, distortions


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.1, 0), (3, 0), (1, 20), (0.5, -7)])
def test_estimates_are_invariant_to_gain_and_offset(training_data, gain, offset):
    images, distortions = training_data
    estimates = IlluminationInvariantFilters.fit(images, distortions).estimate_distortions(gain * images + offset)
    np.testing.assert_allclose(estimates.distortions, distortions, atol=1e-9)


def test_images_without_positive_illumination_are_invalid(training_data):
    images, distortions = training_data
    filters = IlluminationInvariantFilters.fit(images, distortions)
    estimates = filters.estimate_distortions(np.array([np.zeros(50), images[3], np.full(50, 80), 100 - images[0]]))
    assert estimates.is_valid.tolist() == [False, True, False, False]
    np.testing.assert_allclose(estimates.distortions, distortions[3:4])
