"""The thresholds of the matcher that serves SFace and model formats 1 to 3, on synthetic templates."""

import dataclasses

import numpy as np
import pytest

from facespace.core.match.matcher import compute_similarities, normalise_rows
from tests.support.matchers import make_eigenfeatures_matcher, make_templates

MATCHER = make_eigenfeatures_matcher(dimensions=384)


@pytest.fixture
def sample_vectors():
    rng = np.random.default_rng(0)
    return lambda count: rng.normal(size=(count, MATCHER.dimensions))


def test_nuisance_raises_threshold_only_if_both_templates_have_it(sample_vectors):
    pair = make_templates(sample_vectors(2))

    def compute_threshold(*nuisances):
        pair[:, -1] = nuisances
        return MATCHER.compute_threshold(0.001, pair)

    assert compute_threshold(0, 0) == compute_threshold(127, 0) < compute_threshold(90, 90) - 0.2
    assert compute_threshold(127, 127) == 1


def test_high_cohort_score_raises_threshold(sample_vectors):
    cluster_centre = sample_vectors(1)
    cohort = normalise_rows(np.vstack([cluster_centre + 0.5 * sample_vectors(20), sample_vectors(200)]))
    matcher = dataclasses.replace(MATCHER, cohort=cohort)
    cluster_pair = make_templates(cluster_centre + sample_vectors(2))
    random_pair = make_templates(sample_vectors(2))
    similarity = compute_similarities(cluster_pair, cluster_pair)[0, 1]
    assert matcher.compute_threshold(0.001, random_pair) < similarity < matcher.compute_threshold(0.001, cluster_pair)


def test_threshold_keeps_margin_over_runners_up(sample_vectors):
    pair = make_templates(sample_vectors(2))
    assert MATCHER.compute_threshold(0.005, pair) < 0.75 < MATCHER.compute_threshold(0.005, pair, [0.7] * 4, 5)
