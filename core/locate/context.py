"""Features of a candidate's pose and surroundings, which change the probability that it is a face.

The surroundings are other candidates, called anchors, which have passed non-maximum suppression.
"""

import math

import numpy as np

from facespace.core.arrays import ComplexArray, Float64Array
from facespace.core.geometry.spatial_hash import build_spatial_hash, query_radius
from facespace.core.kernels.jit import allow_in_kernels, kernel

CONTEXT_FEATURES = ("roll", "size", "close-up", "neighbours", "conflict", "competition")

_FEATURE_COUNT = len(CONTEXT_FEATURES)
_ROLL, _SIZE, _CLOSE_UP, _NEIGHBOURS, _CONFLICT, _COMPETITION = range(_FEATURE_COUNT)
_SMALL_SCALE_RATIO = 1 / 20  # of sqrt(image area); the size feature is 0 up to this scale
_MAX_SIZE = 1.2  # reached at 1/6 of sqrt(image area)
_NEIGHBOUR_RADIUS = 10.0  # in face squares of the anchor
_NEIGHBOUR_ROW_STD = 1.5  # in the same unit
_NEIGHBOUR_LOG_SCALE_STD = 0.3
_NEIGHBOUR_GAIN = 20.0  # the first neighbour is by far the most informative

type Frame = tuple[float, complex]  # the image area in pixels, and the unit vector along the x axis of upright faces


@kernel
def compute_context_features(
    poses: ComplexArray, anchor_poses: ComplexArray, anchor_log_odds: Float64Array, frame: Frame
) -> Float64Array:
    """Return the features (n, len(CONTEXT_FEATURES)) of `poses` (n, 2).

    roll: the misalignment with the x axis of `frame`. False positives have every roll, whereas most faces are upright.
    size: the log of the scale, relative to the image, which has few positions for large false positives.
    close-up: the excess of that log over `_MAX_SIZE`, to which `size` is limited.
    neighbours: the log of a weighted count of the anchors of similar scale and roll in the candidate's row. It fades as
        `size` grows; otherwise the two together would accept any candidate beside a large face.
    conflict: `roll`, if the anchors confirm the x axis.
    competition: `size` times the relative scale of the largest face among the anchors. A large candidate is improbable
        in an image that is already known to be a portrait.
    """
    image_area, x_axis = frame
    features = np.zeros((len(poses), _FEATURE_COUNT))
    grid = build_spatial_hash(poses)
    aligned_probability = unaligned_probability = max_anchor_scale = 0.0
    for anchor_index, log_odds in enumerate(anchor_log_odds):
        centre = anchor_poses[anchor_index, 0]
        inverse = 1 / anchor_poses[anchor_index, 1]
        probability = 1 / (1 + math.exp(-log_odds))
        misalignment = measure_misalignment(inverse * x_axis)
        aligned_probability = max(aligned_probability, probability * (1 - misalignment))
        unaligned_probability = max(unaligned_probability, probability * misalignment)
        max_anchor_scale = max(max_anchor_scale, probability / abs(inverse))
        for index in query_radius(grid, centre, _NEIGHBOUR_RADIUS / abs(inverse)):
            # The pose of the candidate, in the coordinate frame of the anchor.
            offset = (poses[index, 0] - centre) * inverse
            ratio = poses[index, 1] * inverse
            distance = math.sqrt(offset.real**2 + offset.imag**2)
            scale_ratio = math.sqrt(ratio.real**2 + ratio.imag**2)
            if (1 + scale_ratio) / 2 < distance < _NEIGHBOUR_RADIUS and ratio.real > 0:
                squared_deviation = (math.log(scale_ratio) / _NEIGHBOUR_LOG_SCALE_STD) ** 2
                squared_deviation += (offset.imag / _NEIGHBOUR_ROW_STD) ** 2
                similarity = math.exp(-squared_deviation / 2) * (1 - measure_misalignment(ratio))
                features[index, _NEIGHBOURS] += probability * similarity
    small_area = _SMALL_SCALE_RATIO**2 * image_area
    for index, row in enumerate(features):
        scale_rotation = poses[index, 1]
        row[_ROLL] = measure_misalignment(scale_rotation * x_axis.conjugate())
        log_size = math.log(max((scale_rotation.real**2 + scale_rotation.imag**2) / small_area, 1)) / 2
        row[_SIZE] = min(log_size, _MAX_SIZE)
        row[_CLOSE_UP] = log_size - row[_SIZE]
        row[_NEIGHBOURS] = math.log1p(_NEIGHBOUR_GAIN * row[_NEIGHBOURS]) * (1 - (row[_SIZE] / _MAX_SIZE) ** 2)
        row[_CONFLICT] = row[_ROLL] * aligned_probability * (1 - unaligned_probability)
        row[_COMPETITION] = row[_SIZE] * max_anchor_scale / math.sqrt(image_area)
    return features


@allow_in_kernels
def measure_misalignment(rotation: complex) -> float:
    """Return 0 if `rotation` has an angle of 0, increasing slowly at first to 0.5 at 45 degrees and 1 from 90."""
    return rotation.imag**2 / (rotation.real**2 + rotation.imag**2) if rotation.real > 0 else 1.0
