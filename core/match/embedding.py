"""The input and outputs of the built-in matcher's network."""

from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import Float32Array, IndexArray, QuantisedArray
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.match import occlusion
from facespace.core.match.face_crops import FaceCrops
from facespace.core.match.matcher import normalise_rows
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT
from facespace.core.network.normalise import halve_patches
from facespace.core.network.residual import ResidualNetwork

# Stored networks depend on all of these constants.
INPUT_PX = 64
INPUT_SPAN = 1.15  # side of the input, in units of the face's scale
INPUT_CENTRE_Y = -0.02  # in the same unit, downward from the face's centre
LOG_OFFSET = 0.15  # fraction of the mean intensity that is added before the logarithm, to limit noise in shadows
MIN_LOG_DEVIATION = 0.03  # limits the gain applied to a low-contrast input


@dataclass(frozen=True)
class FaceDescriptions:
    embeddings: Float32Array  # (n, dimensions), unit vectors
    magnitudes: Float32Array  # (n,), the norms before normalisation; they are low for unrecognisable faces
    occluded_fractions: Float32Array  # (n,), from 0 to 1
    illumination_deviations: Float32Array  # (n,), from `compute_illumination_non_uniformity`

    def take(self, rows: IndexArray) -> FaceDescriptions:
        return FaceDescriptions(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class NetworkEmbedder:
    """Averages the outputs of `network` for a face and its mirror image, and projects them on their eigenvectors."""

    network: ResidualNetwork
    mean: Float32Array  # (features,)
    eigenvectors: Float32Array  # (features, dimensions), by descending eigenvalue, and scaled by their weights
    # `network` learns to ignore occluders, so a separate one measures them.
    occlusion_network: occlusion.OcclusionNetwork

    @property
    def dimensions(self) -> int:
        return int(self.eigenvectors.shape[1])

    def describe_patches(self, patches: Float32Array) -> FaceDescriptions:
        """Describe the faces in `patches` (n, INPUT_PX, INPUT_PX), whose grey levels are from 0 to 255."""
        inputs = quantise_patches(patches)
        views = np.concatenate([inputs, inputs[..., ::-1]])
        outputs = self.network.forward(views).reshape(2, len(patches), -1).mean(axis=0)
        # A product per face, because BLAS rounds a row differently in matrices of different sizes.
        coefficients = np.vecmat(outputs - self.mean, self.eigenvectors)
        occlusion_inputs = resample_for_occlusion_network(patches)
        return FaceDescriptions(
            embeddings=normalise_rows(coefficients),
            magnitudes=np.sqrt(np.vecdot(coefficients, coefficients) / self.dimensions),
            occluded_fractions=occlusion.compute_occluded_fraction(
                self.occlusion_network.predict_maps(occlusion_inputs)
            ),
            illumination_deviations=occlusion.compute_illumination_non_uniformity(occlusion_inputs),
        )


def extract_input_patches(face_crops: FaceCrops, *, margin_px: int = 0) -> Float32Array:
    """Return the network's view (n, side, side) of `face_crops`, where side is INPUT_PX + 2 * `margin_px`.

    Each pixel is the mean of four samples, which prevents aliasing.
    """
    centres = np.full((len(face_crops), 1), 1j * INPUT_CENTRE_Y)
    samples = face_crops.extract_patches(centres, INPUT_SPAN, 2 * INPUT_PX, border=2 * margin_px)[:, 0]
    return halve_patches(samples)


def quantise_patches(patches: Float32Array) -> QuantisedArray:
    """Standardise the log intensity of each of `patches` (n, side, side), which makes shading an additive term."""
    axes = (1, 2)
    logarithms = np.log(patches + (LOG_OFFSET * patches.mean(axes, keepdims=True) + 1))
    logarithms -= logarithms.mean(axes, keepdims=True)
    deviations = np.sqrt(np.square(logarithms).mean(axes, keepdims=True))
    gains = QUANTISATION_SCALE / (deviations + MIN_LOG_DEVIATION)
    return np.asarray(np.clip(gains * logarithms + (ZERO_POINT + 0.5), 0, 255), np.uint8)


def resample_for_occlusion_network(patches: Float32Array) -> Float32Array:
    """Return the occlusion network's wider view of `patches`, whose edges are repeated.

    It is derived from `patches` rather than from the crops, so that thresholds can be fitted to degraded patches.
    """
    face_px = INPUT_PX / INPUT_SPAN
    pose = (INPUT_PX * (0.5 + 0.5j) - 1j * INPUT_CENTRE_Y * face_px, occlusion.INPUT_SPAN * face_px)
    pyramid = Pyramid.from_images(list(patches.astype(np.uint8)))
    side = occlusion.INPUT_PX
    poses = np.tile(pose, (len(patches), 1))
    return pyramid.extract_patches(poses, (side, side), side, image_indices=np.arange(len(patches)))
