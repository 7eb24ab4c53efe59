"""The context features of a candidate."""

import math

import numpy as np
import pytest

from facespace.core.locate.context import CONTEXT_FEATURES, compute_context_features


def compute_feature(name, poses, log_odds, x_axis=1):
    """Return the feature `name` of `poses`, which are each other's anchors, in an image of 1000x1000 px."""
    poses = np.array(poses, complex)
    features = compute_context_features(poses, poses, np.array(log_odds, float), (1e6, complex(x_axis)))
    return features[:, CONTEXT_FEATURES.index(name)]


@pytest.mark.parametrize("x_axis", [1, 1j, -0.6 - 0.8j])
def test_roll_feature_is_relative_to_x_axis(x_axis):
    poses = [[0, 30 * x_axis * np.exp(1j * math.radians(angle))] for angle in (0, 45, -45, 90, 180)]
    assert compute_feature("roll", poses, [0] * 5, x_axis) == pytest.approx([0, 0.5, 0.5, 1, 1])


def test_size_feature_is_zero_up_to_a_twentieth_of_the_image():
    poses = [[0, 12], [0, 50], [0, 100j], [0, 400]]
    sizes, excesses = (compute_feature(name, poses, [0] * 4) for name in ("size", "close-up"))
    assert sizes + excesses == pytest.approx(np.log([1, 1, 2, 8]))
    assert (excesses > 0).tolist() == [False, False, False, True]


def test_neighbours_feature_requires_similar_pose_in_same_row():
    # A face, then candidates that are beside it, below it, larger than it, and rotated by 180 degrees.
    poses = [[0, 40], [120, 40], [350j, 40], [-120, 120], [200, -40]]
    values = compute_feature("neighbours", poses, [9, -9, -9, -9, -9])
    assert values[1] > 2
    assert values[[0, 2, 3, 4]].max() < 0.05


def test_neighbours_feature_ignores_overlapping_and_large_candidates():
    assert compute_feature("neighbours", [[0, 40], [30, 40], [900j, 300], [450 + 900j, 300]], [9] * 4).max() < 1e-6


@pytest.mark.parametrize(
    ("anchor_rotations", "x_axis", "expected_conflicts"),
    [
        ([], 1, [0, 0, 0, 0]),
        ([1], 1, [0, 1, 1, 1]),
        ([1j], 1, [0, 0, 0, 0]),
        ([1, 1j], 1, [0, 0, 0, 0]),
        ([1j], 1j, [1, 0, 1, 1]),
    ],
)
def test_other_rolls_conflict_only_if_all_faces_confirm_x_axis(anchor_rotations, x_axis, expected_conflicts):
    poses = [[500, 50 * 1j**quadrant] for quadrant in range(4)] + [[0, 50 * rotation] for rotation in anchor_rotations]
    conflicts = compute_feature("conflict", poses, [-20] * 4 + [20] * len(anchor_rotations), x_axis)
    assert conflicts[:4] == pytest.approx(expected_conflicts, abs=1e-6)


@pytest.mark.parametrize(("anchor_log_odds", "expected_scale"), [(-20, 0), (0, 0.02), (20, 0.04)])
def test_competition_is_size_times_relative_scale_of_probable_anchor(anchor_log_odds, expected_scale):
    values = compute_feature("competition", [[0, 100], [500, 30], [900j, 40j]], [-20, -20, anchor_log_odds])
    assert values == pytest.approx([expected_scale * math.log(2), 0, 0], abs=1e-6)
