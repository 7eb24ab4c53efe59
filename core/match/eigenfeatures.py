"""The built-in embedder: local eigenfeatures (thesis 1.2), followed by linear discriminant analysis."""

from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import Float32Array
from facespace.core.match.face_crops import FaceCrops
from facespace.core.match.features import compute_descriptors, compute_region_occlusion

_OCCLUSION_RAMP = (0.06, 0.25)  # occluded fractions between which a region's weight falls from 1 to _MIN_WEIGHT
_MIN_WEIGHT = 1e-4  # keeps the embedding of a fully occluded face non-zero
_WEIGHT_PER_YAW_DEGREE = 0.008  # extra weight for the half of the face that is nearer the camera
_BATCH_SIZE = 4  # faces; small enough for their feature channels to fit in the CPU cache


@dataclass(frozen=True)
class Eigenfeatures:
    """An embedder that applies PCA to each region's descriptor, and LDA to the concatenated coefficients."""

    means: Float32Array  # (REGION_COUNT, length): the mean of the first `length` values of each region's descriptor
    bases: Float32Array  # (REGION_COUNT, length, components)
    discriminants: Float32Array  # (REGION_COUNT * components, dimensions), most discriminative first

    @property
    def dimensions(self) -> int:
        return int(self.discriminants.shape[1])

    def embed(self, face_crops: FaceCrops, occlusion_maps: Float32Array) -> Float32Array:
        """Return the unnormalised embeddings (n, dimensions) of `face_crops`."""
        features = compute_centred_features(face_crops, occlusion_maps, self.means)
        return project_regions(features, self.bases) @ self.discriminants


def compute_centred_features(face_crops: FaceCrops, occlusion_maps: Float32Array, means: Float32Array) -> Float32Array:
    """Return the region descriptors of `face_crops` minus `means`, with shape (n, *means.shape).

    Each region is a weighted average of the two halves of the face. A region that `occlusion_maps`
    (n, MAP_SIDE, MAP_SIDE) marks as occluded in both halves is imputed with the mean.
    """
    visibility = np.interp(compute_region_occlusion(face_crops, occlusion_maps), _OCCLUSION_RAMP, (1, _MIN_WEIGHT))
    yaw_weights = np.clip(0.5 + _WEIGHT_PER_YAW_DEGREE * np.outer(face_crops.yaws, [-1, 1]), 0.01, 1)
    weights = visibility * yaw_weights[..., None]
    weights *= visibility.max(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    features = np.empty((len(face_crops), *means.shape), np.float32)
    for start in range(0, len(face_crops), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        descriptors = compute_descriptors(face_crops.take(rows))[..., : means.shape[1]] - means
        features[rows] = np.einsum("nhr,nhrl->nrl", weights[rows].astype(np.float32), descriptors)
    return features


def project_regions(features: Float32Array, bases: Float32Array) -> Float32Array:
    """Project `features` (n, regions, length) onto `bases` (regions, length, components).

    The result is (n, regions * components).
    """
    return (features.transpose(1, 0, 2) @ bases).transpose(1, 0, 2).reshape(len(features), bases[:, 0].size)
