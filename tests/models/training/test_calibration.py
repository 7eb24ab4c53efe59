"""The logistic fits of the calibration, and the costs that set its thresholds."""

import dataclasses

import numpy as np
import pytest
from scipy.special import expit

from facespace.core.locate.confidence import GATES
from facespace.core.network.network import Layer, Network
from facespace.models.training.calibration import compute_gate_thresholds, fit_logistic


def test_fit_logistic_recovers_ground_truth_weights_from_weighted_samples():
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(0, 3, (40_000, 2)), np.ones(40_000)])
    labels = rng.random(len(features)) < expit(features @ [0.7, -0.3, -1])
    is_retained = labels | (rng.random(len(labels)) < 0.25)
    sample_weights = np.where(labels, 1, 4.0) * is_retained
    assert fit_logistic(features, labels, sample_weights, np.zeros(3)) == pytest.approx([0.7, -0.3, -1], abs=0.06)


def test_fit_logistic_retains_prior_of_feature_that_is_always_zero():
    features = np.array([[1.0, 0], [-1, 0]])
    weights = fit_logistic(features, np.array([True, False]), np.ones(2), np.array([0, 2.5]))
    assert 0 < weights[0] < 2
    assert weights[1] == 2.5


def test_multiply_add_count_covers_the_receptive_field():
    first = Layer(np.zeros((16, 4, 4, 1)), np.zeros(16), stride=2)
    second = Layer(np.zeros((32, 3, 3, 16)), np.zeros(32), stride=1)
    assert Network((first, second)).multiply_add_count == 9 * 16 * 16 + 32 * 9 * 16


def test_gate_before_missing_estimator_has_the_threshold_of_the_next_step(model):
    thresholds = compute_gate_thresholds(model.locator)
    reduced_thresholds = compute_gate_thresholds(dataclasses.replace(model.locator, prefilter=None, wide=None))
    assert (np.diff(thresholds) >= 0).all()
    assert reduced_thresholds[GATES.index("bank")] == thresholds[GATES.index("prefilter")]
    assert reduced_thresholds[GATES.index("second coarse")] == thresholds[GATES.index("wide")]
