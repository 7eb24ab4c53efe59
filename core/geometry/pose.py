"""The position, scale and rotation of a face.

A point is the complex number x + iy, in pixels. The origin is the top-left corner of the image, x increases to the
right, y increases downwards, and the centre of the first pixel is 0.5 + 0.5i.

The engine stores poses as a complex array (n, 2) whose columns are `centre` and `scale_rotation`. `scale_rotation` is
the vector along the top edge of the face square, so the point u of the axis-aligned unit square centred on 0 maps to
centre + scale_rotation * u.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import ComplexArray, Float64Array
from facespace.core.kernels.jit import kernel

LANDMARKS = ("right_eye", "left_eye", "nose", "mouth")
# The landmarks of a frontal face, in unit-square coordinates.
FRONTAL_LANDMARKS = np.array([-0.2 - 0.17j, 0.2 - 0.17j, 0.06j, 0.255j])
# The hairline-to-chin box of a frontal face, in unit-square coordinates: centre, and width + height * 1j.
FRONTAL_BOX = np.array([-0.035j, 0.89 + 1.16j])

# Far above any real delta. It prevents the weights in a model file from making a pose overflow.
_MAX_LOG_SCALE_DELTA = 10


@dataclass(frozen=True)
class Pose:
    x: float
    y: float
    scale: float  # side of the face square, in pixels
    angle: float  # degrees in (-180, 180], anticlockwise as displayed

    @classmethod
    def from_complex(cls, centre: complex, scale_rotation: complex) -> Pose:
        """Convert one row of a pose array."""
        angle = 180 - (180 + math.degrees(cmath.phase(scale_rotation))) % 360
        return cls(centre.real, centre.imag, abs(scale_rotation), angle)

    @property
    def centre(self) -> complex:
        return complex(self.x, self.y)

    @property
    def scale_rotation(self) -> complex:
        return cmath.rect(self.scale, -math.radians(self.angle))

    @property
    def corners(self) -> list[complex]:
        """The corners of the face square, clockwise from the one above the right eye."""
        return [self.centre + self.scale_rotation * corner / 2 for corner in (-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j)]


@kernel
def apply_pose_deltas(poses: ComplexArray, deltas: Float64Array) -> ComplexArray:
    """Return `poses` (n, 2) updated by `deltas` (n, 4), each expressed in the coordinate frame of its pose.

    The columns of `deltas` are dx and dy in face squares, log scale, and clockwise rotation in radians. Any further
    columns are ignored.
    """
    updated_poses = np.empty((len(poses), 2), np.complex128)
    for index in range(len(poses)):
        updated_poses[index, 0] = poses[index, 0] + poses[index, 1] * complex(deltas[index, 0], deltas[index, 1])
        log_scale = min(max(deltas[index, 2], -_MAX_LOG_SCALE_DELTA), _MAX_LOG_SCALE_DELTA)
        updated_poses[index, 1] = poses[index, 1] * np.exp(complex(log_scale, deltas[index, 3]))
    return updated_poses


def compute_pose_deltas(poses: ComplexArray, targets: ComplexArray) -> Float64Array:
    """Return the deltas (n, 4) for which `apply_pose_deltas(poses, deltas)` equals `targets`."""
    translation = (targets[:, 0] - poses[:, 0]) / poses[:, 1]
    log_ratio = np.log(targets[:, 1] / poses[:, 1])
    return np.stack([translation.real, translation.imag, log_ratio.real, log_ratio.imag], axis=1)


def compute_poses_from_landmarks(landmarks: ComplexArray) -> ComplexArray:
    """Return the poses (n, 2) of the face squares defined by `landmarks` (n, 4).

    For a frontal face, the vector between the eyes determines scale and angle. That vector shortens as yaw
    increases, so the vector from the eyes to the mouth is used instead at large yaw.
    """
    eye_midpoint = landmarks[:, :2].mean(axis=1)
    eye_to_eye = landmarks[:, 1] - landmarks[:, 0]
    eye_to_mouth = landmarks[:, 3] - eye_midpoint
    frontal_weight = np.clip((abs(eye_to_eye) / abs(eye_to_mouth) - 0.35) / 0.35, 0, 1)
    frontal_direction = np.exp(1j * np.angle(eye_to_eye))
    profile_direction = np.exp(1j * np.angle(-1j * eye_to_mouth))
    direction = frontal_weight * frontal_direction + (1 - frontal_weight) * profile_direction
    scale = 2.5 * np.maximum(abs(eye_to_eye), 0.88 * abs(eye_to_mouth))
    return np.stack([eye_midpoint + 0.4 * eye_to_mouth, scale * np.exp(1j * np.angle(direction))], axis=1)
