"""The two landmark networks: a small one for every face, and a larger one for the dense landmarks on request."""

import cmath
import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import ComplexArray
from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.landmarks.layout import measure_openness
from facespace.core.landmarks.regressor import LandmarkRegressor
from facespace.core.quality.issues import MAX_OCCLUSION, MAX_YAW, MIN_SCALE

# Weights in the roll of a frontal face. The rest is on the likelihood's roll, which is less accurate but less noisy.
_SPARSE_ROLL_WEIGHT = 0.47
_DETAIL_ROLL_WEIGHT = 0.1
_MOUTH_CENTRE_WEIGHT = 0.3  # of the locator's mouth, against the midpoint of the predicted corners
_OCCLUSION_LOG_ODDS_OFFSET = 1.0  # occluders are far more frequent in training than in use


@dataclass(frozen=True)
class Landmarker:
    sparse: LandmarkRegressor
    dense: LandmarkRegressor

    def refine_faces(self, pyramid: Pyramid, faces: list[Face]) -> list[Face]:
        """Return `faces` with their mouth corners and openness, and with a refined roll and occlusion."""
        poses = np.array([(face.pose.centre, face.pose.scale_rotation) for face in faces])
        points, log_odds = self.sparse.predict(pyramid, poses)
        return list(map(_refine_face, faces, points.tolist(), log_odds.tolist(), strict=True))

    def locate_dense_landmarks(self, pyramid: Pyramid, poses: ComplexArray) -> ComplexArray:
        """Return the points (n, 98) of the faces at `poses` (n, 2), in WFLW's order."""
        return self.dense.predict_with_flip(pyramid, poses)


def _refine_face(face: Face, points: list[complex], occlusion_log_odds: list[float]) -> Face:
    """Apply the sparse network's outputs to `face`. `points` are in the order of `SPARSE_POINTS`."""
    *aperture_points, mouth_right, mouth_left, right_pupil, left_pupil = points
    mouth_shift = _MOUTH_CENTRE_WEIGHT * (face.landmarks[3] - (mouth_right + mouth_left) / 2)
    mouth_corners = (mouth_right + mouth_shift, mouth_left + mouth_shift)
    pose = face.pose
    if pose.scale < MIN_SCALE:
        return dataclasses.replace(face, mouth_corners=mouth_corners)
    eye_occlusion, mouth_occlusion = (
        max(probability, 1 / (1 + math.exp(_OCCLUSION_LOG_ODDS_OFFSET - log_odds)))
        for probability, log_odds in zip(face.occlusion, occlusion_log_odds, strict=True)
    )
    eye_openness = max(measure_openness(*aperture_points[:4]), measure_openness(*aperture_points[4:8]))
    eye_line = (left_pupil - right_pupil) / 2 + (sum(aperture_points[4:8]) - sum(aperture_points[:4])) / 8
    return dataclasses.replace(
        face,
        pose=_refine_roll(face, eye_line),
        occlusion=(eye_occlusion, mouth_occlusion),
        mouth_corners=mouth_corners,
        eye_openness=None if eye_occlusion > MAX_OCCLUSION else eye_openness,
        mouth_openness=None if mouth_occlusion > MAX_OCCLUSION else measure_openness(*aperture_points[8:]),
    )


def _refine_roll(face: Face, eye_line: complex) -> Pose:
    """Return the pose of `face`, rotated towards `eye_line` and towards the line through the locator's eyes."""
    pose = face.pose
    axis = pose.scale_rotation
    roll_delta = _SPARSE_ROLL_WEIGHT * cmath.phase(eye_line / axis)
    roll_delta += _DETAIL_ROLL_WEIGHT * cmath.phase((face.landmarks[1] - face.landmarks[0]) / axis)
    # Both lines shorten with yaw, and are undefined in a profile.
    frontal_weight = min(max(2 - 2 * abs(face.yaw) / MAX_YAW, 0), 1)
    return Pose.from_complex(pose.centre, axis * cmath.rect(1, frontal_weight * roll_delta))
