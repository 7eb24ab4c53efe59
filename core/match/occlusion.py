"""Measurements of the nuisance factors that raise impostor similarity: occlusion and non-uniform illumination.

Occlusion includes stickers, masks, sunglasses and the background of a cut-out.
"""

from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import Float32Array, QuantisedArray
from facespace.core.match.face_crops import FaceCrops
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT, Network
from facespace.core.sigmoid import to_probabilities

# Stored networks depend on these four constants.
INPUT_SPAN = 1.4  # side of the network's input in units of the face's scale; it contains every descriptor region
INPUT_PX = 56
MAP_SIDE = 14  # cells along each side of an occlusion map
LAYERS = ((4, 2, 16), (3, 2, 32), (3, 2, 48), (6, 1, 192))  # kernel size, stride and output channels

_NOISE_LEVEL = 2  # grey levels; limits the gain applied to low-contrast inputs


@dataclass(frozen=True)
class OcclusionNetwork:
    """A convolutional network with a linear output layer that segments the occluded parts of a face."""

    network: Network
    filters: Float32Array  # (channels, MAP_SIDE * MAP_SIDE)
    offsets: Float32Array  # (MAP_SIDE * MAP_SIDE)

    def predict_maps(self, inputs: Float32Array) -> Float32Array:
        """Return the expected occluded fraction of each cell (n, MAP_SIDE, MAP_SIDE).

        `inputs` is the result of `extract_occlusion_inputs`.
        """
        logits = self.network.extract_features(standardise_inputs(inputs)) @ self.filters + self.offsets
        return to_probabilities(logits).reshape(-1, MAP_SIDE, MAP_SIDE)


def extract_occlusion_inputs(face_crops: FaceCrops) -> Float32Array:
    """Return the network inputs (n, INPUT_PX, INPUT_PX) for `face_crops`, in grey levels."""
    return face_crops.extract_patches(np.zeros((len(face_crops), 1), complex), INPUT_SPAN, INPUT_PX)[:, 0]


def compute_occluded_fraction(occlusion_maps: Float32Array) -> Float32Array:
    """Return the mean (n) of `occlusion_maps` over the central region of the face, from brows to chin."""
    return np.asarray(occlusion_maps[:, 3:-3, 3:-3].mean(axis=(1, 2)))


def compute_illumination_non_uniformity(inputs: Float32Array) -> Float32Array:
    """Return the standard deviation (n) of log intensity over a central 3x3 grid of blocks in each of `inputs`."""
    block_means = inputs[:, 14:-15, 14:-15].reshape(len(inputs), 3, 9, 3, 9).mean(axis=(2, 4))
    return np.asarray(np.log(block_means + 4 * _NOISE_LEVEL).std(axis=(1, 2)))


def standardise_inputs(inputs: Float32Array) -> QuantisedArray:
    """Scale each of `inputs` (n, rows, columns) to zero mean and about unit variance, and quantise it."""
    centred = inputs - inputs.mean(axis=(1, 2), keepdims=True)
    gains = QUANTISATION_SCALE / (inputs.std(axis=(1, 2), keepdims=True) + _NOISE_LEVEL)
    return np.asarray(np.clip(gains * centred + ZERO_POINT + 0.5, 0, 255), np.uint8)
