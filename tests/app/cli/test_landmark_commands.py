"""The landmarks in the output of `facespace locate`, and as labels of `facespace evaluate`."""

import numpy as np
import pytest
from PIL import Image

from facespace.core.limits import DENSE_POINT_COLUMNS
from tests.support.command_line import write_file
from tests.support.landmarks import make_constant_landmarker, make_shape, write_model

pytestmark = pytest.mark.slow


def test_located_points_are_drawn_and_are_accepted_as_labels(run_local, model, ann_face, tmp_path):
    closed_model = write_model(tmp_path / "a.npz", model, make_constant_landmarker(make_shape(eye_openness=0.05)))
    write_file("set/a.png", ann_face)
    options = ("--dense-landmarks", "--format", "csv", "--annotate", "drawn", "--picture-format", "png")
    (row,) = run_local("locate", "set/a.png", "--model", closed_model, *options).rows
    points = np.array([row[column] for column in DENSE_POINT_COLUMNS], float).view(complex)
    assert float(row["mouth_left_x"]) == pytest.approx(points[82].real, abs=1)
    assert row["flaws"] == "eyes_closed"
    with Image.open(row["annotated"]) as image:
        assert image.getpixel((int(points[16].real), int(points[16].imag))) == (0, 229, 255)

    shifted_points = points + 0.1j * abs(points[72] - points[60])
    cells = ",".join(f"{value:.2f}" for value in shifted_points.view(float))
    write_file("set/labels.csv", f"file,{','.join(DENSE_POINT_COLUMNS)}\na.png,{cells}".encode())

    def evaluate_model(path):
        result = run_local("evaluate", "set", "--turned", "--model", path, "--format", "jsonl")
        return {record["measure"]: record["value"] for record in result.records}

    metrics = evaluate_model(closed_model)
    assert (metrics["98 points found"], metrics["closed eyes flagged"]) == (1, 1)
    assert metrics["98 points' error, %"] == pytest.approx(10, abs=0.05)
    assert metrics["mouth corners' error, %"] == pytest.approx(10, abs=1)
    assert metrics["turned 98 points' error, %"] == pytest.approx(10, abs=1.5)
    metrics = evaluate_model(write_model(tmp_path / "b.npz", model, None))
    assert (metrics["98 points found"], "98 points' error, %" in metrics) == (1, False)
