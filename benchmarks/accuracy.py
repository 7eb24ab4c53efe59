"""Measures the accuracy of any service that implements `POST /v1/locate`: python -m benchmarks.accuracy DATA URL"""

import itertools
from pathlib import Path

import click
import httpx2
import numpy as np

from benchmarks.tables import print_metrics
from facespace.app.evaluation.detections import (
    DetectionRecord,
    Detector,
    compute_label_scale,
    detect_in_dataset,
    read_labels_by_image,
)
from facespace.app.evaluation.pose_accuracy import evaluate_drift, evaluate_eyes
from facespace.app.evaluation.recall import (
    compute_false_positive_rate,
    compute_recall,
    compute_recall_by_group,
    compute_yaw_error,
    drop_small_matches,
    is_centre_in_box,
    match_dataset_boxes,
)
from facespace.app.evaluation.wider_face import (
    MAX_RECALL_OPTIONS,
    compute_average_precisions,
    compute_detection_metrics,
)
from facespace.models.training.labels import Label
from testbed.http_detector import make_http_detector

_CONFIDENCE_BIN_EDGES = (0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 1.001)
_WIDTH_BINS = {96: "96 px and up", 48: "48-95 px", 32: "32-47 px", 24: "24-31 px"}  # The keys are minimum widths.
_MIN_BOX_WIDTH_PX = 32


def _get_width_bin(label: Label) -> str | None:
    return next((name for min_width, name in _WIDTH_BINS.items() if compute_label_scale(label) >= min_width), None)


def _collect_false_positive_confidences(detector: Detector, directory: Path) -> list[float]:
    """Return the confidences of all detections in `directory`, whose images have no faces, in descending order."""
    faces = (face for path in read_labels_by_image(directory) for face in detector(path.read_bytes()))
    return sorted((face["confidence"] for face in faces), reverse=True)


def _report_accuracy(detector: Detector, data_directory: Path) -> None:
    for dataset, rotated in itertools.product(("bioid", "web", "helen"), (False, True)):
        title = f"{dataset} rotated" if rotated else dataset
        print_metrics(title, vars(evaluate_eyes(detector, data_directory / dataset, rotated=rotated)))
    print_metrics("pose drift", vars(evaluate_drift(detector, data_directory / "bioid")))

    wild_matches = match_dataset_boxes(detector, data_directory / "wild")
    print_metrics("wild", {"recall": compute_recall(drop_small_matches(wild_matches, _MIN_BOX_WIDTH_PX))})
    print_metrics("by box width", compute_recall_by_group(wild_matches, _get_width_bin))

    mask_matches = drop_small_matches(match_dataset_boxes(detector, data_directory / "masks"), _MIN_BOX_WIDTH_PX)
    print_metrics("masks", compute_recall_by_group(mask_matches, lambda label: label.occluded_region))
    print_metrics("scenes", vars(compute_detection_metrics(detector, data_directory / "scenes")))

    group_matches = match_dataset_boxes(detector, data_directory / "groups")
    print_metrics("groups", {"recall": compute_recall(group_matches)})
    print_metrics("by group", compute_recall_by_group(group_matches, lambda label: label.group))

    yaw_matches = match_dataset_boxes(detector, data_directory / "yaw")
    print_metrics("by yaw", compute_recall_by_group(yaw_matches, lambda label: f"{abs(label.yaw):02.0f}°"))
    print_metrics("yaw", {"mean error": compute_yaw_error(yaw_matches)})

    false_positive_rate = compute_false_positive_rate(detector, data_directory / "empty")
    print_metrics("empty", {"false positives per image": false_positive_rate})


def _report_calibration(detector: Detector, data_directory: Path) -> None:
    """Print the precision in each confidence bin, on the fully annotated datasets `wild` and `empty`."""
    false_positive_confidences = _collect_false_positive_confidences(detector, data_directory / "empty")
    samples = [(confidence, False) for confidence in false_positive_confidences]
    for detections in detect_in_dataset(detector, data_directory / "wild"):
        samples += [
            (
                face["confidence"],
                any(is_centre_in_box(face, label, detections.original_size) for label in detections.labels),
            )
            for face in detections.faces
        ]
    confidences, is_true_positive = np.array(samples).T
    for lower_edge, upper_edge in itertools.pairwise(_CONFIDENCE_BIN_EDGES):
        in_bin = (lower_edge <= confidences) & (confidences < upper_edge)
        if in_bin.any():
            metrics = {
                "faces": in_bin.sum(),
                "mean confidence": confidences[in_bin].mean(),
                "precision": is_true_positive[in_bin].mean(),
            }
            print_metrics(f"{lower_edge:.2f}-{upper_edge:.2f}", metrics)


def _limit_false_positives(detector: Detector, background_directory: Path) -> Detector:
    """Return `detector` with the confidence threshold that allows 1 false positive per 50 background images."""
    allowed_count = len(read_labels_by_image(background_directory)) // 50
    excess_confidences = _collect_false_positive_confidences(detector, background_directory)[allowed_count:]
    if not excess_confidences:
        return detector

    def detect_above_threshold(content: bytes) -> list[DetectionRecord]:
        return [face for face in detector(content) if face["confidence"] > excess_confidences[0]]

    return detect_above_threshold


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("url")
@click.option(
    "--peer", "is_peer", is_flag=True, help="Threshold the confidence at 2 false positives per 100 face-free images."
)
def main(data_directory: Path, url: str, is_peer: bool) -> None:
    with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
        detector = make_http_detector(client)
        max_recall_detector = make_http_detector(client, **MAX_RECALL_OPTIONS)
        print_metrics("WIDER FACE", vars(compute_average_precisions(max_recall_detector, data_directory / "scenes")))
        if is_peer:
            _report_accuracy(_limit_false_positives(detector, data_directory / "empty"), data_directory)
        else:
            _report_accuracy(detector, data_directory)
            _report_calibration(make_http_detector(client, min_confidence=_CONFIDENCE_BIN_EDGES[0]), data_directory)


if __name__ == "__main__":
    main()
