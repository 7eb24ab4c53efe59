"""Recall and yaw error on labelled faces, and false positives on images without faces."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from facespace.app.evaluation.detections import (
    DetectionRecord,
    Detections,
    Detector,
    compute_label_scale,
    detect_in_dataset,
    parse_point,
    read_labels_by_image,
)
from facespace.app.evaluation.statistics import Statistic
from facespace.models.training.labels import Label


class Match(NamedTuple):
    """A label and its detection, which is None for a false negative."""

    label: Label
    face: DetectionRecord | None


def is_centre_in_box(face: DetectionRecord, label: Label, size: complex) -> bool:
    """Return whether the centre of `face` is in `label.box`, which defaults to the central half of an image `size`."""
    top_left, bottom_right = label.box or (size / 4, 3 * size / 4)
    centre = parse_point(face)
    return top_left.real < centre.real < bottom_right.real and top_left.imag < centre.imag < bottom_right.imag


def match_box(label: Label, faces: Iterable[DetectionRecord], size: complex) -> Match:
    """Pair `label` with the first of `faces` that satisfies `is_centre_in_box` in an image of `size`."""
    return Match(label, next((face for face in faces if is_centre_in_box(face, label, size)), None))


def match_boxes(detections: Detections) -> list[Match]:
    """Return the `match_box` result of each label in `detections` that has no landmarks."""
    box_labels = (label for label in detections.labels if not label.landmarks)
    return [match_box(label, detections.faces, detections.original_size) for label in box_labels]


def match_dataset_boxes(detector: Detector, directory: Path) -> list[Match]:
    """Return the `match_boxes` results of all images in `directory`."""
    return [match for detections in detect_in_dataset(detector, directory) for match in match_boxes(detections)]


def drop_small_matches(matches: Iterable[Match], min_scale_px: float) -> list[Match]:
    """Return those of `matches` whose label measures at least `min_scale_px`."""
    return [match for match in matches if compute_label_scale(match.label) >= min_scale_px]


def compute_recall(matches: Iterable[Match]) -> Statistic:
    """Return the fraction of `matches` that have a detection."""
    return Statistic.from_mean(match.face is not None for match in matches)


def compute_recall_by_group(matches: Iterable[Match], get_group: Callable[[Label], str | None]) -> dict[str, Statistic]:
    """Return the recall for each non-empty value of `get_group(label)`, in sorted order."""
    matches_by_group = defaultdict(list)
    for match in matches:
        if group := get_group(match.label):
            matches_by_group[group].append(match)
    return {group: compute_recall(matches_by_group[group]) for group in sorted(matches_by_group)}


def compute_yaw_error(matches: Iterable[Match]) -> Statistic:
    """Return the mean absolute yaw error in degrees, over the `matches` in which label and face both have a yaw."""
    return Statistic.from_mean(
        abs(face["yaw"] - label.yaw) for label, face in matches if face and "yaw" in face and label.yaw is not None
    )


def compute_false_positive_rate(detector: Detector, directory: Path) -> Statistic:
    """Return the mean number of detections per image in `directory`, whose images have no faces."""
    return Statistic.from_mean(len(detector(path.read_bytes())) for path in read_labels_by_image(directory))
