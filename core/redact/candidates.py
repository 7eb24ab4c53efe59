"""The two passes of redaction's search, and the logistic model that scores their candidates.

The first pass finds the probable faces of every tile, which become anchors. The second scans each tile again, in the
orientation of its anchors and at a much lower threshold, and refines the peaks that their context makes plausible.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from facespace.core.arrays import BoolArray, ComplexArray, Float64Array
from facespace.core.face import Face
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.checkpoint import Checkpoint
from facespace.core.locate.estimators import OUTPUT_COUNT, YAW, Estimates, Estimator
from facespace.core.locate.locator import Locator
from facespace.core.locate.nms import suppress_overlaps
from facespace.core.redact.context import (
    CONTEXT_FEATURES,
    CONTEXT_RADIUS,
    compute_context_features,
    compute_roll_similarity,
)
from facespace.core.redact.tiles import Tile, iter_tiles
from facespace.core.sigmoid import to_probabilities

FEATURES = ("offset", "fine", "coarse", "small", *CONTEXT_FEATURES)
# Log odds per unit of each of FEATURES, from `python -m benchmarks.redaction_weights`.
WEIGHTS = np.array([-6.52, 0.88, 0.54, -1.31, 2.53, 0.49, 0.27, 0.81, -0.9])
# Subtracted from the log odds of a candidate without neighbours. The fit underestimates the false positives of images
# without faces, because the locator was trained on all the available ones.
_ISOLATION_PENALTY = 2.0
_ISOLATION_DECAY = 3.0  # of the penalty's logarithm, per unit of the feature `crowd`
_SMALL_SCALE_PX = 24  # The feature `small` is the log of the factor by which a candidate is smaller than this.

_THRESHOLD_OFFSET = 0.5  # decrease of the filter bank's threshold in the second pass
# The thresholds after the two coarse and the two fine iterations: on the score for anchors, and on the log odds, which
# include the context, for candidates.
_ANCHOR_MIN_SCORES = (-1.0, -0.5, 0.0, 0.0)
_CANDIDATE_MIN_LOG_ODDS = (-7.0, -6.5, -5.6, -4.8)
_MIN_CANDIDATE_SCORE = -3.0  # in any context
_HIGH_SCORE = 6.0  # A candidate above this score suppresses all others at its position.
_ANCHOR_MIDPOINT_SCORE = 2.5  # An anchor with this score has a probability of 0.5.
_ANCHOR_GAIN = 1.5  # log odds per unit of score

_X_AXES = (1 + 0j, 1j, -1 + 0j, -1j)
_UPRIGHT_VOTE = 0.3  # in anchors of probability 1
_BATCH_SIZE = 1024  # patches between checkpoints
# The poses at which a candidate is examined, in its own coordinate frame. A face scores well at all of them, whereas
# clutter that the iterations have aligned to a chance maximum does not.
_VIEW_OFFSETS = 0.08 * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
_VIEWS = np.column_stack([_VIEW_OFFSETS, np.exp([0.11 + 0.15j, -0.11 + 0.15j, 0.11 - 0.15j, -0.11 - 0.15j])])


@dataclass(frozen=True)
class Candidates:
    poses: ComplexArray  # (n, 2)
    boxes: ComplexArray  # (n, 2), as in `Estimates`
    yaws: Float64Array  # (n,) in radians
    features: Float64Array  # (n, len(FEATURES))

    @property
    def log_odds(self) -> Float64Array:
        isolation = np.exp(-_ISOLATION_DECAY * self.features[:, FEATURES.index("crowd")])
        return np.asarray(self.features @ WEIGHTS - _ISOLATION_PENALTY * isolation)

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))


def find_candidates(
    locator: Locator, pyramid: Pyramid, min_face: float, located_faces: Sequence[Face], checkpoint: Checkpoint
) -> Candidates:
    """Return the possible faces of `min_face` pixels or more in `pyramid`. Several may belong to one face.

    `located_faces` are further anchors. The time is linear in the image area, and no peak outlives its tile.
    """
    search = _Search(locator, pyramid, checkpoint)
    tiles = list(iter_tiles(*pyramid.get_size(), min_face))
    anchors = [search.find_anchors(tile) for tile in tiles]
    anchor_poses = np.concatenate([get_poses(located_faces), *(estimates.poses for estimates in anchors)])
    located_scores = np.full(len(located_faces), _ANCHOR_MIDPOINT_SCORE)
    anchor_scores = np.concatenate([located_scores, *(estimates.scores for estimates in anchors)])
    return Candidates.concatenate([search.find_candidates(tile, anchor_poses, anchor_scores) for tile in tiles])


def get_poses(faces: Sequence[Face]) -> ComplexArray:
    return np.array([(face.pose.centre, face.pose.scale_rotation) for face in faces], complex).reshape(-1, 2)


def _average_views[Scalar: np.generic](values: NDArray[Scalar]) -> NDArray[Scalar]:
    """Average `values` (n * len(_VIEWS), ...) over the views of each of the n candidates."""
    return np.asarray(values.reshape(-1, len(_VIEWS), *values.shape[1:]).mean(axis=1))


@dataclass(frozen=True)
class _Context:
    anchor_poses: ComplexArray  # (m, 2)
    anchor_probabilities: Float64Array  # (m,)
    x_axis: complex  # of the tile's faces

    @classmethod
    def from_anchors(cls, tile: Tile, poses: ComplexArray, scores: Float64Array) -> Self:
        """Select the anchors that are in range of `tile`, and let those inside it vote on its orientation."""
        indices = suppress_overlaps(poses, scores, _ANCHOR_MIN_SCORES[-1], _HIGH_SCORE)
        poses = poses[indices]
        probabilities = to_probabilities(_ANCHOR_GAIN * (scores[indices] - _ANCHOR_MIDPOINT_SCORE))
        is_inside = tile.compute_distances(poses[:, 0]) <= 0

        def count_votes(x_axis: complex) -> float:
            similarities = [compute_roll_similarity(ratio) for ratio in (poses[is_inside, 1] / x_axis).tolist()]
            return float(probabilities[is_inside] @ similarities) + _UPRIGHT_VOTE * (x_axis == 1)

        return cls(poses, probabilities, max(_X_AXES, key=count_votes))

    def compute_features(
        self, poses: ComplexArray, fine_scores: Float64Array, coarse_scores: Float64Array
    ) -> Float64Array:
        """Return the FEATURES (n, len(FEATURES)) of `poses` (n, 2)."""
        small = np.maximum(np.log(_SMALL_SCALE_PX / abs(poses[:, 1])), 0)
        context = compute_context_features(poses, self.anchor_poses, self.anchor_probabilities, self.x_axis)
        return np.column_stack([np.ones(len(poses)), fine_scores, coarse_scores, small, context])

    def select_plausible(self, estimates: Estimates, iteration: int) -> BoolArray:
        is_plausible = estimates.scores > _MIN_CANDIDATE_SCORE
        scores = estimates.scores[is_plausible]
        log_odds = self.compute_features(estimates.poses[is_plausible], scores, scores) @ WEIGHTS
        is_plausible[is_plausible.copy()] = log_odds > _CANDIDATE_MIN_LOG_ODDS[iteration]
        return is_plausible


@dataclass(frozen=True)
class _Search:
    locator: Locator
    pyramid: Pyramid
    checkpoint: Checkpoint

    def find_anchors(self, tile: Tile) -> Estimates:
        peaks = self._find_peaks(tile, _X_AXES[0], 0.0)
        return self._refine_peaks(peaks, lambda estimates, iteration: estimates.scores > _ANCHOR_MIN_SCORES[iteration])

    def find_candidates(self, tile: Tile, anchor_poses: ComplexArray, anchor_scores: Float64Array) -> Candidates:
        is_near = tile.compute_distances(anchor_poses[:, 0]) < CONTEXT_RADIUS * abs(anchor_poses[:, 1])
        anchor_poses = anchor_poses[is_near]
        anchor_scores = anchor_scores[is_near]
        context = _Context.from_anchors(tile, anchor_poses, anchor_scores)
        for _ in range(2):  # The anchors that this pass adds may show that the tile has another orientation.
            x_axis = context.x_axis
            estimates = self._refine_peaks(self._find_peaks(tile, x_axis, _THRESHOLD_OFFSET), context.select_plausible)
            anchor_poses = np.concatenate([anchor_poses, estimates.poses])
            anchor_scores = np.concatenate([anchor_scores, estimates.scores])
            context = _Context.from_anchors(tile, anchor_poses, anchor_scores)
            if context.x_axis == x_axis:
                break
        return self._examine_candidates(estimates.poses, context)

    def _find_peaks(self, tile: Tile, x_axis: complex, threshold_offset: float) -> ComplexArray:
        self.checkpoint()
        return tile.find_peaks(self.locator.bank, self.pyramid, x_axis, threshold_offset)

    def _refine_peaks(self, poses: ComplexArray, select: Callable[[Estimates, int], BoolArray]) -> Estimates:
        """Run 2 coarse and 2 fine iterations, each on the distinct estimates that `select` has retained."""
        for iteration, estimator in enumerate([self.locator.coarse] * 2 + [self.locator.fine] * 2):
            estimates = self._estimate(estimator, poses)
            scores = np.where(select(estimates, iteration), estimates.scores, -np.inf)
            estimates = estimates.take(suppress_overlaps(estimates.poses, scores, -np.inf, _HIGH_SCORE))
            poses = estimates.poses
        return estimates

    def _examine_candidates(self, poses: ComplexArray, context: _Context) -> Candidates:
        """Average the outputs of both estimators over `_VIEWS` of each of `poses`, and over their horizontal flips."""
        view_poses = (poses[:, None] * [1, 0] + poses[:, None, 1:] * _VIEWS).reshape(-1, 2)
        fine = self._estimate(self.locator.fine, view_poses, average_flip=True)
        coarse = self._estimate(self.locator.coarse, view_poses, average_flip=True)
        poses = _average_views(fine.poses)
        features = context.compute_features(poses, _average_views(fine.scores), _average_views(coarse.scores))
        return Candidates(poses, _average_views(fine.boxes), _average_views(fine.outputs[:, YAW]), features)

    def _estimate(self, estimator: Estimator, poses: ComplexArray, *, average_flip: bool = False) -> Estimates:
        """Call `estimator.estimate` in batches, with a checkpoint before each."""
        estimates = Estimates(poses, np.empty((len(poses), OUTPUT_COUNT)), np.empty_like(poses))
        for start in range(0, len(poses), _BATCH_SIZE):
            self.checkpoint()
            rows = slice(start, start + _BATCH_SIZE)
            batch = estimator.estimate(self.pyramid, poses[rows], average_flip=average_flip)
            estimates.outputs[rows] = batch.outputs
            estimates.poses[rows] = batch.poses
        return estimates
