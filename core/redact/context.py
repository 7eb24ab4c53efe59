"""Features that relate a candidate to the probable faces around it, which are called anchors.

A face that is too occluded or blurred to score well usually has the scale and roll of its neighbours, and is in their
row. Clutter does not, and an image without faces has no anchors.
"""

import cmath
import math

import numpy as np

from facespace.core.arrays import ComplexArray, Float64Array
from facespace.core.geometry.spatial_hash import build_spatial_hash, query_radius
from facespace.core.kernels.jit import kernel

CONTEXT_FEATURES = ("roll", "neighbour", "crowd", "row", "torso")
CONTEXT_RADIUS = 12.0  # in face squares of the anchor

_FEATURE_COUNT = len(CONTEXT_FEATURES)
_DEFAULT_ROLL_WEIGHT = 0.3  # of the tile's orientation, relative to an anchor of probability 1
# Standard deviations of the Gaussian kernels.
_ROLL_STD_RAD = 0.6
_LOG_SCALE_STD = 0.4
_ROW_STD = 0.8  # in face squares
_TORSO_SIZE = 2.4 + 6j  # width + height * 1j, in face squares


@kernel
def compute_roll_similarity(ratio: complex) -> float:
    """Return 1 if the quotient `ratio` of two `scale_rotation` values has no rotation, decreasing to 0 with it."""
    return math.exp(-((cmath.phase(ratio) / _ROLL_STD_RAD) ** 2) / 2)


@kernel
def compute_context_features(
    poses: ComplexArray, anchor_poses: ComplexArray, anchor_probabilities: Float64Array, x_axis: complex
) -> Float64Array:
    """Return the features (n, len(CONTEXT_FEATURES)) of `poses` (n, 2), from the anchors that they do not overlap.

    roll: the weighted mean similarity of the candidate's roll to those of the anchors and of `x_axis`.
    neighbour: the highest probability of an anchor of similar scale.
    crowd: the log of a weighted count of such anchors.
    row: the same for those that are level with the candidate.
    torso: the highest probability of an anchor whose torso contains the candidate, as it does a hand or a badge.
    """
    features = np.zeros((len(poses), _FEATURE_COUNT))
    roll_weights = np.full(len(poses), _DEFAULT_ROLL_WEIGHT)
    grid = build_spatial_hash(poses)
    for anchor_index in range(len(anchor_poses)):
        centre = anchor_poses[anchor_index, 0]
        inverse = 1 / anchor_poses[anchor_index, 1]
        probability = anchor_probabilities[anchor_index]
        for index in query_radius(grid, centre, CONTEXT_RADIUS / abs(inverse)):
            # The pose of the candidate, in the coordinate frame of the anchor.
            offset = (poses[index, 0] - centre) * inverse
            ratio = poses[index, 1] * inverse
            scale_ratio = math.sqrt(ratio.real**2 + ratio.imag**2)
            if not (1 + scale_ratio) / 2 < math.sqrt(offset.real**2 + offset.imag**2) < CONTEXT_RADIUS:
                continue
            weight = probability * math.exp(-((math.log(scale_ratio) / _LOG_SCALE_STD) ** 2) / 2)
            roll_weights[index] += probability
            features[index, 0] += probability * compute_roll_similarity(ratio)
            features[index, 1] = max(features[index, 1], weight)
            features[index, 2] += weight
            features[index, 3] += weight * math.exp(-((offset.imag / _ROW_STD) ** 2) / 2)
            if scale_ratio < 1.35 and 2 * abs(offset.real) < _TORSO_SIZE.real and 0.5 < offset.imag < _TORSO_SIZE.imag:
                features[index, 4] = max(features[index, 4], probability)
    for index in range(len(poses)):
        features[index, 0] += _DEFAULT_ROLL_WEIGHT * compute_roll_similarity(poses[index, 1] / x_axis)
        features[index, 0] /= roll_weights[index]
        features[index, 2] = math.log1p(5 * features[index, 2])
        features[index, 3] = math.log1p(5 * features[index, 3])
    return features
