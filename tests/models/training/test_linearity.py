"""Tests of the linearity check, on copies of the default fine estimator with known gains and defects."""

import dataclasses

import numpy as np
import pytest

from facespace.core.geometry.pose import apply_pose_deltas, compute_pose_deltas, compute_poses_from_landmarks
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.estimators import OUTPUT_COUNT
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.training.faces import Faces
from facespace.models.training.linearity import check_linearity
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS

HALF_RANGES = np.array([0.1, 0.1, 0.18, 0.24])


@pytest.fixture(scope="module")
def faces(astronaut, hopper):
    landmarks = np.array([ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS])
    return Faces(
        pyramid=Pyramid.from_images([np.asarray(image.convert("L")) for image in (astronaut, hopper)]),
        image_indices=np.arange(2),
        poses=compute_poses_from_landmarks(landmarks),
        sampling_weights=np.ones(2),
        landmarks=landmarks,
        boxes=np.ones((2, 2), complex),
        attributes=np.zeros((2, 4)),
        label_weights=np.ones((2, OUTPUT_COUNT)),
    )


@pytest.fixture(scope="module")
def estimator(faces):
    """The default fine estimator, with each pose filter scaled so that `estimate` fully corrects a pose delta."""
    fine = read_model(DEFAULT_MODEL_PATH).locator.fine
    filters = fine.filters.copy()
    for index, delta in enumerate(np.diag(0.7 * HALF_RANGES)):
        corrections = []
        for sign in (-1, 1):
            initial_poses = apply_pose_deltas(faces.poses, np.tile(sign * delta, (2, 1)))
            poses = fine.estimate(faces.pyramid, initial_poses, image_indices=faces.image_indices).poses
            corrections.append(compute_pose_deltas(initial_poses, poses)[:, index].mean())
        filters[:, index] *= 2 * delta[index] / (corrections[0] - corrections[1])
    return dataclasses.replace(fine, filters=filters)


def test_calibrated_filters_have_unit_gain(estimator, faces):
    for result in check_linearity(estimator, faces, HALF_RANGES):
        assert result.gain == pytest.approx(1, abs=0.15)
        assert result.is_linear


def test_negated_filter_is_reported_as_not_linear(estimator, faces):
    filters = estimator.filters.copy()
    filters[:, 2] *= -1
    results = check_linearity(dataclasses.replace(estimator, filters=filters), faces, HALF_RANGES)
    assert [str(result).split()[0] for result in results if "NOT LINEAR" in str(result)] == ["scale"]


def test_nonlinearity_increases_outside_training_range(estimator, faces):
    narrow_results = check_linearity(estimator, faces, HALF_RANGES)
    wide_results = check_linearity(estimator, faces, 8 * HALF_RANGES)
    for narrow, wide in zip(narrow_results, wide_results, strict=True):
        assert wide.nonlinearity > 2 * narrow.nonlinearity
        assert not wide.is_linear
