"""Fitting of the cascade's gates and of the confidence, on validation images that the networks were not trained on."""

import cmath
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from tqdm import tqdm

from facespace.core.arrays import BoolArray, ComplexArray, Float32Array, Float64Array, IndexArray
from facespace.core.errors import InvalidTrainingDataError
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.limits import DEFAULT_CONFIDENCE
from facespace.core.locate.confidence import CONTEXT_START, FEATURES, GATES, Calibration
from facespace.core.locate.context import Frame, compute_context_features
from facespace.core.locate.locator import Locator, SearchParameters, SearchPass
from facespace.models.training.dataset import Dataset
from facespace.models.training.negatives import is_false_positive
from facespace.models.training.validation import match_poses

# The computation that one more face is worth. A candidate passes a gate if its probability of ending as a face, times
# this, exceeds the cost of the next step.
_MULTIPLY_ADDS_PER_FACE = 7e8
_ROTATION_INTERVAL = 3  # every nth image is also searched along a random axis, as if it were rotated
_ROTATED_WEIGHT = 0.2  # of such a search
# Added to the fitted weights. Annotators overlook blurred faces, and ordinary photos have larger faces than crowds do,
# but smaller ones than tight crops.
_PRIOR_SHIFT = np.array([{"offset": 0.05, "size": 0.75, "close-up": -0.15}.get(name, 0) for name in FEATURES])
# The first scores depend on where the scan's grid happens to lie, and underrate a covered face. Tight crops would teach
# the confidence that whatever fills an image is a face, and that the image has no other. And a final candidate is its
# own anchor, so `conflict` would increase the penalty on a clear, rolled face.
_GATE_ONLY_FEATURES = ("bank", "prefilter", "coarse", "second coarse", "delta", "close-up", "conflict", "competition")
_IS_CONFIDENCE_FEATURE = ~np.isin(FEATURES, _GATE_ONLY_FEATURES)
# The context features depend on the confidence of the anchors, so the searches and each fit of it are repeated.
_SEARCH_ROUNDS = 2
_CONFIDENCE_ROUNDS = 4
_RIDGE = 1.0


@dataclass(frozen=True)
class _Search:
    """The course of a search with the low thresholds of a deep pass. `Locator.trace_candidates` defines the terms."""

    weight: float
    gate_indices: list[IndexArray]  # of the peaks that pass each gate
    gate_features: list[Float32Array]  # of those peaks
    peak_indices: IndexArray  # (n,) of the final candidates
    poses: ComplexArray  # (n, 2)
    scores: Float64Array  # (n, CONTEXT_START): their other features
    frame: Frame
    is_face: BoolArray  # (n,)
    is_negative: BoolArray  # (n,); other candidates are imprecise, or may be faces without a label

    def compute_features(self, confidence_weights: Float64Array) -> Float64Array:
        """Return the FEATURES of the final candidates, given the `confidence_weights` of their anchors."""
        log_odds = self.scores @ confidence_weights[:CONTEXT_START]
        return np.hstack([self.scores, compute_context_features(self.poses, self.poses, log_odds, self.frame)])

    def select_detected(self, confidence_weights: Float64Array) -> IndexArray:
        """Return the indices of the peaks that end as faces with at least the default confidence."""
        confidences = expit(self.compute_features(confidence_weights) @ confidence_weights)
        return np.extract(self.is_face & (confidences >= DEFAULT_CONFIDENCE), self.peak_indices)


def fit_calibration(locator: Locator, dataset: Dataset) -> Calibration:
    """Fit the logistic models of `locator` to its searches of `dataset`.

    The calibration of `locator` is their prior, from which a small `dataset` moves them little.
    """
    prior = locator.calibration
    calibration = prior
    for _ in range(_SEARCH_ROUNDS):
        searches = list(_iter_searches(dataclasses.replace(locator, calibration=calibration), dataset))
        confidence_weights = _fit_confidence(searches, prior.confidence_weights)
        gate_weights = _fit_gates(searches, confidence_weights, prior.gate_weights)
        calibration = Calibration(gate_weights, compute_gate_thresholds(locator), confidence_weights)
    return calibration


def compute_gate_thresholds(locator: Locator) -> Float64Array:
    """Return the log odds at which the step after each gate is worth its cost. The final steps count as one."""
    costs = [estimator.network.multiply_add_count if estimator else 0 for estimator in locator.step_estimators]
    final_cost = 2 * sum(costs[len(GATES) :])  # each patch is also flipped
    next_costs = [next(filter(None, costs[gate + 1 : len(GATES)]), final_cost) for gate in range(len(GATES))]
    return np.array([round(math.log(cost / _MULTIPLY_ADDS_PER_FACE), 3) for cost in next_costs])


