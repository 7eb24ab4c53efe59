"""Select the face to enrol or verify, and check that its quality is sufficient for matching."""

from facespace.app.errors import RequestError
from facespace.app.imaging.detection import DetectionResult
from facespace.core.errors import Option
from facespace.core.face import Face

_MIN_DOMINANCE_RATIO = 2  # minimum ratio of the dominant face's area to that of the second largest face

# These limits are looser than those of the `quality` field, and reject only faces that would degrade matching.
_MAX_YAW_DEG = 70
_MIN_SCALE_PX = 20
_MIN_SHARPNESS = 0.3


def select_dominant_face(detection: DetectionResult, index: int | None, option_name: str = "face") -> Face:
    """Return the face at `index` in `detection`, or the clearly largest face if `index` is None.

    Raise `RequestError` if there is no such face, or it is unsuitable for matching. The error refers to `index` as
    `option_name`.
    """
    face = detection.get_face(index or 0, option_name)
    if index is None:
        face, *other_faces = sorted(
            detection.faces, key=lambda candidate: -_compute_expected_area(candidate, detection)
        )
        runner_up_area = _compute_expected_area(other_faces[0], detection) if other_faces else 0
        if _compute_expected_area(face, detection) < _MIN_DOMINANCE_RATIO * runner_up_area:
            hint = t"select one of the faces from `locate` with {Option(option_name, 'INDEX')}"
            raise RequestError("several_faces", t"the image has several faces and none is clearly the largest; " + hint)
    if error := find_quality_error(face):
        raise error
    return face


def find_quality_error(face: Face) -> RequestError | None:
    """Return the error that makes `face` unsuitable for matching, or None if it is suitable."""
    yaw = abs(face.yaw)
    if yaw > _MAX_YAW_DEG:
        detail = f"the face has a yaw of {yaw:.0f} degrees, and the limit is {_MAX_YAW_DEG}; use a more frontal image"
        return RequestError("face_too_turned", detail)
    if face.pose.scale < _MIN_SCALE_PX:
        detail = f"the face is under {_MIN_SCALE_PX} pixels wide; use a closer or larger image"
        return RequestError("face_too_small", detail)
    if face.sharpness < _MIN_SHARPNESS:
        detail = f"the face is too blurred for matching (sharpness under {_MIN_SHARPNESS}); use a sharper image"
        return RequestError("face_too_blurred", detail)
    return None


def _compute_expected_area(face: Face, detection: DetectionResult) -> float:
    """Return the area of `face` inside the image times its confidence, which discounts uncertain partial faces."""
    pose = face.pose
    area = face.confidence
    for centre, length in ((pose.x, detection.decoded_image.width), (pose.y, detection.decoded_image.height)):
        area *= max(min(centre + pose.scale / 2, length) - max(centre - pose.scale / 2, 0), 0)
    return area
