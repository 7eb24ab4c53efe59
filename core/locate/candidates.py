"""Classified face candidates, and the merging of those from several passes over one image."""

from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import Float64Array, IndexArray
from facespace.core.limits import DEFAULT_CONFIDENCE, HIGH_CONFIDENCE
from facespace.core.locate.estimators import Estimates
from facespace.core.locate.nms import suppress_overlaps


@dataclass(frozen=True)
class Candidates:
    estimates: Estimates
    confidences: Float64Array  # (n,)

    def take(self, indices: IndexArray) -> Candidates:
        """Return the candidates at `indices`, like `numpy.take`."""
        return Candidates(self.estimates.take(indices), self.confidences[indices])

    def select_default(self) -> Candidates:
        """Return the candidates whose confidence, rounded as it is reported, is at least `DEFAULT_CONFIDENCE`."""
        return self.take(np.flatnonzero(self.confidences.round(4) >= DEFAULT_CONFIDENCE))

    def list_confident_scale_rotations(self) -> list[complex]:
        """Return the `scale_rotation` of each candidate whose confidence is at least `HIGH_CONFIDENCE`."""
        pairs = zip(self.estimates.poses[:, 1].tolist(), self.confidences.tolist(), strict=True)
        return [scale_rotation for scale_rotation, confidence in pairs if confidence >= HIGH_CONFIDENCE]

    def cap_confidences(self) -> Candidates:
        """Return a copy with every confidence below `DEFAULT_CONFIDENCE`.

        Values up to 0.01 below that limit are unchanged. Higher ones are mapped into that interval, in their order.
        """
        knee = DEFAULT_CONFIDENCE - 0.01
        return Candidates(self.estimates, np.interp(self.confidences, (0, knee, 1), (0, knee, knee + 0.009)))

    def merge(self, other: Candidates) -> Candidates:
        """Return the union with `other`. Of the candidates at one position, only the most confident is retained."""
        union = self._concatenate(other)
        return union.take(union._find_maxima())

    def extend(self, other: Candidates) -> Candidates:
        """Return all of these candidates, followed by those of `other` that `merge` would retain."""
        union = self._concatenate(other)
        return union.take(np.union1d(np.arange(len(self.confidences)), union._find_maxima()))

    def _find_maxima(self) -> IndexArray:
        return suppress_overlaps(self.estimates.poses, self.confidences, -np.inf, -np.inf)

    def _concatenate(self, other: Candidates) -> Candidates:
        estimates = Estimates(
            np.concatenate([self.estimates.patch_poses, other.estimates.patch_poses]),
            np.concatenate([self.estimates.outputs, other.estimates.outputs]),
            np.concatenate([self.estimates.poses, other.estimates.poses]),
        )
        return Candidates(estimates, np.concatenate([self.confidences, other.confidences]))
