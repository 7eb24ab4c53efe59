"""All detection metrics of a labelled dataset, from one pass over its images. The labels determine which apply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from facespace.app.evaluation.detections import DetectionRecord, Detector, Transform, run_detector
from facespace.app.evaluation.landmark_accuracy import LandmarkMatch, LandmarkMetrics, match_landmarks
from facespace.app.evaluation.pose_accuracy import Drift, DriftMetrics, EyeMatch, EyeMetrics, match_eyes, measure_drift
from facespace.app.evaluation.recall import (
    Match,
    compute_recall,
    compute_recall_by_group,
    compute_yaw_error,
    match_boxes,
)
from facespace.app.evaluation.statistics import Statistic
from facespace.models.training.labels import Label


@dataclass(frozen=True)
class ImageResult:
    """The comparison of one image's detections with its labels."""

    faces: list[DetectionRecord]
    undersized_label_count: int
    eye_matches: list[EyeMatch]
    box_matches: list[Match]
    rotated_eye_matches: list[EyeMatch]
    drift: Drift | None
    landmark_matches: list[LandmarkMatch]
    rotated_landmark_matches: list[LandmarkMatch]

    @property
    def matches(self) -> list[Match]:
        """The result of each label that is large enough, whether it has eyes or not."""
        return [Match(match.label, match.face) for match in self.eye_matches] + self.box_matches


@dataclass(frozen=True)
class DatasetMetrics:
    """A summary of `ImageResult` values. A metric that no label supports has no samples."""

    undersized_label_count: int
    eyes: EyeMetrics
    rotated_eyes: EyeMetrics
    box_recall: Statistic
    portrait_recall: Statistic  # Labels with neither eyes nor a box.
    recall_by_group: dict[str, Statistic]
    yaw_error_deg: Statistic
    drift: DriftMetrics
    landmarks: LandmarkMetrics
    rotated_landmarks: LandmarkMetrics

    @classmethod
    def from_results(cls, results: Sequence[ImageResult]) -> Self:
        matches = [match for result in results for match in result.matches]
        box_matches = [match for result in results for match in result.box_matches]
        return cls(
            undersized_label_count=sum(result.undersized_label_count for result in results),
            eyes=EyeMetrics.from_matches([match for result in results for match in result.eye_matches]),
            rotated_eyes=EyeMetrics.from_matches([match for result in results for match in result.rotated_eye_matches]),
            box_recall=compute_recall(match for match in box_matches if match.label.box),
            portrait_recall=compute_recall(match for match in box_matches if not match.label.box),
            recall_by_group=compute_recall_by_group(matches, lambda label: label.group),
            yaw_error_deg=compute_yaw_error(matches),
            drift=DriftMetrics.from_drifts([result.drift for result in results if result.drift]),
            landmarks=LandmarkMetrics.from_matches([match for result in results for match in result.landmark_matches]),
            rotated_landmarks=LandmarkMetrics.from_matches(
                [match for result in results for match in result.rotated_landmark_matches]
            ),
        )


def evaluate_image(
    detector: Detector,
    content: bytes,
    labels: list[Label],
    *,
    get_min_face: Callable[[int, int], float],
    rotation: Transform | None,
    drift_transform: Transform | None,
) -> ImageResult:
    """Run `detector` on the encoded image `content`, ignoring `labels` under `get_min_face(width, height)` px.

    With `rotation`, the labels are also matched on a rotated copy. With `drift_transform`, the drift is measured if
    there is exactly one label.
    """
    detections = run_detector(detector, content, labels).drop_small_labels(get_min_face)
    eye_matches = list(match_eyes(detections))
    rotated_eye_matches: list[EyeMatch] = []
    rotated_landmark_matches: list[LandmarkMatch] = []
    if rotation and eye_matches:
        rotated_detections = run_detector(detector, content, labels, rotation).drop_small_labels(get_min_face)
        rotated_eye_matches += match_eyes(rotated_detections)
        rotated_landmark_matches += match_landmarks(rotated_detections)
    return ImageResult(
        faces=detections.faces,
        undersized_label_count=len(labels) - len(detections.labels),
        eye_matches=eye_matches,
        box_matches=match_boxes(detections),
        rotated_eye_matches=rotated_eye_matches,
        drift=measure_drift(detector, content, drift_transform) if drift_transform and len(labels) == 1 else None,
        landmark_matches=list(match_landmarks(detections)),
        rotated_landmark_matches=rotated_landmark_matches,
    )
