"""The default model's landmark networks, on a sample image and on annotated data sets."""

import numpy as np
import pytest

from facespace.app.evaluation.detections import detect_in_dataset, generate_rotations
from facespace.app.evaluation.landmark_accuracy import LandmarkMetrics, match_landmarks
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage, parse_point, request_faces


@pytest.mark.parametrize("angle", [0, 75, -160])
def test_pupils_nose_and_mouth_match_the_sample_at_any_roll(client, astronaut, angle):
    head = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head().rotate(angle)
    (face,) = request_faces(client, head.image, dense_landmarks=True)
    points = np.array(face["dense_landmarks"]) @ [1, 1j]
    corners = np.array([parse_point(face["landmarks"][name]) for name in ("mouth_right", "mouth_left")])
    assert abs(points[[96, 97, 54]] - head.landmarks[:3]).max() < 0.04 * head.scale
    assert abs(corners.mean() - head.landmarks[3]) < 0.05 * head.scale
    assert abs(corners - points[[76, 82]]).max() < 0.03 * head.scale
    assert face["quality"]["eye_openness"] > 0.22
    assert face["quality"]["mouth_openness"] > 0.1  # she smiles with parted lips


@pytest.mark.slow
def test_errors_on_wflw_are_independent_of_roll(client, datasets):
    def detect_faces(content):
        return request_faces(client, content, dense_landmarks=True)

    def evaluate_dataset(transforms):
        images = detect_in_dataset(detect_faces, datasets / "dev/wflw", transforms)
        return LandmarkMetrics.from_matches([match for image in images for match in match_landmarks(image)])

    upright = evaluate_dataset(None)
    assert upright.recall.value >= 0.97
    assert upright.dense_error.value <= 5.45
    assert upright.corner_error.value <= 5.9
    assert upright.closed_eyes_flagged.value >= 0.65
    assert upright.open_eyes_flagged.value <= 0.025
    assert evaluate_dataset(generate_rotations()).dense_error.value <= 1.05 * upright.dense_error.value
