"""The pairing of landmark labels with detections."""

from pathlib import Path

import pytest

from facespace.app.evaluation.detections import Detections, Transform
from facespace.app.evaluation.landmark_accuracy import match_landmarks
from facespace.models.training.labels import Label


@pytest.mark.parametrize(("x", "scale", "is_matched"), [(125, 100, True), (125, 20, False), (160, 100, False)])
def test_neighbouring_face_is_not_paired_with_label(x, scale, is_matched):
    """The labelled points are 100 + 100j, plus or minus 20 + 20j."""
    label = Label(Path("a.png"), (80 + 80j, 120 + 80j), False, None, None, mouth_corners=(80 + 120j, 120 + 120j))
    face = {"x": x, "y": 100, "scale": scale, "landmarks": {}}
    (match,) = match_landmarks(Detections([label], [face], 200 + 200j, 200 + 200j, Transform(0, 1)))
    assert (match.face is not None) == is_matched
