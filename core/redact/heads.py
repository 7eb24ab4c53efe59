"""Selection of the ellipses that redaction hides, from `locate`'s faces and the candidates of its own search."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from facespace.core.arrays import IndexArray
from facespace.core.face import Face
from facespace.core.geometry.ellipse import Ellipse
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.checkpoint import skip_checkpoint
from facespace.core.limits import DEFAULT_CONFIDENCE, HIGH_CONFIDENCE, MIN_FACE_LIMIT_PX
from facespace.core.locate.head import estimate_head_ellipse
from facespace.core.locate.locator import Locator
from facespace.core.locate.nms import suppress_overlaps
from facespace.core.redact.candidates import Candidates, find_candidates, get_poses
from facespace.core.sigmoid import to_probabilities

_MAX_PADDING_PX = 16  # added to both axes of a head at confidence 0, because a weak detection has an imprecise box
_MAX_AREA_FRACTION = 0.07  # of the image, for a head without high confidence


def suppress_duplicates(candidates: Candidates, located_faces: Sequence[Face]) -> IndexArray:
    """Return the indices of the distinct `candidates` that are none of `located_faces`, by descending confidence."""
    poses = np.concatenate([candidates.poses, get_poses(located_faces)])
    log_odds = candidates.log_odds
    indices = suppress_overlaps(poses, np.r_[log_odds, np.full(len(located_faces), np.inf)], -np.inf, -np.inf)
    return indices[indices < len(log_odds)]


def select_further_faces(candidates: Candidates, located_faces: Sequence[Face]) -> list[Face]:
    """Return the faces of `suppress_duplicates`. Only their pose, box, yaw and confidence are estimated."""
    confidences = to_probabilities(candidates.log_odds)
    return [
        dataclasses.replace(
            Face.from_frontal_pose(Pose.from_complex(*candidates.poses[index].tolist())),
            box_centre=candidates.boxes.item(index, 0),
            box_size=candidates.boxes.item(index, 1),
            yaw=math.degrees(candidates.yaws[index]),
            confidence=round(confidences.item(index), 4),
        )
        for index in suppress_duplicates(candidates, located_faces).tolist()
    ]


def compile_redaction_kernels(locator: Locator, pyramid: Pyramid) -> None:
    """Compile every kernel that redaction's search uses, or load it from the disk cache, by searching `pyramid`."""
    select_further_faces(find_candidates(locator, pyramid, MIN_FACE_LIMIT_PX, [], skip_checkpoint), [])


def estimate_redaction_ellipse(face: Face, image_area: float, *, is_located: bool) -> Ellipse:
    """Return the ellipse that hides `face`, normally its head, in an image of `image_area` pixels.

    One false positive must not erase an image. So a head that exceeds `_MAX_AREA_FRACTION` without high confidence is
    reduced to that fraction, but never to less than the face if that `is_located` or is probable.
    """
    head = estimate_head_ellipse(face)
    max_area = _MAX_AREA_FRACTION * image_area
    if face.confidence >= HIGH_CONFIDENCE or _compute_area(head) <= max_area:
        return dataclasses.replace(head, size=head.size + (1 - face.confidence) * _MAX_PADDING_PX * (1 + 1j))
    scale_factor = math.sqrt(max_area / _compute_area(face.ellipse))
    is_probable = is_located or face.confidence >= DEFAULT_CONFIDENCE
    return face.ellipse.scale_size(max(scale_factor, 1) if is_probable else scale_factor)


def _compute_area(ellipse: Ellipse) -> float:
    return math.pi / 4 * ellipse.size.real * ellipse.size.imag
