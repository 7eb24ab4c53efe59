"""Shading of a generic head by a lamp, for relighting training images."""

import numpy as np
import scipy

from facespace.core.arrays import Float32Array, Float64Array
from facespace.core.match.face_crops import CROP_PX, CROP_SCALE

_PIXEL_SIZE = CROP_SCALE / CROP_PX  # in face sides, like all lengths here
_COORDINATES = (np.arange(CROP_PX) + 0.5) * _PIXEL_SIZE - CROP_SCALE / 2
_PENUMBRA_STD = 0.02
_BUMPS = (  # x, y, width, height and depth of the nose's tip and bridge, the eye sockets and the lips
    (0, 0.04, 0.05, 0.06, 0.11),
    (0, -0.08, 0.035, 0.09, 0.05),
    (0.19, -0.16, 0.09, 0.055, -0.06),
    (0, 0.255, 0.12, 0.05, 0.025),
)


def render_shading(azimuth: float, elevation: float, relief: float = 1) -> Float32Array:
    """Return the fraction (CROP_PX, CROP_PX) of a lamp's light that reaches each pixel of a face crop.

    The lamp's angles are in radians, and (0, 0) is at the camera. `relief` scales the depth of the nose, the eye
    sockets and the lips. The result includes cast shadows.
    """
    depth = _compute_head_depth(relief)
    lamp_x = np.sin(azimuth) * np.cos(elevation)
    lamp_y = -np.sin(elevation)
    lamp_z = np.cos(azimuth) * np.cos(elevation)
    slope_y, slope_x = np.gradient(depth, _PIXEL_SIZE)
    light = np.maximum(lamp_z - lamp_x * slope_x - lamp_y * slope_y, 0) / np.sqrt(1 + slope_x**2 + slope_y**2)
    for distance in np.linspace(0.02, 0.5, 16):
        shifts = np.rint(-distance / _PIXEL_SIZE * np.array([lamp_y, lamp_x])).astype(int)
        light *= np.roll(depth, tuple(shifts), (0, 1)) < depth + distance * lamp_z + 0.01
    return np.asarray(scipy.ndimage.gaussian_filter(light, _PENUMBRA_STD / _PIXEL_SIZE), np.float32)


def _compute_head_depth(relief: float) -> Float64Array:
    x, y = np.meshgrid(_COORDINATES, _COORDINATES)
    depth: Float64Array = 0.42 * np.sqrt(np.maximum(1 - (x / 0.5) ** 2 - ((y + 0.05) / 0.8) ** 2, 0))
    for centre_x, centre_y, width, height, bump_depth in _BUMPS:
        squared_distances = ((abs(x) - centre_x) / width) ** 2 + ((y - centre_y) / height) ** 2
        depth += relief * bump_depth * np.exp(-0.5 * squared_distances)
    return depth
