"""Sharpness and exposure metrics of faces."""

import math
from typing import NamedTuple

import numpy as np

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.jit import kernel

# For each direction: dy, dx, and the median ratio of second to first derivative along it in unblurred faces.
_DIRECTIONS = ((0.0, 1.0, 0.751), (1.0, 0.0, 0.9), (1.0, 1.0, 0.944), (1.0, -1.0, 0.944))
_EXPOSURE_PATCH_SHAPE = (22, 18)  # spans the eyebrows to the mouth, and excludes the background
_HIGHLIGHT_QUANTILE = 0.98
_SATURATION_THRESHOLD = np.float32(245)  # grey level


class Exposure(NamedTuple):
    # Intensity of the highlights, in [0, 1]. Eyes, teeth and specular reflections depend on the illumination far more
    # than on skin tone.
    brightness: float
    saturated_fraction: float  # fraction of the face's pixels that are overexposed


def measure_sharpness(pyramid: Pyramid, poses: ComplexArray) -> Float64Array:
    """Return the sharpness (n,) of the faces at `poses` (n, 2). A typical image scores about 1.

    Sharpness is the RMS ratio of the second to the first derivative in the centre of the face. The minimum over four
    directions is used, because motion blur affects only one. The face is resampled to 32 pixels and the metric is a
    ratio, so it is independent of face size and exposure.
    """
    return _compute_sharpness(_extract_centre_patches(pyramid, poses, (26, 26)))


def measure_exposures(pyramid: Pyramid, poses: ComplexArray) -> list[Exposure]:
    """Return the exposure of each face at `poses` (n, 2)."""
    area = math.prod(_EXPOSURE_PATCH_SHAPE)
    sorted_patches = np.sort(_extract_centre_patches(pyramid, poses, _EXPOSURE_PATCH_SHAPE).reshape(len(poses), area))
    return [
        Exposure(
            brightness=intensities.item(int(_HIGHLIGHT_QUANTILE * area)) / 255,
            saturated_fraction=1 - int(intensities.searchsorted(_SATURATION_THRESHOLD)) / area,
        )
        for intensities in sorted_patches
    ]


def _extract_centre_patches(pyramid: Pyramid, poses: ComplexArray, shape: tuple[int, int]) -> Float32Array:
    return pyramid.extract_patches(poses, shape, 32, blur=np.full(len(poses), 0.7))


@kernel
def _compute_sharpness(patches: Float32Array) -> Float64Array:
    sharpness = np.full(len(patches), 1e6)
    for index in range(len(patches)):
        patch = patches[index]
        for dy, dx, median_ratio in _DIRECTIONS:
            gradient_energy = np.float32(1e-6)
            curvature_energy = np.float32(0)
            for y in range(1, len(patch) - 1):
                previous_pixels = patch[y - int(dy), 1 - int(dx) :]
                centre_pixels = patch[y, 1:]
                next_pixels = patch[y + int(dy), 1 + int(dx) :]
                for x in range(len(patch) - 2):
                    gradient_energy += (next_pixels[x] - previous_pixels[x]) ** 2
                    curvature_energy += (next_pixels[x] - centre_pixels[x] + previous_pixels[x] - centre_pixels[x]) ** 2
            sharpness[index] = min(sharpness[index], np.sqrt(curvature_energy / gradient_energy) / median_ratio)
    return sharpness
