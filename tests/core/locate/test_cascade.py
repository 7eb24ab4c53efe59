"""The gates of the cascade, and the trace from which training fits them."""

import dataclasses

import numpy as np
import pytest

from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.confidence import FEATURES, GATES
from facespace.core.locate.locator import UPRIGHT_PASS, SearchParameters
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage


@pytest.fixture(scope="module")
def pyramid(astronaut):
    return Pyramid.from_images([np.asarray(astronaut.convert("L"))])


def trace_search(locator, pyramid):
    """Return the peaks' margins, the indices of those that become candidates, and the trace."""
    peaks = locator.find_peaks(pyramid, SearchParameters())
    trace = np.zeros((len(peaks[0]), len(GATES), len(FEATURES)))
    indices, _ = locator.trace_candidates(pyramid, peaks, SearchParameters(), UPRIGHT_PASS, trace)
    return peaks[1], indices, trace


def test_trace_has_the_features_with_which_peaks_pass_each_gate(model, pyramid):
    margins, indices, trace = trace_search(model.locator, pyramid)
    calibration = model.locator.calibration
    has_passed = trace.any(axis=2)
    log_odds = np.einsum("pgf,gf->pg", trace, calibration.gate_weights)
    assert (log_odds > calibration.gate_thresholds)[has_passed].all()
    assert (has_passed[:, :-1] >= has_passed[:, 1:]).all()
    assert has_passed[indices].all()
    assert trace[indices, -1, FEATURES.index("bank")] == pytest.approx(margins[indices])


def test_first_two_gates_reject_most_peaks(model, pyramid):
    *_, trace = trace_search(model.locator, pyramid)
    assert trace[:, GATES.index("prefilter")].any(axis=1).mean() < 0.3


@pytest.mark.parametrize("gate", range(len(GATES)))
def test_each_gate_can_reject_a_clear_face(model, pyramid, gate):
    thresholds = np.where(np.arange(len(GATES)) == gate, 100, model.locator.calibration.gate_thresholds)
    calibration = dataclasses.replace(model.locator.calibration, gate_thresholds=thresholds)
    assert dataclasses.replace(model.locator, calibration=calibration).locate(pyramid, SearchParameters()) == []


@pytest.mark.parametrize("angle", [0, 50, 180])
def test_gates_do_not_change_the_pose_of_a_clear_face(model, astronaut, angle):
    head = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head().rotate(angle)
    pyramid = Pyramid.from_images([np.asarray(head.image.convert("L"))])
    calibration = dataclasses.replace(model.locator.calibration, gate_thresholds=np.full(len(GATES), -100.0))
    (face,) = model.locator.locate(pyramid, SearchParameters())
    (ungated_face,) = dataclasses.replace(model.locator, calibration=calibration).locate(pyramid, SearchParameters())
    head.assert_pose(face.pose.centre, face.pose.scale, face.pose.angle)
    assert face.pose.centre == pytest.approx(ungated_face.pose.centre, abs=0.5)


@pytest.mark.parametrize(("log_odds", "expects_skip"), [(20, True), (0, False)])
def test_only_certain_candidates_repeat_their_earlier_scores(model, pyramid, log_odds, expects_skip):
    gate_weights = model.locator.calibration.gate_weights.copy()
    gate_weights[GATES.index("fine") :] = log_odds * np.eye(len(FEATURES))[FEATURES.index("offset")]
    calibration = dataclasses.replace(model.locator.calibration, gate_weights=gate_weights)
    locator = dataclasses.replace(model.locator, calibration=calibration)
    peaks = locator.find_peaks(pyramid, SearchParameters())
    trace = np.zeros((len(peaks[0]), len(GATES), len(FEATURES)))
    (index, *_), state = locator.trace_candidates(pyramid, peaks, SearchParameters(), UPRIGHT_PASS, trace)
    scores = dict(zip(FEATURES, state.features[index], strict=True))
    assert (scores["second fine"] == scores["fine"]) == expects_skip
    assert (scores["final wide"] == scores["wide"]) == expects_skip
    assert scores["final fine"] != scores["fine"]


def test_strong_peak_at_wrong_scale_does_not_suppress_the_face(model, pyramid):
    locator = model.locator
    (face,) = locator.locate(pyramid, SearchParameters())
    pose = face.pose
    poses = np.array([[pose.centre, pose.scale_rotation], [pose.centre + 0.2 * pose.scale, 0.3 * pose.scale_rotation]])
    estimates = locator.estimate_candidates(pyramid, (poses, np.array([2.0, 4.0])), SearchParameters())
    assert estimates.poses[0] == pytest.approx(poses[0], abs=0.1 * pose.scale)
