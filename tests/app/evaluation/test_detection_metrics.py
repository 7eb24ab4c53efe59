"""The detection metrics, on stub detectors whose results can be scored mentally."""

import math
from dataclasses import astuple

import pytest
from PIL import Image

from facespace.app.evaluation.detections import Transform
from facespace.app.evaluation.pose_accuracy import measure_drift
from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.wider_face import DetectionMetrics, compute_average_precisions, compute_detection_metrics
from tests.helpers import encode_image

BLANK_PNG = encode_image(Image.new("L", (80, 80), "gray"))


def make_face(left, confidence):
    """Return a detection with a box of 40x30 px at (`left`, 0)."""
    box = {"x": left, "y": 0, "width": 40, "height": 30}
    return {"x": left + 20, "y": 15, "confidence": confidence, "box": box}


@pytest.fixture
def annotated_directory(tmp_path):
    """One image with an easy, a medium and a hard box of 40x30 px, and a hard box of 10x30 px."""
    rows = ["0,0,40,30,easy", "100,0,140,30,medium", "200,0,240,30,hard", "300,0,310,30,hard"]
    lines = ["file,box_x1,box_y1,box_x2,box_y2,level", *(f"a.png,{row}" for row in rows)]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    (tmp_path / "a.png").write_bytes(BLANK_PNG)
    return tmp_path


def test_average_precision_ignores_harder_boxes_and_penalises_duplicates(annotated_directory):
    faces = [make_face(0, 0.7), make_face(500, 0.8), make_face(200, 0.9), make_face(2, 0.6), make_face(100, 0.5)]
    # By confidence: hard, false positive, easy, duplicate, medium.
    expected = (1 / 2, (1 / 2 + 2 / 4) / 2, (1 + 2 / 3 + 3 / 5) / 4)
    assert astuple(compute_average_precisions(lambda content: faces, annotated_directory)) == pytest.approx(expected)


def test_detection_metrics_exclude_narrow_boxes_from_recall(annotated_directory):
    faces = [make_face(500, 0.9), make_face(10, 0.8)]
    assert compute_detection_metrics(lambda content: faces, annotated_directory) == DetectionMetrics(
        recall=Statistic(1 / 3, 3),
        false_positives_per_image=Statistic(1, 1),
        first_face_error_rate=Statistic(1, 1),
        median_iou=Statistic(30 / 50, 1),
    )


def test_drift_excludes_applied_transform():
    faces = iter([{"angle": 170, "scale": 100, "confidence": 1}, {"angle": -157, "scale": 55, "confidence": 1}])
    drift = measure_drift(lambda content: [next(faces)], BLANK_PNG, Transform(30, 0.5))
    assert (drift.roll_deg, drift.scale_percent) == pytest.approx((3, 10))


@pytest.mark.parametrize("summarise", [Statistic.from_mean, Statistic.from_median])
def test_statistic_without_samples_is_nan(summarise):
    assert math.isnan(summarise([]).value)
    assert summarise([]).sample_count == 0
