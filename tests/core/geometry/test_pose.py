"""Coordinate conventions of poses, pose deltas, and poses computed from landmarks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from facespace.core.geometry.pose import (
    FRONTAL_LANDMARKS,
    Pose,
    apply_pose_deltas,
    compute_pose_deltas,
    compute_poses_from_landmarks,
)
from tests.helpers import subtract_angles

pose_strategy = st.builds(Pose, st.floats(-1e4, 1e4), st.floats(-1e4, 1e4), st.floats(1, 1e4), st.floats(-180, 180))


def to_pose_array(pose):
    return np.array([[pose.centre, pose.scale_rotation]])


@pytest.mark.parametrize("angle", [0, 30, 90, -135, 180])
def test_angle_convention_matches_pillow(angle):
    image = Image.new("L", (140, 100))
    image.paste(255, (58, 28, 62, 32))  # marks the top-left corner of a 40 px square centred on (80, 50)
    y, x = ndimage.center_of_mass(np.asarray(image.rotate(angle, Image.Resampling.BILINEAR, center=(80, 50))))
    assert Pose(80, 50, 40, angle).corners[0] == pytest.approx(complex(x + 0.5, y + 0.5), abs=0.1)


def test_corners_are_ordered_clockwise_from_top_left():
    assert Pose(10, 20, 4, 0).corners == [8 + 18j, 12 + 18j, 12 + 22j, 8 + 22j]


@pytest.mark.parametrize("scale_rotation", [complex(-5, 0.0), complex(-5, -0.0)])
def test_from_complex_wraps_angle_to_positive_180(scale_rotation):
    assert Pose.from_complex(0, scale_rotation).angle == 180


@given(pose_strategy)
def test_pose_round_trips_through_complex_representation(pose):
    result = Pose.from_complex(pose.centre, pose.scale_rotation)
    assert (result.x, result.y, result.scale) == pytest.approx((pose.x, pose.y, pose.scale))
    assert subtract_angles(result.angle, pose.angle) == pytest.approx(0, abs=1e-9)
    assert -180 < result.angle <= 180


def test_deltas_are_applied_in_face_coordinates():
    poses = to_pose_array(Pose(100, 50, 20, 90))  # the face's +x is the image's -y, and its +y is the image's +x
    pose = Pose.from_complex(*apply_pose_deltas(poses, np.array([[0.5, 0.1, np.log(2), np.radians(30)]]))[0])
    assert (pose.x, pose.y, pose.scale, pose.angle) == pytest.approx((102, 40, 40, 60))


@given(pose_strategy, pose_strategy)
def test_compute_pose_deltas_inverts_apply_pose_deltas(source_pose, target_pose):
    sources = to_pose_array(source_pose)
    targets = to_pose_array(target_pose)
    np.testing.assert_allclose(apply_pose_deltas(sources, compute_pose_deltas(sources, targets)), targets, atol=1e-6)


@given(pose_strategy)
def test_pose_is_recovered_from_frontal_landmarks(pose):
    result = compute_poses_from_landmarks(pose.centre + pose.scale_rotation * FRONTAL_LANDMARKS[None])
    np.testing.assert_allclose(result, to_pose_array(pose), atol=1e-3 * pose.scale)


def test_scale_and_roll_are_recovered_when_eye_landmarks_coincide():
    expected = Pose(30, 70, 100, 40)
    profile_landmarks = expected.centre + expected.scale_rotation * 1j * FRONTAL_LANDMARKS.imag[None]
    pose = Pose.from_complex(*compute_poses_from_landmarks(profile_landmarks)[0])
    assert pose.angle == pytest.approx(40)
    assert pose.scale == pytest.approx(100, rel=0.1)
