"""Fitting the matcher's thresholds to impostor pairs of held-out people.

Real impostors are often alike: infants, colleagues in one studio, or people in the same mask. The pairs are therefore
drawn within groups of similar faces, and all faces of a group get the same lighting, blur or occluder.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
import torch
from torch import Tensor

from facespace.core.arrays import Float32Array, Float64Array, IndexArray
from facespace.core.match.embedding import FaceDescriptions, NetworkEmbedder
from facespace.core.match.matcher import RUNNER_UP_COUNT, apply_fisher_transform, normalise_rows
from facespace.core.match.network_matcher import (
    FITTED_RATES,
    Thresholds,
    compute_nuisance_features,
    compute_tail_margin,
)
from facespace.models.training.embedding.augment import Augmenter, crop_margins
from facespace.models.training.embedding.people import People

_MAX_COHORT_FACES = 24_000
_FACES_PER_COHORT_MEMBER = 24  # on average
_MIN_FACES_PER_COHORT_MEMBER = 8  # so that the model file holds no individual's template
_PEOPLE_PER_GROUP = 600  # on average
_SET_SIZE = 80  # the maximum number of people in one set of impostors
_MIN_SET_SIZE = 40
_LEVEL_QUANTILE = 0.97  # of a face's impostor scores, which defines its nuisance level
_LEVEL_UNIT = 1.4  # the Fisher score at that quantile for a nuisance level of 1
# A level is the expectile of this order, so that it covers the worst occluders of a size and not only the average one.
_LEVEL_EXPECTILE = 0.98
# In the order of `compute_nuisance_features`. No sign of a nuisance may lower a threshold. The network ignores the
# simulated occluders and lamps better than others, so the fit alone would underestimate the last two weights.
_MIN_NUISANCE_WEIGHTS = (-np.inf, 0, -np.inf, 4, 0.2)
_MAX_NUISANCE_WEIGHTS = (np.inf, np.inf, 0, np.inf, np.inf)
# People in one studio, with similar glasses or beards, score this much higher than the held-out groups of web photos.
_STUDIO_FACTOR = 1.2
_STUDIO_TAIL_FACTOR = 1.1  # the same for the margin over the runners-up, whose scores rise too
_TAIL_RATE = 0.005  # the false match rate at which the tail scale is fitted: the default of `identify`
_BATCH_SIZE = 64


@dataclass(frozen=True)
class _ImpostorSet:
    """Faces of different people from one group, under one condition."""

    descriptions: FaceDescriptions

    @property
    def scores(self) -> Float64Array:
        """The Fisher scores (n, n - 1) of each face against the others."""
        embeddings = self.descriptions.embeddings
        return _drop_diagonal(apply_fisher_transform(embeddings @ embeddings.T))


def fit_thresholds(embedder: NetworkEmbedder, training_set: People, held_out_set: People, seed: int) -> Thresholds:
    """Fit the cohort to `training_set`, and the rest to `held_out_set`, which `embedder` was not trained on."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    augmenter = Augmenter(torch.device("cpu"))
    cohort = _fit_cohort(embedder, training_set, augmenter, rng)
    patches = _sample_one_face_each(held_out_set, rng)
    descriptions = _describe_patches(embedder, patches)
    _, group_indices = _cluster(descriptions.embeddings, max(len(patches) // _PEOPLE_PER_GROUP, 1), rng)
    groups = [np.flatnonzero(group_indices == index) for index in np.unique(group_indices)]
    groups = [rows for rows in groups if len(rows) >= _MIN_SET_SIZE]
    clean_sets = [
        _ImpostorSet(descriptions.take(rows))
        for group in groups
        for rows in np.array_split(group, math.ceil(len(group) / _SET_SIZE))
    ]
    degraded_sets = [
        _ImpostorSet(_describe_patches(embedder, degraded_patches))
        for group in groups
        for degraded_patches in _generate_degraded_sets(patches[group], augmenter, rng)
    ]
    return _fit_quantiles(cohort, _fit_nuisance_weights(cohort, clean_sets + degraded_sets), clean_sets)


def _fit_nuisance_weights(cohort: Float32Array, impostor_sets: list[_ImpostorSet]) -> Float32Array:
    """Regress the log nuisance levels of the faces on their features, by asymmetric least squares."""
    features = np.concatenate([compute_nuisance_features(item.descriptions, cohort) for item in impostor_sets])
    high_scores = np.concatenate([np.quantile(item.scores, _LEVEL_QUANTILE, axis=1) for item in impostor_sets])
    log_levels = np.log(high_scores.clip(0.01) / _LEVEL_UNIT)

    def compute_residuals(weights: Float64Array) -> Float64Array:
        residuals = log_levels - features @ weights
        return np.asarray(residuals * np.sqrt(np.where(residuals > 0, _LEVEL_EXPECTILE, 1 - _LEVEL_EXPECTILE)))

    bounds = (_MIN_NUISANCE_WEIGHTS, _MAX_NUISANCE_WEIGHTS)
    result = scipy.optimize.least_squares(compute_residuals, np.clip((-1, 1, -0.1, 1, 1), *bounds), bounds=bounds)
    return np.asarray(result.x, np.float32)


def _fit_quantiles(cohort: Float32Array, weights: Float32Array, impostor_sets: list[_ImpostorSet]) -> Thresholds:
    """Return the thresholds with the distribution of the scores in `impostor_sets`, divided by their levels."""
    thresholds = Thresholds(cohort, weights, np.zeros(0, np.float32), 0)
    divided_scores = []
    tail_margins = []
    for impostor_set in impostor_sets:
        levels = thresholds.compute_nuisance_levels(impostor_set.descriptions)
        pair_levels = _drop_diagonal(np.sqrt(np.outer(levels, levels)))
        scores = impostor_set.scores
        divided_scores.append((scores / pair_levels).ravel())
        top_scores = -np.sort(-scores)[:, : 1 + RUNNER_UP_COUNT]
        top_levels = np.take_along_axis(pair_levels, scores.argmax(axis=1, keepdims=True), axis=1)[:, 0]
        tail_margins.append((top_scores[:, 0] - top_scores[:, 1:].mean(axis=1)) / top_levels)
    quantiles = _STUDIO_FACTOR * np.quantile(np.concatenate(divided_scores), 1 - np.array(FITTED_RATES))
    tail_scale = np.quantile(np.concatenate(tail_margins), 1 - _TAIL_RATE) / compute_tail_margin(_TAIL_RATE)
    tail_scale = round(_STUDIO_TAIL_FACTOR * tail_scale, 5)
    return dataclasses.replace(thresholds, quantiles=quantiles.astype(np.float32), tail_scale=tail_scale)


def _fit_cohort(
    embedder: NetworkEmbedder, people: People, augmenter: Augmenter, rng: np.random.Generator
) -> Float32Array:
    """Return the k-means centres of one face of each of many `people`, half of them degraded."""
    patches = _sample_one_face_each(people, rng)[:_MAX_COHORT_FACES]
    patches[::2] = torch.cat([augmenter.degrade(batch)[0] for batch in torch.split(patches[::2], _BATCH_SIZE)])
    embeddings = _describe_patches(embedder, patches).embeddings
    centres, assignments = _cluster(embeddings, len(embeddings) // _FACES_PER_COHORT_MEMBER, rng)
    sizes = np.bincount(assignments, minlength=len(centres))
    return centres[sizes >= _MIN_FACES_PER_COHORT_MEMBER].astype(np.float16).astype(np.float32)


def _generate_degraded_sets(patches: Tensor, augmenter: Augmenter, rng: np.random.Generator) -> Iterator[Tensor]:
    """Yield random subsets of `patches` (n, 1, INPUT_PX, INPUT_PX), each with one degradation on all its faces."""

    def add_occluders(row: Tensor, count: int) -> Tensor:
        for _ in range(count):
            opacities, levels = augmenter.draw_occluders(patches[rng.integers(len(patches), size=2)])
            row = augmenter.paste_occluders(row, opacities[:1], levels[:1])[0]
        return row

    degradations: list[Callable[[Tensor], Tensor]] = [partial(add_occluders, count=count) for count in (1, 1, 2, 3)]
    degradations += [augmenter.degrade_lighting, augmenter.crop_to_circle, augmenter.blur]
    for degrade in degradations:
        row = patches[rng.permutation(len(patches))[:_SET_SIZE]].transpose(0, 1)
        yield degrade(row).transpose(0, 1)


def _sample_one_face_each(people: People, rng: np.random.Generator) -> Tensor:
    """Return one random patch (n, 1, INPUT_PX, INPUT_PX) of each person, in random order."""
    order = rng.permutation(len(people.identities))
    first_indices = np.unique(people.identities[order], return_index=True)[1]
    return crop_margins(torch.from_numpy(people.patches[order[np.sort(first_indices)], None]))


def _describe_patches(embedder: NetworkEmbedder, patches: Tensor) -> FaceDescriptions:
    batches = [
        embedder.describe_patches(batch[:, 0].clamp(0, 255).numpy()) for batch in torch.split(patches, _BATCH_SIZE)
    ]
    columns = zip(*(vars(batch).values() for batch in batches), strict=True)
    return FaceDescriptions(*map(np.concatenate, columns))


def _cluster(embeddings: Float32Array, count: int, rng: np.random.Generator) -> tuple[Float32Array, IndexArray]:
    """Return at most `count` k-means centres of `embeddings` as unit vectors, and each embedding's nearest one."""
    centres, _ = scipy.cluster.vq.kmeans(embeddings, rng.choice(embeddings, count, replace=False), thresh=3e-4)
    centres = normalise_rows(centres)
    return centres, (embeddings @ centres.T).argmax(axis=1)


def _drop_diagonal(matrix: Float64Array) -> Float64Array:
    return matrix[~np.eye(len(matrix), dtype=bool)].reshape(len(matrix), -1)
