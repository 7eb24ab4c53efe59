"""Estimation of an image's rotation from the roll angles of its faces."""

import cmath
import math
from collections.abc import Callable, Iterable

import numpy as np

from facespace.core.arrays import Float64Array
from facespace.core.face import Face
from facespace.core.limits import Rotation
from facespace.core.locate.candidates import Candidates

_ROTATIONS: tuple[Rotation, ...] = (0, 90, 180, 270)
_ROLL_STD_DEG = 18.0  # standard deviation of the roll of a face in an upright image
_OUTLIER_FRACTION = 0.03  # fraction of faces whose roll is uniformly distributed
_PROFILE_OUTLIER_FRACTION = 0.5  # additional fraction at a yaw of 90 degrees, where pitch appears as roll
_PEAK_DENSITY_RATIO = 360 / (_ROLL_STD_DEG * math.sqrt(math.tau))  # Gaussian density at 0 over uniform density
_MIN_ODDS = 8.0  # minimum likelihood ratio of the best rotation to the second best

_AXIS_STEP_RAD = math.radians(30)  # spacing of the axes that `propose_x_axis` considers
# Minimum expected number of faces along a proposed axis, in absolute terms and relative to that of upright faces. The
# upright pass is more sensitive to upright faces, so the ratio is less than 1.
_MIN_FACE_COUNT = 0.3
_MIN_FACE_COUNT_RATIO = 0.5


def propose_x_axis(
    candidates: Candidates, compute_confidences: Callable[[complex], Float64Array], max_angle: float
) -> complex | None:
    """Return the probable x axis of a rotated image, as a unit vector, or None if the image appears to be upright.

    `candidates` are from an upright pass. `compute_confidences` returns their confidences given an x axis. An axis is
    more than one `_AXIS_STEP_RAD` from upright, and at most `max_angle` degrees.
    """
    scale_rotations = candidates.estimates.poses[:, 1]
    steps = [round(cmath.phase(value) / _AXIS_STEP_RAD) for value in scale_rotations.tolist()]
    rotated_steps = {step for step in steps if 1 < abs(step) <= round(math.radians(max_angle) / _AXIS_STEP_RAD)}
    if not rotated_steps:
        return None
    upright_count = candidates.confidences[np.abs(steps) <= 1].sum()
    best_count = max(_MIN_FACE_COUNT, _MIN_FACE_COUNT_RATIO * upright_count)
    best_axis = None
    for step in sorted(rotated_steps):
        x_axis = cmath.rect(1, step * _AXIS_STEP_RAD)
        rolls = np.angle(scale_rotations / x_axis, deg=True)
        face_count = float(compute_confidences(x_axis) @ np.exp(-((rolls / _ROLL_STD_DEG) ** 2) / 2))
        if face_count > best_count:
            best_count = face_count
            best_axis = x_axis
    return best_axis


def estimate_rotation(faces: Iterable[Face]) -> Rotation | None:
    """Return the anticlockwise rotation of the image from upright, in degrees.

    Return None if `faces` is empty, has low confidence, or has inconsistent roll angles.
    """
    log_likelihoods = dict.fromkeys(_ROTATIONS, 0.0)
    for face in faces:
        inlier_weight = face.confidence * (1 - _OUTLIER_FRACTION - _PROFILE_OUTLIER_FRACTION * (face.yaw / 90) ** 2)
        for rotation in _ROTATIONS:
            roll = math.remainder(face.pose.angle - rotation, 360)
            density_ratio = _PEAK_DENSITY_RATIO * math.exp(-((roll / _ROLL_STD_DEG) ** 2) / 2)
            log_likelihoods[rotation] += math.log(1 - inlier_weight + inlier_weight * density_ratio)
    *_, second_best, best = sorted(log_likelihoods, key=log_likelihoods.__getitem__)
    return best if log_likelihoods[best] - log_likelihoods[second_best] >= math.log(_MIN_ODDS) else None
