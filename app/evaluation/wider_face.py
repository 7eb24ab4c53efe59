"""Detection metrics on fully annotated images, in which each face has a box and a WIDER FACE difficulty `level`."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facespace.app.evaluation.detections import DetectionRecord, Detector
from facespace.app.evaluation.statistics import Statistic
from facespace.core.arrays import BoolArray, Float64Array, IndexArray

MAX_RECALL_OPTIONS = {"min_face": 12, "min_confidence": 0.02}  # The search options for average precision.
_DIFFICULTY_LEVELS = ("easy", "medium", "hard")
_MIN_IOU = 0.5
_MIN_RECALL_WIDTH_PX = 20


@dataclass(frozen=True)
class AnnotatedImage:
    """An image and the boxes of all its n faces."""

    path: Path
    boxes: Float64Array  # (n, 4): x1, y1, x2, y2 in pixels
    levels: IndexArray  # (n): 0 is easy, 1 medium, 2 hard, and 3 has no level

    @property
    def is_large(self) -> BoolArray:
        """Whether each box is at least 20 px wide, and so counts towards recall."""
        return self.boxes[:, 2] - self.boxes[:, 0] >= _MIN_RECALL_WIDTH_PX


@dataclass(frozen=True)
class AveragePrecisions:
    """The average precision at each difficulty level, which includes the easier levels."""

    easy: float
    medium: float
    hard: float


@dataclass(frozen=True)
class DetectionMetrics:
    """Metrics at a detector's own threshold. A detection is a true positive if its centre is inside a box."""

    recall: Statistic
    false_positives_per_image: Statistic
    first_face_error_rate: Statistic  # Of the images with a true positive, those whose first face is not one.
    median_iou: Statistic


def read_annotated_images(directory: Path) -> Iterator[AnnotatedImage]:
    """Yield the images in the labels.csv of `directory`. Unlike `read_labels`, this accepts boxes of zero width."""
    rows_by_file = defaultdict(list)
    with (directory / "labels.csv").open(encoding="utf-8") as labels_file:
        for row in csv.DictReader(labels_file):
            rows_by_file[row["file"]].append(row)
    for file_name, rows in rows_by_file.items():
        boxes = np.array([[float(row[f"box_{axis}{corner}"]) for corner in "12" for axis in "xy"] for row in rows])
        levels = np.array([(*_DIFFICULTY_LEVELS, "").index(row["level"]) for row in rows])
        yield AnnotatedImage(directory / file_name, boxes, levels)


def compute_average_precisions(detector: Detector, directory: Path) -> AveragePrecisions:
    """Return the average precisions of `detector` on the images in `directory`, at IoU >= 0.5.

    A detection that matches a box of a harder level is ignored. A second detection of a box is a false positive.
    """
    detections = []
    box_counts = np.zeros(len(_DIFFICULTY_LEVELS) + 1)
    for image in read_annotated_images(directory):
        box_counts += np.bincount(image.levels, minlength=len(box_counts))
        faces = sorted(detector(image.path.read_bytes()), key=lambda face: face["confidence"], reverse=True)
        matched_indices: set[int | None] = set()
        for face, ious in zip(faces, _compute_ious(faces, image.boxes), strict=True):
            box_index = int(ious.argmax()) if ious.max() >= _MIN_IOU else None
            level = 0 if box_index is None else image.levels[box_index]
            detections.append((face["confidence"], level, box_index not in {None, *matched_indices}))
            matched_indices.add(box_index)
    _, levels, is_true_positive = np.array(sorted(detections, key=lambda detection: -detection[0])).T
    average_precisions = []
    for max_level in range(len(_DIFFICULTY_LEVELS)):
        hits = is_true_positive[levels <= max_level]
        precisions = hits.cumsum() / (1 + np.arange(len(hits)))
        interpolated_precisions = np.maximum.accumulate(precisions[::-1])[hits[::-1] > 0]
        average_precisions.append(float(interpolated_precisions.sum() / box_counts[: max_level + 1].sum()))
    return AveragePrecisions(*average_precisions)


def compute_detection_metrics(detector: Detector, directory: Path) -> DetectionMetrics:
    """Return the metrics of `detector` on the images in `directory`."""
    is_box_detected: list[bool] = []
    false_positive_counts = []
    is_first_false_positive = []
    ious: list[float] = []
    for image in read_annotated_images(directory):
        faces = detector(image.path.read_bytes())
        centres = np.reshape([[face["x"], face["y"]] for face in faces], (-1, 1, 2))
        is_inside = np.all((image.boxes[:, :2] < centres) & (centres < image.boxes[:, 2:]), axis=2)
        is_true_positive = is_inside.any(axis=1)
        is_box_detected.extend(is_inside.any(axis=0)[image.is_large])
        false_positive_counts.append(int(np.sum(~is_true_positive)))
        if is_true_positive.any():
            is_first_false_positive.append(not is_true_positive[0])
        ious.extend(_compute_ious(faces, image.boxes).max(axis=1)[is_true_positive])
    return DetectionMetrics(
        recall=Statistic.from_mean(is_box_detected),
        false_positives_per_image=Statistic.from_mean(false_positive_counts),
        first_face_error_rate=Statistic.from_mean(is_first_false_positive),
        median_iou=Statistic.from_median(ious),
    )


def _compute_ious(faces: list[DetectionRecord], boxes: Float64Array) -> Float64Array:
    """Return the intersection over union of each detected face with each box, with shape (n_faces, n_boxes)."""
    face_boxes = np.reshape([[face["box"][key] for key in ("x", "y", "width", "height")] for face in faces], (-1, 1, 4))
    origins = face_boxes[..., :2]
    sizes = face_boxes[..., 2:]
    overlap_sizes = np.minimum(origins + sizes, boxes[:, 2:]) - np.maximum(origins, boxes[:, :2])
    intersections = np.prod(overlap_sizes.clip(0), axis=2)
    unions = sizes.prod(axis=2) + np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) - intersections
    return np.asarray(intersections / unions)
