"""The logistic models that select the candidates at each gate of the cascade, and give the last their confidence."""

from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import ComplexArray, Float64Array
from facespace.core.locate.context import CONTEXT_FEATURES, Frame, compute_context_features
from facespace.core.locate.estimators import Estimator
from facespace.core.sigmoid import to_probabilities

# Each step of the cascade gives a candidate one more score. These steps are followed by a gate.
GATES = ("bank", "prefilter", "coarse", "second coarse", "wide", "fine", "second fine")
STEPS = (*GATES, "final wide", "final fine")
# Besides its score, the latest step gives the norm of its pose delta and the log width of its box. A face scores low in
# a misaligned patch, and false positives tend to be narrow.
FEATURES = (*STEPS, "delta", "width", "offset", *CONTEXT_FEATURES)  # model files store weights in this order
CONTEXT_START = len(FEATURES) - len(CONTEXT_FEATURES)

type StepEstimators = tuple[Estimator | None, ...]


def list_step_estimators(
    prefilter: Estimator | None, coarse: Estimator, wide: Estimator | None, fine: Estimator
) -> StepEstimators:
    """Return the estimator that gives the score of each of STEPS."""
    return None, prefilter, coarse, coarse, wide, fine, fine, wide, fine


@dataclass(frozen=True)
class Calibration:
    """Each model's log odds are its weights times a candidate's FEATURES. A score that is not yet known is 0."""

    gate_weights: Float64Array  # (len(GATES), len(FEATURES))
    gate_thresholds: Float64Array  # (len(GATES),): the log odds that a candidate of a default search must exceed
    confidence_weights: Float64Array  # (len(FEATURES),)

    def compute_confidences(self, poses: ComplexArray, scores: Float64Array, frame: Frame) -> Float64Array:
        """Return the face probabilities (n,) of the cascade's `poses` (n, 2) and `scores` (n,).

        Each candidate is an anchor for the others.
        """
        scores = np.ascontiguousarray(scores)
        features = compute_context_features(poses, poses, scores, frame)
        return to_probabilities(scores + features @ self.confidence_weights[CONTEXT_START:])
