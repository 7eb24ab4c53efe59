"""The accuracy of the mouth corners, the dense landmarks and the `eyes_closed` flaw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from facespace.app.evaluation.detections import DetectionRecord, Detections, parse_point
from facespace.app.evaluation.statistics import Statistic
from facespace.core.face import MOUTH_CORNER_NAMES
from facespace.core.landmarks.layout import OUTER_EYE_CORNERS, compute_openness
from facespace.models.training.labels import Label

# Limits on the labelled openness. Eyes between them count as neither closed nor open.
_MAX_CLOSED_OPENNESS = 0.12
_MIN_OPEN_OPENNESS = 0.25
_OUTER_CORNERS_PER_EYE_DISTANCE = 1.45  # the distance between the outer eye corners, over that between the pupils


@dataclass(frozen=True)
class LandmarkMatch:
    """The comparison of a label with its detection. An error is None if the label or the detection lacks the points.

    Errors are mean distances in percent of the distance between the outer eye corners, which is WFLW's NME.
    """

    label: Label
    face: DetectionRecord | None
    dense_error: float | None = None
    corner_error: float | None = None


@dataclass(frozen=True)
class LandmarkMetrics:
    recall: Statistic  # Labels with 98 points that have a detection.
    dense_error: Statistic
    corner_error: Statistic
    closed_eyes_flagged: Statistic
    open_eyes_flagged: Statistic

    @classmethod
    def from_matches(cls, matches: Sequence[LandmarkMatch]) -> Self:
        dense_matches = [match for match in matches if match.label.dense_landmarks]
        eye_results = [
            (compute_openness(np.array([match.label.dense_landmarks]))[0, 0], match.face["quality"]["flaws"])
            for match in dense_matches
            if match.face and match.dense_error is not None
        ]
        return cls(
            Statistic.from_mean(match.face is not None for match in dense_matches),
            Statistic.from_mean(match.dense_error for match in matches if match.dense_error is not None),
            Statistic.from_mean(match.corner_error for match in matches if match.corner_error is not None),
            Statistic.from_mean("eyes_closed" in flaws for value, flaws in eye_results if value < _MAX_CLOSED_OPENNESS),
            Statistic.from_mean("eyes_closed" in flaws for value, flaws in eye_results if value > _MIN_OPEN_OPENNESS),
        )


def match_landmarks(detections: Detections) -> Iterator[LandmarkMatch]:
    """Yield a `LandmarkMatch` for each label in `detections` that has eyes and mouth corners.

    Its detection is the one nearest to the labelled points' centroid, if that is no farther than the farthest point
    and than the detection's scale. Otherwise a small neighbour of an undetected face would count as that face.
    """
    for label in detections.labels:
        if not (label.landmarks and label.mouth_corners):
            continue
        labelled_points = label.dense_landmarks or (*label.landmarks[:2], *label.mouth_corners)
        points = np.array([detections.transform_point(point) for point in labelled_points])
        centroid = points.mean()
        face = min(detections.faces, key=lambda face: abs(parse_point(face) - centroid), default=None)
        if not face or abs(parse_point(face) - centroid) > min(abs(points - centroid).max(), face["scale"]):
            yield LandmarkMatch(label, None)
            continue
        if label.dense_landmarks:
            eye_distance = abs(np.diff(points[OUTER_EYE_CORNERS]).item())
        else:
            eye_distance = _OUTER_CORNERS_PER_EYE_DISTANCE * abs(points[1] - points[0])
        dense_error = None
        corner_error = None
        if eye_distance and label.dense_landmarks and "dense_landmarks" in face:
            dense_error = 100 * abs(np.array(face["dense_landmarks"]) @ [1, 1j] - points).mean() / eye_distance
        if eye_distance and face["landmarks"].get(MOUTH_CORNER_NAMES[0]):
            corners = np.array([parse_point(face["landmarks"][name]) for name in MOUTH_CORNER_NAMES])
            expected_corners = [detections.transform_point(point) for point in label.mouth_corners]
            corner_error = 100 * abs(corners - expected_corners).mean() / eye_distance
        yield LandmarkMatch(label, face, dense_error, corner_error)
