"""A matcher for embedders that have no fitted thresholds: SFace, and the local features of model formats 1 to 3.

The product of two templates' nuisance levels is the fraction of their similarity that occlusion, non-uniform
illumination or resemblance to an infant alone could explain. Stored templates depend on the three curves below.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Protocol

import numpy as np

from facespace.core.arrays import Float32Array
from facespace.core.match.face_crops import FaceCrops
from facespace.core.match.matcher import (
    NUISANCE_SCALE,
    RUNNER_UP_COUNT,
    SHORTLIST_SIZE,
    Matcher,
    Templates,
    apply_fisher_transform,
    compute_cohort_scores,
    normalise_rows,
    to_embeddings,
)
from facespace.core.match.occlusion import (
    OcclusionNetwork,
    compute_illumination_non_uniformity,
    compute_occluded_fraction,
    extract_occlusion_inputs,
)

# Piecewise-linear curves (x values, y values) from a measurement of one image to the similarity that it could
# induce between two such images.
_OCCLUSION_NUISANCE_CURVE = (0.03, 0.15, 0.5), (0, 0.5, 1)
_ILLUMINATION_NUISANCE_CURVE = (0.3, 0.8), (0, 0.4)
_INFANT_NUISANCE_CURVE = (0.22, 0.33), (0, 0.7)

# The next two are Fisher-transformed similarities, in units of `CohortMatcher.impostor_std`.
_DEFAULT_COHORT_SCORE = 4.75  # assumed for every face if the matcher has no cohort
_MIN_RUNNER_UP_MARGIN = 0.5  # required margin of the best candidate over the second


@dataclass(frozen=True)
class ThresholdParameters:
    """The impostor score distribution of an embedder. The defaults are those of `Eigenfeatures`.

    Scores are Fisher-transformed similarities, in units of `CohortMatcher.impostor_std`.
    """

    # Added to the cohort score, to correct for a cohort that is less similar to probes than impostors are.
    cohort_offset: float = 0.15
    # Standard deviation of impostor scores about the cohort score, in a small gallery and in a large one.
    impostor_stds: tuple[float, float] = (1.15, 0.6)
    # Above this cohort score, `impostor_stds` grow with its square.
    high_cohort_score: float = 4.3
    # Scale of the exponential tail of the top impostor scores in a gallery.
    tail_scale: float = 0.45
    # Relative increase of `tail_scale` per unit of the higher of the pair's nuisance levels.
    tail_nuisance_gain: float = 0.0


class Embedder(Protocol):
    """Maps faces to vectors that are compared by cosine similarity."""

    @property
    def dimensions(self) -> int: ...

    def embed(self, face_crops: FaceCrops, occlusion_maps: Float32Array) -> Float32Array:
        """Return embeddings (n, dimensions) of any norm. `occlusion_maps` is from `OcclusionNetwork.predict_maps`."""


@dataclass(frozen=True)
class CohortMatcher(Matcher):
    """Computes templates with `embedder`, and the thresholds at which they match."""

    embedder: Embedder
    occlusion_network: OcclusionNetwork
    impostor_std: float  # the root mean square of impostor similarities
    # Unit vectors (n, dimensions) for score normalisation: a diverse set of typical faces, each an average of many.
    cohort: Float32Array | None = None
    space_name: str = ""
    threshold_parameters: ThresholdParameters = ThresholdParameters()
    # The direction of infant faces. It is needed if `cohort` does not capture their high mutual similarity.
    infant_direction: Float32Array | None = None
    is_builtin: bool = True

    @property
    def dimensions(self) -> int:
        return self.embedder.dimensions

    def _describe_faces(self, face_crops: FaceCrops) -> tuple[Float32Array, Float32Array]:
        occlusion_inputs = extract_occlusion_inputs(face_crops)
        occlusion_maps = self.occlusion_network.predict_maps(occlusion_inputs)
        embeddings = normalise_rows(self.embedder.embed(face_crops, occlusion_maps))
        nuisance_similarities = [
            np.interp(compute_occluded_fraction(occlusion_maps), *_OCCLUSION_NUISANCE_CURVE),
            np.interp(compute_illumination_non_uniformity(occlusion_inputs), *_ILLUMINATION_NUISANCE_CURVE),
        ]
        if self.infant_direction is not None:
            nuisance_similarities.append(np.interp(embeddings @ self.infant_direction, *_INFANT_NUISANCE_CURVE))
        return embeddings, np.sqrt(np.max(nuisance_similarities, axis=0))

    def compute_threshold(
        self,
        false_match_rate: float,
        pair: Templates | Float32Array,
        runner_up_similarities: Sequence[float] = (),
        person_count: int = 1,
    ) -> float:
        """Return the maximum of three thresholds:

        - A margin over the pair's cohort score (adaptive score normalisation). Infants, for example, are similar to
          many cohort members. The margin assumes the worst case, two images from one studio, unless the gallery is
          large enough to show otherwise.
        - A margin over the mean of the runners-up. In any gallery, the top impostor score is close to the next few.
        - A small margin over the first runner-up, so that two enrolled people are not confused.

        The first threshold applies to the similarity that remains after discounting a nuisance in both images.
        """
        parameters = self.threshold_parameters
        cohort_score = self._compute_cohort_score(pair) + parameters.cohort_offset
        std_multiplier = max(1, cohort_score / parameters.high_cohort_score) ** 2
        base_std = float(np.interp(person_count, (SHORTLIST_SIZE / 4, SHORTLIST_SIZE), parameters.impostor_stds))
        score_std = base_std * std_multiplier
        cohort_threshold = self.impostor_std * (cohort_score - score_std * NormalDist().inv_cdf(false_match_rate))
        thresholds = [cohort_threshold]
        nuisance_levels = pair[:, -1] / NUISANCE_SCALE
        runner_up_scores = apply_fisher_transform(runner_up_similarities[:RUNNER_UP_COUNT])
        if len(runner_up_scores):
            tail_scale = parameters.tail_scale * (1 + parameters.tail_nuisance_gain * float(nuisance_levels.max()))
            tail_margin = tail_scale * self.impostor_std * (1 - math.log(false_match_rate))
            thresholds.append(float(runner_up_scores.sum()) / RUNNER_UP_COUNT + tail_margin)
            thresholds.append(runner_up_scores[0] + _MIN_RUNNER_UP_MARGIN * self.impostor_std)
        nuisance_similarity = float(np.prod(nuisance_levels))
        nuisance_threshold = nuisance_similarity + (1 - nuisance_similarity) * math.tanh(cohort_threshold)
        return max(nuisance_threshold, math.tanh(max(thresholds)))

    def _compute_cohort_score(self, templates: Templates | Float32Array) -> float:
        if self.cohort is None:
            return _DEFAULT_COHORT_SCORE
        return float(compute_cohort_scores(to_embeddings(templates), self.cohort).mean()) / self.impostor_std
