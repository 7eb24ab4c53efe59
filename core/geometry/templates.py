"""Alignment of landmarks to the fixed positions at which a recogniser expects them."""

import numpy as np
from numpy.typing import ArrayLike

from facespace.core.arrays import ComplexArray

ARCFACE_PX = 112
# The eyes, the nose and the mouth corners of InsightFace's template, in unit-square coordinates. Its pixel coordinates
# put the centre of the first pixel at 0.
ARCFACE_TEMPLATE = (
    np.array([38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j])
    - (ARCFACE_PX - 1) / 2 * (1 + 1j)
) / ARCFACE_PX


def fit_template_poses(landmarks: ComplexArray, template: ComplexArray, weights: ArrayLike) -> ComplexArray:
    """Return the poses (n, 2) of the crops in which `landmarks` (n, k) are nearest to `template` (k,).

    Each is the similarity transform with the least squared error in the crop, weighted by `weights` (k,).
    """
    weights = np.asarray(weights)
    centroids = np.average(landmarks, 1, weights)
    template_centroid = np.average(template, 0, weights)
    offsets = landmarks - centroids[:, None]
    scale_rotations = abs(offsets) ** 2 @ weights / (offsets.conj() * (template - template_centroid) @ weights)
    return np.stack([centroids - scale_rotations * template_centroid, scale_rotations], axis=1)
