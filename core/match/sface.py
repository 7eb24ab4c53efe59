"""An embedder that uses the SFace network (Zhong et al., 2021)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from facespace.core.arrays import Float32Array
from facespace.core.geometry.templates import fit_template_poses
from facespace.core.match.face_crops import FaceCrops

SIDE_PX = 112
DIMENSIONS = 128

# The positions at which the network expects the eyes, nose and mouth, relative to the centre of its input and in
# units of SIDE_PX.
_REFERENCE_LANDMARKS = (
    np.array([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 56.14 + 92.28j]) - 55.5 * (1 + 1j)
) / SIDE_PX
_LANDMARK_WEIGHTS = (1, 1, 1, 2)  # SFace's reference alignment uses both corners of the mouth

_ILLUMINATION_SIGMA_PX = 6  # of the Gaussian blur that estimates the illumination
_ILLUMINATION_EXPONENT = 0.55  # fraction of the log illumination that is removed
_ILLUMINATION_OFFSET = 8  # grey levels added to the estimate, to limit the amplification of noise in shadows
_REFERENCE_GREY_LEVEL = 128  # of a typical face


@dataclass(frozen=True)
class SFace:
    # Maps one image (1, 3, SIDE_PX, SIDE_PX) with values from 0 to 255 to an embedding (1, DIMENSIONS).
    network: Callable[[Float32Array], Float32Array]
    dimensions: int = DIMENSIONS

    def embed(self, face_crops: FaceCrops, occlusion_maps: Float32Array) -> Float32Array:
        """Return the unnormalised embeddings (n, DIMENSIONS) of `face_crops`. `occlusion_maps` is unused."""
        return self.embed_aligned(align_faces(face_crops))

    def embed_aligned(self, images: Float32Array) -> Float32Array:
        """Return the embeddings (n, DIMENSIONS) of aligned greyscale `images` (n, SIDE_PX, SIDE_PX)."""
        return np.concatenate([self.network(np.tile(image, (1, 3, 1, 1))) for image in normalise_illumination(images)])


def normalise_illumination(images: Float32Array) -> Float32Array:
    """Return the partial self-quotient images of `images` (n, rows, columns). SFace performs poorly in shadows."""
    illumination = scipy.ndimage.gaussian_filter(images, _ILLUMINATION_SIGMA_PX, axes=(1, 2)) + _ILLUMINATION_OFFSET
    gains = (_REFERENCE_GREY_LEVEL / illumination) ** _ILLUMINATION_EXPONENT
    return np.asarray(np.minimum(images * gains, 255), np.float32)


def align_faces(face_crops: FaceCrops) -> Float32Array:
    """Return the network inputs (n, SIDE_PX, SIDE_PX) for `face_crops`.

    Each face is warped by the least-squares similarity transform from its landmarks to `_REFERENCE_LANDMARKS`.
    """
    poses = fit_template_poses(face_crops.landmarks, _REFERENCE_LANDMARKS, _LANDMARK_WEIGHTS)
    return face_crops.extract_patches(poses[:, :1], poses[:, 1:], SIDE_PX)[:, 0]
