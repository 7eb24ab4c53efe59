"""The built-in matcher: a convolutional network, with thresholds that are fitted on held-out people."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from facespace.core.arrays import Float32Array, Float64Array
from facespace.core.match.embedding import INPUT_PX, FaceDescriptions, NetworkEmbedder, extract_input_patches
from facespace.core.match.face_crops import FaceCrops
from facespace.core.match.matcher import (
    NUISANCE_SCALE,
    RUNNER_UP_COUNT,
    Matcher,
    Templates,
    apply_fisher_transform,
    compute_cohort_scores,
)

# Stored thresholds depend on these constants.
# Lower rates are extrapolated, because unnamed held-out faces include some people twice.
FITTED_RATES = (0.5, 0.1, 0.01, 0.001)
NUISANCE_FEATURE_COUNT = 5
MIN_NUISANCE_LEVEL = 0.05

# In a gallery of more people, the margin over the runners-up keeps the false match rate.
_MAX_RATE_DIVISOR = 8
# Above this many people the margin narrows, as the gaps between the largest of normal variates do.
_TAIL_PERSON_COUNT = 32
_FITTED_PROBITS = [-NormalDist().inv_cdf(rate) for rate in FITTED_RATES]


@dataclass(frozen=True)
class Thresholds:
    """A model of the Fisher scores of impostor pairs.

    A face's nuisance level is the predicted scale of its scores against similar impostors under the same conditions.
    A pair's score, divided by the geometric mean of its two levels, has the same distribution for every kind of face.
    """

    cohort: Float32Array  # (n, dimensions), unit vectors: typical faces, each an average of many
    nuisance_weights: Float32Array  # (NUISANCE_FEATURE_COUNT,), from `compute_nuisance_features` to the log level
    quantiles: Float32Array  # the divided scores that impostors exceed at FITTED_RATES
    tail_scale: float  # of the exponential tail of the top divided scores in a gallery of impostors

    def compute_nuisance_levels(self, descriptions: FaceDescriptions) -> Float32Array:
        """Return the nuisance level (n,) of each face, from MIN_NUISANCE_LEVEL to 1."""
        log_levels = np.vecdot(compute_nuisance_features(descriptions, self.cohort), self.nuisance_weights)
        return np.asarray(np.exp(log_levels.clip(math.log(MIN_NUISANCE_LEVEL), 0)), np.float32)

    def compute_quantile(self, false_match_rate: float) -> float:
        """Interpolate `quantiles` on the probit scale. Below the lowest fitted rate, extrapolate the last segment."""
        probit = -NormalDist().inv_cdf(false_match_rate)
        last_slope = (self.quantiles[-1] - self.quantiles[-2]) / (_FITTED_PROBITS[-1] - _FITTED_PROBITS[-2])
        extrapolation = last_slope * max(probit - _FITTED_PROBITS[-1], 0)
        return float(np.interp(probit, _FITTED_PROBITS, self.quantiles) + extrapolation)


@dataclass(frozen=True)
class NetworkMatcher(Matcher):
    embedder: NetworkEmbedder
    thresholds: Thresholds
    space_name: str = ""

    @property
    def dimensions(self) -> int:
        return self.embedder.dimensions

    def compute_threshold(
        self,
        false_match_rate: float,
        pair: Templates | Float32Array,
        runner_up_similarities: Sequence[float] = (),
        person_count: int = 1,
    ) -> float:
        """Return the maximum of three thresholds:

        - The quantile of impostor scores at `false_match_rate` divided among the people in the gallery.
        - A margin over the mean of the runners-up. In a gallery of any size and kind, the top impostor score is close
          to the next few.
        - A small margin over the first runner-up, so that two enrolled people are not confused.
        """
        levels = np.maximum(pair[:, -1] / NUISANCE_SCALE, MIN_NUISANCE_LEVEL)
        pair_level = math.sqrt(levels.prod())
        runner_up_scores = apply_fisher_transform(runner_up_similarities[:RUNNER_UP_COUNT])
        rate_divisor = min(person_count, _MAX_RATE_DIVISOR) if len(runner_up_scores) else max(person_count, 1)
        scores = [pair_level * self.thresholds.compute_quantile(false_match_rate / rate_divisor)]
        if len(runner_up_scores):
            tail_scale = pair_level * self.thresholds.tail_scale
            tail_scale /= math.sqrt(max(math.log(person_count, _TAIL_PERSON_COUNT), 1))
            scores.append(runner_up_scores.sum() / RUNNER_UP_COUNT + tail_scale * compute_tail_margin(false_match_rate))
            scores.append(runner_up_scores[0] + tail_scale)
        return math.tanh(max(scores))

    def warm_up(self) -> None:
        """Quantise the network, and compile its kernels or load them from the cache."""
        self.embedder.describe_patches(np.zeros((1, INPUT_PX, INPUT_PX), np.float32))

    def _describe_faces(self, face_crops: FaceCrops) -> tuple[Float32Array, Float32Array]:
        descriptions = self.embedder.describe_patches(extract_input_patches(face_crops))
        return descriptions.embeddings, self.thresholds.compute_nuisance_levels(descriptions)


def compute_tail_margin(false_match_rate: float) -> float:
    """Return the margin over the runners-up, in tail scales, that the top impostor exceeds at `false_match_rate`."""
    return 1 - math.log(false_match_rate)


def compute_nuisance_features(descriptions: FaceDescriptions, cohort: Float32Array) -> Float64Array:
    """Return the predictors (n, NUISANCE_FEATURE_COUNT) of the faces' log nuisance levels."""
    return np.column_stack(
        [
            np.ones(len(descriptions.embeddings)),
            compute_cohort_scores(descriptions.embeddings, cohort),
            np.log(descriptions.magnitudes + 1e-3),
            descriptions.occluded_fractions,
            descriptions.illumination_deviations,
        ]
    )
