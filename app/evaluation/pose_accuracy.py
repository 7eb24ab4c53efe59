"""The accuracy of detected poses: against labelled eyes, and between an image and a transformed copy of it."""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from facespace.app.evaluation.detections import (
    SCALE_PER_EYE_DISTANCE,
    DetectionRecord,
    Detections,
    Detector,
    Transform,
    detect_in_dataset,
    generate_rotations,
    generate_rotations_with_zoom,
    parse_point,
    read_labels_by_image,
    run_detector,
)
from facespace.app.evaluation.statistics import Statistic
from facespace.core.geometry.pose import LANDMARKS
from facespace.models.training.labels import Label

# Upper bounds on the eye error, as fractions of the interocular distance.
MAX_DETECTED_EYE_ERROR = 0.25
MAX_PRECISE_EYE_ERROR = 0.1


@dataclass(frozen=True)
class EyeMatch:
    """The comparison of a label's eyes with those of the nearest detection."""

    label: Label
    eye_error: float  # The larger of the two eye position errors, divided by the interocular distance.
    face: DetectionRecord | None  # None unless `eye_error` is below `MAX_DETECTED_EYE_ERROR`.
    roll_error_deg: float | None  # The absolute difference between the detected and labelled roll.


@dataclass(frozen=True)
class EyeMetrics:
    """A summary of `EyeMatch` results."""

    recall: Statistic  # Labels with an eye error below `MAX_DETECTED_EYE_ERROR`.
    precise_rate: Statistic  # Labels with an eye error below `MAX_PRECISE_EYE_ERROR`.
    roll_error_deg: Statistic  # The median over the detected faces.

    @classmethod
    def from_matches(cls, matches: Sequence[EyeMatch]) -> Self:
        return cls(
            Statistic.from_mean(match.face is not None for match in matches),
            Statistic.from_mean(match.eye_error < MAX_PRECISE_EYE_ERROR for match in matches),
            Statistic.from_median(match.roll_error_deg for match in matches if match.roll_error_deg is not None),
        )


@dataclass(frozen=True)
class Drift:
    """The absolute change in a face's pose that the transform applied to its image does not account for."""

    roll_deg: float
    scale_percent: float


@dataclass(frozen=True)
class DriftMetrics:
    """The medians of `Drift` results."""

    roll_deg: Statistic
    scale_percent: Statistic

    @classmethod
    def from_drifts(cls, drifts: Sequence[Drift]) -> Self:
        return cls(
            Statistic.from_median(drift.roll_deg for drift in drifts),
            Statistic.from_median(drift.scale_percent for drift in drifts),
        )


def match_eyes(detections: Detections) -> Iterator[EyeMatch]:
    """Yield an `EyeMatch` for each label in `detections` that has landmarks."""
    for label in detections.labels:
        if not label.landmarks:
            continue
        eyes = [detections.transform_point(point) for point in label.landmarks[:2]]
        right_eye, left_eye = eyes
        distances = [
            max(abs(parse_point(face["landmarks"][name]) - eye) for name, eye in zip(LANDMARKS, eyes, strict=False))
            for face in detections.faces
        ]
        eye_error = min(distances, default=math.inf) / abs(left_eye - right_eye)
        if eye_error < MAX_DETECTED_EYE_ERROR:
            face = detections.faces[distances.index(min(distances))]
            roll_error_rad = cmath.phase((left_eye - right_eye) * cmath.rect(1, math.radians(face["angle"])))
            yield EyeMatch(label, eye_error, face, abs(math.degrees(roll_error_rad)))
        else:
            yield EyeMatch(label, eye_error, None, None)


def evaluate_eyes(detector: Detector, directory: Path, *, rotated: bool) -> EyeMetrics:
    """Evaluate `detector` on the images in `directory`, or with `rotated` on randomly rotated copies.

    Only faces whose interocular distance is at least 12 px and 1/20 of the shorter image side count.
    """

    def compute_min_scale(width: int, height: int) -> float:
        return SCALE_PER_EYE_DISTANCE * max(12, min(width, height) / 20)

    matches: list[EyeMatch] = []
    for detections in detect_in_dataset(detector, directory, generate_rotations() if rotated else None):
        matches += match_eyes(detections.drop_small_labels(compute_min_scale))
    return EyeMetrics.from_matches(matches)


def measure_drift(detector: Detector, content: bytes, transform: Transform) -> Drift | None:
    """Return the drift of the most confident face in the encoded image `content` under `transform`.

    The result is None if the image or its transformed copy has no detection.
    """
    original_faces = run_detector(detector, content, [], Transform()).faces
    transformed_faces = run_detector(detector, content, [], transform).faces
    if not (original_faces and transformed_faces):
        return None
    original = max(original_faces, key=lambda face: face["confidence"])
    transformed = max(transformed_faces, key=lambda face: face["confidence"])
    roll_error = math.remainder(transformed["angle"] - original["angle"] - transform.degrees, 360)
    return Drift(abs(roll_error), 100 * abs(transformed["scale"] / (transform.zoom * original["scale"]) - 1))


def evaluate_drift(detector: Detector, directory: Path) -> DriftMetrics:
    """Return the drift of `detector` under a random rotation and zoom of each image in `directory`."""
    samples = zip(read_labels_by_image(directory), generate_rotations_with_zoom(), strict=False)
    drifts = (measure_drift(detector, path.read_bytes(), transform) for path, transform in samples)
    return DriftMetrics.from_drifts([drift for drift in drifts if drift])
