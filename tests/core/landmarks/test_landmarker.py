"""The conversion of the landmark networks' outputs to the fields of a face."""

import dataclasses

import numpy as np
import pytest

from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.landmarks.layout import DENSE_POINTS, compute_mirror_order, measure_openness
from facespace.core.quality.issues import find_quality_issues
from facespace.core.quality.metrics import Exposure
from tests.support.landmarks import make_constant_landmarker, make_shape

POSE = Pose(150, 110, 100, 130)
TOLERANCE_PX = 0.5  # the outputs are rounded to 1/32 of a cell, which is 0.53 px at this scale


def refine_face(points, occlusion_log_odds=(-8, -8), pose=POSE, **fields):
    face = dataclasses.replace(Face.from_frontal_pose(pose), confidence=1, sharpness=1, **fields)
    pyramid = Pyramid.from_images([np.zeros((240, 320), np.uint8)])
    return make_constant_landmarker(points, occlusion_log_odds).refine_faces(pyramid, [face])[0]


def find_issues(face):
    return find_quality_issues(face, Exposure(0.8, 0), 320, 240)


def test_mouth_corners_and_openness_follow_the_pose():
    face = refine_face(make_shape(eye_openness=0.3, mouth_openness=0.5))
    expected = POSE.centre + POSE.scale_rotation * np.array([-0.18 + 0.25j, 0.18 + 0.25j])
    assert face.mouth_corners == pytest.approx(expected, abs=TOLERANCE_PX)
    assert (face.eye_openness, face.mouth_openness) == pytest.approx((0.3, 0.5), abs=0.03)
    assert find_issues(face) == []


def test_eyes_closed_needs_both_eyes_closed():
    closed = make_shape(eye_openness=0.05)
    winking = np.r_[closed[:68], make_shape()[68:]]
    assert (find_issues(refine_face(closed)), find_issues(refine_face(winking))) == (["eyes_closed"], [])


def test_openness_is_none_only_for_the_occluded_feature():
    hand_on_mouth = refine_face(make_shape(), occlusion_log_odds=(-8, 8))
    sunglasses = refine_face(make_shape(eye_openness=0), occlusion=(0.9, 0))
    assert (hand_on_mouth.eye_openness is None, hand_on_mouth.mouth_openness is None) == (False, True)
    assert (sunglasses.eye_openness is None, sunglasses.mouth_openness is None) == (True, False)
    assert find_issues(hand_on_mouth) == find_issues(sunglasses) == ["covered"]


def test_small_face_has_mouth_corners_but_no_openness():
    face = refine_face(make_shape(eye_openness=0), pose=Pose(50, 50, 24, 0))
    assert face.mouth_corners == pytest.approx([45.68 + 56j, 54.32 + 56j], abs=TOLERANCE_PX)
    assert (face.eye_openness, face.mouth_openness, find_issues(face)) == (None, None, ["small"])


def test_roll_moves_towards_the_pupils_except_in_a_profile():
    points = make_shape() * np.exp(-1j * np.radians(6))  # 6 degrees anticlockwise
    assert 131 < refine_face(points).pose.angle < 136.5
    assert refine_face(points, yaw=80).pose.angle == pytest.approx(130)


def test_mirror_order_is_its_own_inverse_and_fixes_the_midline():
    order = compute_mirror_order(DENSE_POINTS)
    np.testing.assert_array_equal(order[order], DENSE_POINTS)
    assert np.flatnonzero(order == DENSE_POINTS).tolist() == [16, 51, 52, 53, 54, 57, 79, 85, 90, 94]


@pytest.mark.parametrize(("points", "expected"), [((0, 0, 0, 0), 0), ((0, 1j, 0, 2j), 1), ((0, 1j, 4, 2j), 0.25)])
def test_openness_is_bounded_for_degenerate_points(points, expected):
    assert measure_openness(*points) == expected
