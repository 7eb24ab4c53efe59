"""Quality issues that make a face unsuitable for an identity document or for enrolment."""

from facespace.core.face import Face
from facespace.core.geometry.ellipse import Ellipse
from facespace.core.limits import HIGH_CONFIDENCE, QualityIssue
from facespace.core.quality.metrics import Exposure

MAX_YAW = 45.0  # degrees; at larger yaw, one eye starts to be self-occluded
MAX_PITCH = 30.0  # degrees
MIN_SCALE = 32.0  # pixels; half the side of the aligned crop used for encoding
MIN_SHARPNESS = 0.65  # corresponds to a Gaussian blur of 1.5% of the face square, or a motion blur of 7%
MAX_OCCLUSION = 0.5  # probability that the eyes, or the mouth, are occluded
MIN_EYE_OPENNESS = 0.18  # open eyes measure about 0.3, and closed ones under 0.12
MIN_BRIGHTNESS = 0.2  # fewer than 1% of the images in any FairFace group are darker
MAX_SATURATED_FRACTION = 1 / 3
# Size, in face squares, of the ellipse that contains the eyebrows, eyes and mouth. The forehead may be cropped.
_INNER_FACE_SIZE = 0.7 + 0.85j


def find_quality_issues(face: Face, exposure: Exposure, width: int, height: int) -> list[QualityIssue]:
    """Return the quality issues of `face` in an image of `width` x `height` pixels."""
    pose = face.pose
    inner_face = Ellipse(pose.centre, pose.scale * _INNER_FACE_SIZE, pose.scale_rotation / pose.scale)
    top_left, bottom_right = inner_face.bounds
    checks: dict[QualityIssue, bool] = {
        "turned": abs(face.yaw) > MAX_YAW or abs(face.pitch or 0) > MAX_PITCH,
        "small": pose.scale < MIN_SCALE,
        "blurred": face.sharpness < MIN_SHARPNESS,
        "covered": max(face.occlusion) > MAX_OCCLUSION,
        "dark": exposure.brightness < MIN_BRIGHTNESS,
        "bright": exposure.saturated_fraction > MAX_SATURATED_FRACTION,
        "cut_off": min(top_left.real, top_left.imag, width - bottom_right.real, height - bottom_right.imag) < 0,
        "doubtful": face.confidence < HIGH_CONFIDENCE,
        "eyes_closed": face.eye_openness is not None and face.eye_openness < MIN_EYE_OPENNESS,
    }
    return [issue for issue, is_present in checks.items() if is_present]