def _iter_searches(locator: Locator, dataset: Dataset) -> Iterator[_Search]:
    faces = dataset.faces
    rng = np.random.default_rng(0)
    image_indices = np.union1d(dataset.annotated_indices, faces.image_indices).tolist()
    for count, image_index in enumerate(tqdm(image_indices, "calibrating", unit="image")):
        pyramid = faces.pyramid.select_image(image_index)
        true_poses = faces.poses[faces.image_indices == image_index]
        is_annotated = image_index in dataset.annotated_indices
        yield _run_search(locator, pyramid, 1 + 0j, true_poses, is_annotated)
        if count % _ROTATION_INTERVAL == 0:
            yield _run_search(locator, pyramid, cmath.rect(1, rng.uniform(0, math.tau)), true_poses, is_annotated)


def _run_search(
    locator: Locator, pyramid: Pyramid, x_axis: complex, true_poses: ComplexArray, is_annotated: bool
) -> _Search:
    search = SearchParameters()
    peaks = locator.find_peaks(pyramid, search, SearchPass(x_axis))
    trace = np.zeros((len(peaks[0]), len(GATES), len(FEATURES)))
    peak_indices, state = locator.trace_candidates(pyramid, peaks, search, SearchPass(x_axis, depth=1), trace)
    gate_indices = [np.flatnonzero(trace[:, gate].any(axis=1)) for gate in range(len(GATES))]
    gate_features = [trace[indices, gate].astype(np.float32) for gate, indices in enumerate(gate_indices)]
    poses = state.poses[peak_indices]
    scores = state.features[peak_indices, :CONTEXT_START]
    is_in_range = abs(poses[:, 1]) >= search.resolve_min_scale(*pyramid.get_size())
    is_face = is_in_range & match_poses(poses, true_poses).any(axis=1)
    is_negative = is_in_range & ~is_face & is_false_positive(poses, true_poses, is_fully_annotated=is_annotated)
    frame = (pyramid.get_area(), 1 + 0j)  # A confidence is computed after the rotation of the image has been estimated.
    weight = 1 if x_axis == 1 else _ROTATED_WEIGHT
    return _Search(weight, gate_indices, gate_features, peak_indices, poses, scores, frame, is_face, is_negative)


def _fit_confidence(searches: Sequence[_Search], prior: Float64Array) -> Float64Array:
    labels = np.concatenate([search.is_face for search in searches])
    sample_weights = np.concatenate(
        [np.where(search.is_face | search.is_negative, search.weight, 0) for search in searches]
    )
    weights = prior
    for _ in range(_CONFIDENCE_ROUNDS):
        features = np.concatenate([search.compute_features(weights) for search in searches])
        weights = fit_logistic(features * _IS_CONFIDENCE_FEATURE, labels, sample_weights, prior - _PRIOR_SHIFT)
        weights = weights * _IS_CONFIDENCE_FEATURE + _PRIOR_SHIFT
    if not any(len(search.select_detected(weights)) for search in searches):
        raise InvalidTrainingDataError(
            f"the locator detects no validation face with confidence {DEFAULT_CONFIDENCE} or more; "
            "check the labels, or raise --effort"
        )
    return weights


def _fit_gates(searches: Sequence[_Search], confidence_weights: Float64Array, priors: Float64Array) -> Float64Array:
    """Fit each gate to predict whether a peak becomes one of the faces that a default search returns."""
    detected_indices = [search.select_detected(confidence_weights) for search in searches]
    rows = []
    for gate, prior in enumerate(priors):
        features = np.concatenate([search.gate_features[gate] for search in searches], dtype=np.float64)
        gate_indices = [search.gate_indices[gate] for search in searches]
        labels = np.concatenate(list(map(np.isin, gate_indices, detected_indices, strict=True)))
        sample_weights = np.repeat([search.weight for search in searches], list(map(len, gate_indices)))
        rows.append(fit_logistic(features, labels, sample_weights, prior - _PRIOR_SHIFT) + _PRIOR_SHIFT)
    return np.array(rows)


def fit_logistic(
    features: Float64Array, labels: BoolArray, sample_weights: Float64Array, prior: Float64Array
) -> Float64Array:
    """Return the weights (m,) of a logistic regression of `labels` (n,) on `features` (n, m).

    L2 regularisation towards `prior` keeps the result finite for a small or separable sample.
    """
    signed_features = features * np.where(labels, 1, -1)[:, None]

    def compute_loss_and_gradient(weights: Float64Array) -> tuple[float, Float64Array]:
        margins = signed_features @ weights
        penalty_gradient = _RIDGE * (weights - prior)
        loss = penalty_gradient @ (weights - prior) / 2 - sample_weights @ log_expit(margins)
        return loss, penalty_gradient - (sample_weights * expit(-margins)) @ signed_features

    return np.asarray(minimize(compute_loss_and_gradient, prior, jac=True, method="L-BFGS-B").x.round(3))
