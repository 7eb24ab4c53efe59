"""Quality issues derived from the attributes of a face."""

import dataclasses

import pytest

from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from facespace.core.quality.issues import find_quality_issues
from facespace.core.quality.metrics import Exposure


@pytest.mark.parametrize(
    ("yaw", "pitch", "expected_issues"), [(-20, 15, []), (20, None, []), (70, 0, ["turned"]), (0, -45, ["turned"])]
)
def test_large_yaw_or_pitch_is_reported(yaw, pitch, expected_issues):
    frontal_face = Face.from_frontal_pose(Pose(200, 200, 100, 0))
    face = dataclasses.replace(frontal_face, yaw=yaw, pitch=pitch, confidence=1, sharpness=1)
    assert find_quality_issues(face, Exposure(0.8, 0), 400, 400) == expected_issues
