"""Non-maximum suppression."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facespace.core.locate.nms import suppress_overlaps

suppress_by_pose = partial(suppress_overlaps, high_score=np.inf)
suppress_by_position = partial(suppress_overlaps, high_score=-np.inf)
FACE_POSE = (300 + 200j, 100)


@pytest.mark.parametrize(
    ("other_pose", "expected_by_pose", "expected_by_position"),
    [
        pytest.param((305 + 196j, 104 + 8j), [1], [1], id="near duplicate"),
        pytest.param((300 + 200j, -100), [1, 0], [1], id="rotated by 180 degrees"),
        pytest.param((310 + 190j, 25), [1, 0], [1], id="smaller and contained"),
        pytest.param((390 + 200j, 100), [1, 0], [1, 0], id="adjacent"),
    ],
)
def test_higher_score_suppresses_overlapping_candidate(other_pose, expected_by_pose, expected_by_position):
    poses = np.array([other_pose, FACE_POSE])
    scores = np.array([1.0, 2.0])
    assert suppress_by_pose(poses, scores, 0.0).tolist() == expected_by_pose
    assert suppress_by_position(poses, scores, 0.0).tolist() == expected_by_position


@pytest.mark.parametrize("suppress_candidates", [suppress_by_pose, suppress_by_position])
def test_disjoint_candidates_above_min_score_are_returned_in_descending_order(suppress_candidates):
    poses = np.array([(complex(x, y) * 30, 24) for x in range(30) for y in range(20)])
    scores = np.random.default_rng(0).permutation(600).astype(float)
    assert scores[suppress_candidates(poses, scores, 99.5)].tolist() == list(range(599, 99, -1))
    assert not len(suppress_candidates(poses[:0], scores[:0], 0.0))


def test_suppressed_candidate_does_not_suppress_others():
    poses = np.array([(0j, 100), (35, 100), (70, 100)])
    assert suppress_by_position(poses, np.array([3.0, 2.0, 1.0]), 0.0).tolist() == [0, 2]


@pytest.mark.parametrize(("high_score", "expected_indices"), [(2.0, [0, 2]), (4.0, [0, 1, 2])])
def test_only_candidate_above_high_score_suppresses_other_angles(high_score, expected_indices):
    poses = np.array([[0, 100], [10, -100], [80, 100]], complex)
    assert suppress_overlaps(poses, np.array([3.0, 2.0, 1.0]), 0.0, high_score).tolist() == expected_indices


@pytest.mark.slow
@given(st.integers(0, 2**32), st.sampled_from([-np.inf, 0.0, np.inf]))
def test_result_matches_brute_force_comparison(seed, high_score):
    """The scales span a wide range, so the radius queries cover from one to many cells of the spatial hash."""
    rng = np.random.default_rng(seed)
    scale_rotations = np.exp(rng.uniform(2, 6, 150) + 1j * rng.normal(0, 0.4, 150))
    poses = np.c_[rng.uniform(-300, 300, (150, 2)) @ [1, 1j], scale_rotations]
    scores = rng.normal(size=150)

    def is_suppressed_by(index, kept_index):
        distance, pose_difference = abs(poses[kept_index] - poses[index])
        scales = abs(scale_rotations[[kept_index, index]])
        is_duplicate = distance < 0.25 * max(scales) and pose_difference < 0.35 * max(scales)
        return is_duplicate or (scores[kept_index] > high_score and distance < min(0.4 * max(scales), scales[0]))

    expected_indices = []
    for index in np.argsort(-scores):
        if not any(is_suppressed_by(index, kept_index) for kept_index in expected_indices):
            expected_indices.append(index)
    assert suppress_overlaps(poses, scores, -np.inf, high_score).tolist() == expected_indices
