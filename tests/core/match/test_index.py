"""Mixtures, match thresholds and gallery search, on synthetic templates."""

import numpy as np
import pytest
from scipy.spatial import distance

from facespace.core.match.index import TemplateIndex
from facespace.core.match.matcher import compute_similarities
from facespace.core.match.mixture import Mixture
from facespace.core.match.person_ids import NO_PERSON
from tests.support.matchers import make_templates


def build_index(matcher, templates, person_ids):
    index = TemplateIndex(matcher)
    for rows in np.array_split(np.arange(len(templates)), 7):  # several batches, to exercise reallocation
        index.upsert(rows, person_ids[rows], templates[rows])
    return index


@pytest.fixture
def sample_vectors(model):
    """Return a function that samples `count` standard normal vectors in the default matcher's embedding space."""
    rng = np.random.default_rng(0)
    return lambda count: rng.normal(size=(count, model.matcher.template_length - 1))


def test_similarity_is_cosine(sample_vectors):
    vector, offset = sample_vectors(2)
    pair = make_templates(np.array([vector, vector + offset]), nuisance=127)
    expected = 1 - distance.cosine(vector, vector + offset)
    assert compute_similarities(pair, pair)[0, 1] == pytest.approx(expected, abs=0.005)


def test_mixture_preserves_nuisance_level_of_each_template(sample_vectors):
    templates = make_templates(sample_vectors(4))
    templates[2, -1] = 100
    assert [Mixture.fit(templates).match(template)[1][-1] for template in templates] == [40, 40, 100, 40]


def test_mixture_matches_minority_mode_that_mean_template_misses(sample_vectors):
    majority_mode, minority_mode = sample_vectors(2)
    templates = make_templates(np.array([majority_mode] * 34 + [minority_mode] * 6) + 0.7 * sample_vectors(40))
    probe = make_templates(minority_mode + 0.7 * sample_vectors(1))
    mixture = Mixture.fit(templates)
    assert compute_similarities(probe, templates.mean(axis=0, keepdims=True)).item() < 0.25
    assert mixture.match(probe[0])[0] > 0.6
    assert mixture.weights.sum() == pytest.approx(1)
    assert max(mixture.match(impostor)[0] for impostor in make_templates(sample_vectors(200))) < 0.35


def test_threshold_rises_with_lower_false_match_rate_and_higher_runners_up(model, sample_vectors):
    pair = make_templates(sample_vectors(2))

    def compute_threshold(false_match_rate, runner_up_similarities=()):
        return model.matcher.compute_threshold(false_match_rate, pair, runner_up_similarities)

    assert compute_threshold(0.1) < compute_threshold(0.005) < compute_threshold(1e-6) < 1
    assert compute_threshold(0.005) < compute_threshold(0.005, [0.4] * 4) < compute_threshold(0.005, [0.7] * 4)
    assert compute_threshold(0.005, [0.7] * 4) > 0.75


def test_identify_finds_mated_probes_in_large_gallery(model, sample_vectors):
    vectors = sample_vectors(3000)
    index = build_index(model.matcher, make_templates(vectors), np.arange(1, 3001))
    for row in (0, 1234, 2999):
        assert index.identify(make_templates(vectors[row] + sample_vectors(1))[0], 0.005).person == row + 1


@pytest.mark.parametrize("person_count", [200, 5000])
def test_identify_rejects_impostors_in_gallery_with_shared_bias(model, sample_vectors, person_count):
    bias = sample_vectors(1)
    templates = make_templates(bias + sample_vectors(person_count))
    index = build_index(model.matcher, templates, np.arange(1, person_count + 1))
    results = [index.identify(probe, 0.005) for probe in make_templates(bias + sample_vectors(50))]
    assert min(result.candidates[0].similarity for result in results) > 0.5
    assert {result.person for result in results} == {None}


@pytest.mark.parametrize("person_count", [2, 3, 5, 10])
def test_impostor_with_nuisance_does_not_match_only_person_without_nuisance(model, sample_vectors, person_count):
    vectors = sample_vectors(person_count)
    templates = np.vstack([make_templates(vectors[:1]), make_templates(vectors[1:], nuisance=127)])
    index = build_index(model.matcher, templates, np.arange(1, person_count + 1))
    assert {index.identify(probe, 0.005).person for probe in make_templates(sample_vectors(50), nuisance=127)} == {None}
    assert index.identify(make_templates(vectors[0] + 0.4 * sample_vectors(1), nuisance=127)[0], 0.005).person == 1


def test_person_with_many_templates_does_not_displace_runners_up(model, sample_vectors):
    vector = sample_vectors(1)
    templates = make_templates(np.vstack([vector + 0.5 * sample_vectors(600), sample_vectors(4)]))
    index = build_index(model.matcher, templates, np.array([1] * 600 + [2, 3, 4, 5]))
    candidates = index.identify(make_templates(vector)[0], 0.005).candidates
    assert {candidate.person for candidate in candidates} == {1, 2, 3, 4, 5}


def test_identity_enrolled_under_two_person_ids_matches_neither(model, sample_vectors):
    templates = make_templates(sample_vectors(1) + 0.5 * sample_vectors(3))
    assert build_index(model.matcher, templates[:2], np.array([1, 2])).identify(templates[2], 0.005).person is None


def test_erased_template_is_zeroed_in_memory(model, sample_vectors):
    templates = make_templates(sample_vectors(3))
    index = build_index(model.matcher, templates, np.array([1, 2, 3]))
    index.upsert(np.array([2, 99, 1]), np.array([7, NO_PERSON, NO_PERSON]), templates[[2, 0, 1]])
    assert [index.identify(template, 0.005).person for template in templates] == [1, None, 7]
    assert not index._table.get_templates(np.array([1])).any()
