"""Estimation of the extent of the head from a detected face."""

import math

from facespace.core.face import Face
from facespace.core.geometry.ellipse import Ellipse
from facespace.core.geometry.pose import FRONTAL_BOX

# Margins, as fractions of the face box, which spans hairline to chin and cheek to cheek.
_CROWN_MARGIN = 0.25  # above the hairline; puts the eyes midway between the crown and the chin
_EAR_MARGIN = 0.1  # outside each cheek
_BACK_MARGIN = 0.4  # behind the ear, at a yaw of 90 degrees


def estimate_head_ellipse(face: Face) -> Ellipse:
    """Return an ellipse from crown to chin that includes the ears and, as yaw increases, the back of the head."""
    ellipse = face.ellipse
    width = ellipse.size.real
    # Hair over the forehead shortens the detected box, so the mean frontal height is a lower bound.
    height = max(ellipse.size.imag, FRONTAL_BOX.item(1).imag * face.pose.scale)
    back_margin = _BACK_MARGIN * width * math.sin(math.radians(face.yaw))
    crown_margin = _CROWN_MARGIN * height
    size = complex((1 + 2 * _EAR_MARGIN) * width + abs(back_margin), height + crown_margin)
    centre = ellipse.centre + ellipse.direction * complex(back_margin, -crown_margin) / 2
    return Ellipse(centre, size, ellipse.direction)
