"""Accuracy of the default model on annotated data sets, with default options.

Each bound is one or two faces below the metric in the model card, which allows only for rounding differences between
CPUs.
"""

import pytest

from facespace.app.evaluation.pose_accuracy import evaluate_drift, evaluate_eyes
from facespace.app.evaluation.recall import (
    compute_false_positive_rate,
    compute_recall,
    compute_recall_by_group,
    compute_yaw_error,
    drop_small_matches,
    match_dataset_boxes,
)
from facespace.app.evaluation.wider_face import (
    MAX_RECALL_OPTIONS,
    compute_average_precisions,
    compute_detection_metrics,
)
from testbed.http_detector import make_http_detector

pytestmark = pytest.mark.slow


@pytest.fixture
def detector(client):
    return make_http_detector(client)


@pytest.fixture
def dev_directory(datasets):
    return datasets / "dev"


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(
    ("dataset_name", "min_recall", "min_precise_fraction"),
    [("bioid", 0.988, 0.988), ("web", 0.986, 0.956), ("helen", 0.988, 0.97)],
)
def test_eye_landmarks_match_dataset_boxes(
    detector, dev_directory, dataset_name, min_recall, min_precise_fraction, rotated
):
    metrics = evaluate_eyes(detector, dev_directory / dataset_name, rotated=rotated)
    assert metrics.recall.value >= min_recall
    assert metrics.precise_rate.value >= min_precise_fraction


def test_pose_drift_under_rotation_and_scaling(detector, dev_directory):
    metrics = evaluate_drift(detector, dev_directory / "bioid")
    assert metrics.roll_deg.value <= 0.1
    assert metrics.scale_percent.value <= 0.28


def test_recall_is_similar_across_demographic_groups(detector, dev_directory):
    matches = match_dataset_boxes(detector, dev_directory / "groups")
    recalls = [recall.value for recall in compute_recall_by_group(matches, lambda label: label.group).values()]
    assert sum(recalls) / len(recalls) >= 0.99
    assert max(recalls) - min(recalls) <= 0.02


def test_recall_on_unconstrained_faces(detector, dev_directory):
    matches = drop_small_matches(match_dataset_boxes(detector, dev_directory / "wild"), 32)
    assert compute_recall(matches).value >= 0.84


def test_recall_on_masked_faces(detector, dev_directory):
    matches = drop_small_matches(match_dataset_boxes(detector, dev_directory / "masks"), 32)
    assert compute_recall_by_group(matches, lambda label: label.occluded_region)["mouth"].value >= 0.94


def test_average_precision_on_wider_face(client, dev_directory):
    detector = make_http_detector(client, **MAX_RECALL_OPTIONS)
    average_precisions = compute_average_precisions(detector, dev_directory / "scenes")
    assert average_precisions.easy >= 0.84
    assert average_precisions.medium >= 0.83
    assert average_precisions.hard >= 0.75


def test_detection_metrics_on_wider_face_with_default_options(detector, dev_directory):
    metrics = compute_detection_metrics(detector, dev_directory / "scenes")
    assert metrics.recall.value >= 0.79
    assert metrics.false_positives_per_image.value <= 0.25
    assert metrics.first_face_error_rate.value <= 0.015
    assert metrics.median_iou.value >= 0.75


def test_recall_and_yaw_error_up_to_full_profile(detector, dev_directory):
    matches = match_dataset_boxes(detector, dev_directory / "yaw")
    assert compute_recall(matches).value >= 0.98
    assert compute_yaw_error(matches).value <= 7


def test_false_positive_rate_on_images_without_faces(detector, dev_directory):
    assert compute_false_positive_rate(detector, dev_directory / "empty").value <= 0.02
