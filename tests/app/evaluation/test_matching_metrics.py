"""The identification and verification metrics, on predictions and scores that can be scored mentally."""

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from facespace.app.evaluation.identification import IdentificationMetrics, evaluate_gallery, split_enrolment_images
from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.verification import PairScores, select_pairs


def test_identification_rates_count_mated_probes_and_impostors_separately():
    mated = [("ann", "ann"), ("ann", "ann"), ("ann", "bob"), ("bob", None)]
    impostors = [(None, "ann"), *[(None, None)] * 4]
    assert IdentificationMetrics.from_predictions(mated + impostors) == IdentificationMetrics(
        identification_rate=Statistic(0.5, 4),
        misidentification_rate=Statistic(0.25, 4),
        false_match_rate=Statistic(0.2, 5),
    )


def test_images_without_templates_are_not_enrolled_and_count_as_unidentified(model):
    templates = {1: np.ones(model.matcher.template_length, np.int8)}
    metrics = evaluate_gallery(model.matcher, templates, [[0, 1]], [[2]])
    assert metrics.identification_rate == Statistic(0, 1)
    assert metrics.false_match_rate == Statistic(0, 1)


@pytest.mark.parametrize(("images", "expected"), [("a", ("a", "")), ("ab", ("a", "b")), ("abcde", ("abc", "de"))])
def test_enrolment_takes_at_most_three_images_and_leaves_a_probe(images, expected):
    assert split_enrolment_images(list(images)) == tuple(map(list, expected))


def test_pair_metrics_agree_with_scikit_learn_on_tied_scores():
    rng = np.random.default_rng(0)
    scores = PairScores(rng.normal(2, 1, 300).round(1), rng.normal(0, 1, 1000).round(1))
    false_match_rates, true_match_rates, _ = roc_curve(
        np.repeat([1, 0], [300, 1000]), np.concatenate([scores.genuine, scores.impostor]), drop_intermediate=False
    )
    assert scores.compute_balanced_accuracy() == pytest.approx(max(true_match_rates + 1 - false_match_rates) / 2)
    for rate in (0.0001, 0.001, 0.0125, 0.1):
        expected = true_match_rates[false_match_rates <= rate].max()
        assert scores.compute_true_match_rate(rate).value == pytest.approx(expected)


def test_selected_pairs_compare_no_two_people_twice():
    assert select_pairs([["a1", "a2"], ["b1"]]) == ([("a1", "a2")], [("a1", "b1"), ("a2", "b1")])
    assert select_pairs([["a"], ["b"], ["c"]]) == ([], [("a", "b"), ("b", "c"), ("c", "a")])
