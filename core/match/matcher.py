"""The interface of a matcher, and the layout of the templates that every matcher produces."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from facespace.core.arrays import Float32Array, Float64Array
from facespace.core.match.face_crops import FaceCrops

# A template is a quantised unit embedding followed by a nuisance level from 0 to 1. The level is high for a face that
# tends to be similar to impostors, such as an occluded one or an infant's, and it raises the face's threshold.
Templates = NDArray[np.int8]

EMBEDDING_SCALE = 320  # quantised value of 1.0; a component above 127 / 320, as the first few can be, is clipped
NUISANCE_SCALE = 127  # quantised value of a nuisance level of 1.0
RUNNER_UP_COUNT = 4  # runners-up from which the distribution of top impostor scores is estimated
SHORTLIST_SIZE = 128  # people that the linear scan of a gallery passes to reranking

_COHORT_NEIGHBOUR_COUNT = 10
_BATCH_SIZE = 16  # faces, which bounds the memory of intermediate arrays


class Matcher(ABC):
    """Computes templates that are compared by cosine similarity, and the thresholds at which they match.

    The first pass of a gallery search uses only the leading dimensions of the embeddings.
    """

    space_name: str  # templates and embeddings are comparable only within one embedding space
    is_builtin: bool = True  # whether it is part of a model file

    @property
    @abstractmethod
    def dimensions(self) -> int:
        """The length of an embedding."""

    @property
    def template_length(self) -> int:
        return self.dimensions + 1

    def compute_templates(self, face_crops: FaceCrops) -> Templates:
        """Return the templates (n, template_length) of `face_crops`."""
        batches = [quantise_templates(*self._describe_faces(batch)) for batch in face_crops.iter_batches(_BATCH_SIZE)]
        return np.concatenate([np.zeros((0, self.template_length), np.int8), *batches])

    @abstractmethod
    def compute_threshold(
        self,
        false_match_rate: float,
        pair: Templates | Float32Array,
        runner_up_similarities: Sequence[float] = (),
        person_count: int = 1,
    ) -> float:
        """Return the similarity that `pair` (2, template_length) needs for at most `false_match_rate`.

        If the second template is the best match among `person_count` people, up to `SHORTLIST_SIZE`, then
        `runner_up_similarities` holds the similarities of the next candidates, in descending order.
        """

    @abstractmethod
    def _describe_faces(self, face_crops: FaceCrops) -> tuple[Float32Array, Float32Array]:
        """Return the unit embeddings (n, dimensions) and the nuisance levels (n,) of `face_crops`."""


def quantise_templates(embeddings: Float32Array, nuisance_levels: Float32Array) -> Templates:
    """Combine unit `embeddings` (n, dimensions) and `nuisance_levels` (n,) into templates."""
    templates = np.column_stack([EMBEDDING_SCALE * embeddings, NUISANCE_SCALE * nuisance_levels])
    return np.asarray(np.rint(templates).clip(-127, 127), np.int8)


def to_embeddings(templates: Templates | Float32Array) -> Float32Array:
    """Return the unit vectors (n, dimensions) whose dot products are the similarities of `templates`."""
    return normalise_rows(templates[:, :-1])


def compute_similarities(
    templates: Templates | Float32Array, other_templates: Templates | Float32Array
) -> Float64Array:
    """Return the cosine similarities (n, m) between n `templates` and m `other_templates`."""
    return np.asarray(np.clip(to_embeddings(templates) @ to_embeddings(other_templates).T, -1, 1), np.float64)


def normalise_rows(rows: Templates | Float32Array) -> Float32Array:
    """Return `rows` (n, dimensions) scaled to unit L2 norm. A zero row stays zero."""
    values = rows.astype(np.float32)
    return np.asarray(values / np.sqrt(np.vecdot(values, values) + 1e-12)[:, None])


def compute_cohort_scores(embeddings: Float32Array, cohort: Float32Array) -> Float64Array:
    """Return the mean Fisher score (n,) of each of `embeddings` against its nearest rows of `cohort`."""
    similarities = np.sort(np.matvec(cohort, embeddings))[:, -_COHORT_NEIGHBOUR_COUNT:]
    return np.asarray(apply_fisher_transform(similarities).mean(axis=1))


def apply_fisher_transform(cosines: Sequence[float] | Float32Array) -> Float64Array:
    """Return the Fisher scores of `cosines`, whose distribution is closer to normal."""
    return np.asarray(np.arctanh(np.clip(cosines, -0.999, 0.999)), np.float64)
