"""The thesis's worked examples of filters. Expected values for the bar are from an independent float64 program."""

import numpy as np
import pytest

from facespace.core.sdf.interpolation import compute_interpolation_error
from testbed.thesis import bar, mace


def test_mace_responses_match_thesis():
    expected = [[1.20, 1, 5.59], [8.97, 1, 2.20], [7.91, 10, 3.29]]
    np.testing.assert_allclose(mace.compute_responses((1, 1, 10))[:, abs(mace.LAGS) <= 1], expected, atol=0.006)


@pytest.mark.parametrize(("targets", "expected"), [((1, 1, 10), [False, False, True]), ((1, 1, 1), [True] * 3)])
def test_mace_peaks_at_lag_0_only_with_equal_targets(targets, expected):
    assert (mace.LAGS[mace.compute_responses(targets).argmax(axis=1)] == 0).tolist() == expected


@pytest.fixture(scope="module")
def angle_errors():
    return {name: abs(bar.compute_angle_errors(nodes)) for name, nodes in bar.build_node_sets().items()}


def test_denser_nodes_reduce_error_near_vertical(angle_errors):
    max_errors = [angle_errors[name][bar.IS_NEAR_VERTICAL].max() for name in ("every 10°", "every 5°", "thesis's 25")]
    assert max_errors == pytest.approx([0.88, 0.16, 0.02], abs=0.006)


def test_thesis_nodes_have_highest_mean_error(angle_errors):
    mean_errors = [angle_errors[name].mean() for name in ("every 10°", "every 5°", "thesis's 25", "25 uniform")]
    assert mean_errors == pytest.approx([0.66, 0.21, 0.79, 0.31], abs=0.006)


def test_equidistributed_nodes_reduce_interpolation_error_but_increase_angle_error(angle_errors):
    node_sets = bar.build_node_sets()
    curve = bar.compute_vertical_correlation()
    uniform_error = compute_interpolation_error(bar.TEST_ANGLES, curve, node_sets["25 uniform"])
    equidistributed_error = compute_interpolation_error(bar.TEST_ANGLES, curve, node_sets["25 equidistributed"])
    assert equidistributed_error <= 0.0044 < uniform_error == pytest.approx(0.0105, abs=2e-4)
    assert angle_errors["25 equidistributed"].mean() > 2 * angle_errors["25 uniform"].mean()
