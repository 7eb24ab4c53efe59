"""Grouping, on synthetic embeddings whose identities are known."""

import dataclasses
from itertools import combinations

import numpy as np
import pytest
from scipy.special import ndtri

from facespace.app.evaluation.templates import compute_dataset_templates
from facespace.core.match import neighbours
from facespace.core.match.grouping import NO_GROUP, group_faces
from facespace.core.match.matcher import normalise_rows, quantise_templates
from facespace.core.match.network_matcher import FITTED_RATES
from tests.support.matchers import make_network_matcher

DIMENSIONS = 40  # of `make_network_matcher`


@pytest.fixture(scope="module")
def matcher():
    """A matcher whose thresholds are 20% above the exact ones for random unit vectors with a nuisance level of 1."""
    matcher = make_network_matcher()
    quantiles = np.float32(-1.2 * ndtri(FITTED_RATES) / np.sqrt(DIMENSIONS - 2))
    return dataclasses.replace(matcher, thresholds=dataclasses.replace(matcher.thresholds, quantiles=quantiles))


def make_templates(person_indices, similarity=0.8, seed=0):
    """Return a template for each of `person_indices`. Two of one person have a cosine of about `similarity`."""
    centres = np.linalg.qr(np.random.default_rng(99).normal(size=(DIMENSIONS, DIMENSIONS))).Q  # orthonormal
    noise = normalise_rows(np.random.default_rng(seed).normal(size=(len(person_indices), DIMENSIONS)))
    embeddings = normalise_rows(similarity**0.5 * centres[person_indices] + (1 - similarity) ** 0.5 * noise)
    return quantise_templates(embeddings, np.ones(len(embeddings), np.float32))


def compute_labels(matcher, templates, image_indices=None, group_ids=None):
    image_indices = np.arange(len(templates)) if image_indices is None else np.array(image_indices)
    group_ids = np.full(len(templates), NO_GROUP) if group_ids is None else np.array(group_ids)
    return group_faces(matcher, templates, image_indices, group_ids)


def get_partition(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in set(labels.tolist()) - {NO_GROUP}}


def test_groups_are_the_people_with_several_faces(matcher):
    person_indices = np.random.default_rng(0).permutation(np.repeat(np.arange(1, 40), [60, 20, 5, 3] * 5 + [1] * 19))
    labels = compute_labels(matcher, make_templates(person_indices))
    assert get_partition(labels) == get_partition(np.where(person_indices > 20, NO_GROUP, person_indices))


def test_faces_join_a_group_whose_single_faces_they_rarely_match(matcher):
    person_indices = np.repeat([1, 2, 3], 100)
    templates = make_templates(person_indices, similarity=0.45)
    assert matcher.compute_threshold(0.001, templates[:2]) > 0.45
    groups = sorted(get_partition(compute_labels(matcher, templates)), key=len)[-3:]
    assert [len(set(person_indices[list(group)])) for group in groups] == [1, 1, 1]
    assert len(groups[0]) >= 95


def test_two_faces_of_one_image_are_never_joined_even_through_other_faces(matcher):
    image_indices = np.arange(30) // 3
    labels = compute_labels(matcher, make_templates([0] * 30), image_indices)
    groups = get_partition(labels)
    assert sum(map(len, groups)) >= 20
    assert all(len(set(image_indices[list(group)])) == len(group) for group in groups)


def test_existing_groups_gain_faces_but_are_neither_merged_nor_split(matcher):
    templates = make_templates([0, 0, 0, 0, 1, 1, 2, 1, 3, 3, 4])
    labels = compute_labels(matcher, templates, group_ids=[7, 7, 8, 8, 9, 9, 9, 0, 0, 0, 0]).tolist()
    assert labels[:8] == [7, 7, 8, 8, 9, 9, 9, 9]
    assert labels[8] == labels[9] < 0
    assert labels[10] == NO_GROUP


@pytest.mark.parametrize("face_count", [0, 1])
def test_fewer_than_two_faces_form_no_group(matcher, face_count):
    assert compute_labels(matcher, make_templates([0])[:face_count]).tolist() == [NO_GROUP] * face_count


def test_neighbour_search_finds_close_pairs_when_it_probes_few_cells(monkeypatch):
    monkeypatch.setattr(neighbours, "_COMPARISONS_PER_QUERY", 1)
    rng = np.random.default_rng(0)
    vectors = normalise_rows(
        3 * rng.normal(size=(2000, DIMENSIONS)).repeat(2, axis=0) + rng.normal(size=(4000, DIMENSIONS))
    )
    pairs = neighbours.find_neighbours(vectors, np.arange(0, 4000, 2), 1)
    assert pairs[:, 0].tolist() == list(range(0, 4000, 2))
    assert np.mean(pairs[:, 1] == pairs[:, 0] + 1) > 0.97


@pytest.mark.slow
def test_default_matcher_groups_real_people_but_not_strangers_from_one_studio(datasets, model):
    templates_by_image, people = compute_dataset_templates(model.locator, model.matcher, datasets / "dev/gallery")
    stranger_templates, _ = compute_dataset_templates(model.locator, model.matcher, datasets / "dev/strangers")
    labels = compute_labels(model.matcher, np.stack([*templates_by_image.values(), *stranger_templates.values()]))
    rows_by_image = {image_index: row for row, image_index in enumerate(templates_by_image)}
    person_rows = [[rows_by_image[index] for index in indices if index in rows_by_image] for indices in people]
    expected_pairs = {pair for rows in person_rows for pair in combinations(rows, 2)}
    pairs = {pair for group in get_partition(labels) for pair in combinations(sorted(group), 2)}
    assert len(pairs & expected_pairs) >= max(0.98 * len(pairs), 0.85 * len(expected_pairs))
