"""A Gaussian mixture model of one person's templates.

All components have the within-person covariance that the matcher was trained on, which is isotropic in the embedding
space. For unit vectors, a component's log likelihood is therefore a constant plus `_CONCENTRATION` times the cosine.
"""

from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import Float32Array
from facespace.core.eigen.kmeans import select_farthest_points
from facespace.core.match.matcher import Templates, compute_similarities, to_embeddings

MAX_COMPONENTS = 6
MAX_TEMPLATES = 256  # per person, subsampled evenly; more would add time and little accuracy

_CONCENTRATION = 60.0
_PRIOR_WEIGHT = 1.0  # pseudo-count with which each component is shrunk toward the person's mean
_EM_ITERATIONS = 2  # the components are narrow, so assignments rarely change in later iterations


@dataclass(frozen=True)
class Mixture:
    centres: Float32Array  # (components, template_length), in the layout of templates
    weights: Float32Array  # (components), summing to 1

    @classmethod
    def fit(cls, templates: Templates) -> Mixture:
        """Fit a mixture to one person's `templates` (n, template_length).

        With at most `MAX_COMPONENTS` templates, each has its own component. Otherwise the components are fitted by
        expectation maximisation (EM), initialised by farthest-first traversal.
        """
        samples = templates.astype(np.float32)
        mean = samples.mean(axis=0)

        def run_m_step(responsibilities: Float32Array) -> Mixture:
            counts = responsibilities.sum(axis=1) + _PRIOR_WEIGHT
            centres = (responsibilities @ samples + _PRIOR_WEIGHT * mean) / counts[:, None]
            # Use the maximum nuisance level of the members: a mean would let clean images lower it.
            centres[:, -1] = np.max((responsibilities > 0.1) * samples[:, -1], axis=1)
            return cls(centres, counts / counts.sum())

        one_hot = np.eye(len(samples), dtype=np.float32)
        if len(samples) <= MAX_COMPONENTS:
            return run_m_step(one_hot)
        embeddings = to_embeddings(samples)
        mixture = run_m_step(one_hot[select_farthest_points(embeddings, MAX_COMPONENTS)])
        for _ in range(_EM_ITERATIONS):
            cosines = to_embeddings(mixture.centres) @ embeddings.T
            likelihoods = mixture.weights[:, None] * np.exp(_CONCENTRATION * (cosines - cosines.max(axis=0)))
            mixture = run_m_step(likelihoods / likelihoods.sum(axis=0))
        return mixture

    def match(self, template: Templates) -> tuple[float, Float32Array]:
        """Return the log likelihood of `template`, and the centre of the component that contributes most to it.

        The log likelihood is scaled so that it equals the cosine similarity for a mixture of one component.
        """
        likelihoods = self.weights * np.exp(_CONCENTRATION * compute_similarities(template[None], self.centres)[0])
        return float(np.log(likelihoods.sum())) / _CONCENTRATION, self.centres[likelihoods.argmax()]
