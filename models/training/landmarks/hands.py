"""Synthetic hands, which teach the occlusion outputs what masks and sunglasses do not: occluders made of skin."""

import math
from functools import cache

import numpy as np
import scipy

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array

_SPRITE_COUNT = 400
_SPRITE_PX = 128
_FACE_PX = 52  # side of the face square in a sprite; about that of the sparse network's patch
_AXIS = (np.arange(_SPRITE_PX) - (_SPRITE_PX - 1) / 2) / _FACE_PX
_GRID = _AXIS + 1j * _AXIS[:, None]


def paste_hand(patch: Float32Array, opacity: Float32Array, position_px: complex, rng: np.random.Generator) -> None:
    """Draw a random hand on `patch` (side, side) with its fingers over `position_px`, and add it to `opacity`."""
    side = len(patch)
    left, top = np.clip(_SPRITE_PX // 2 - np.array([position_px.real, position_px.imag]), 0, _SPRITE_PX - side)
    sprite = _render_sprites()[rng.integers(_SPRITE_COUNT)]
    hand_opacity, transmission, shading = sprite[:, int(top) : int(top) + side, int(left) : int(left) + side]
    skin_level = patch[side // 3 : 2 * side // 3, side // 4 : -side // 4].mean() * math.exp(rng.normal(0.05, 0.17))
    patch[:] = patch * transmission + skin_level * shading
    np.maximum(opacity, hand_opacity, out=opacity)


@cache
def _render_sprites() -> Float32Array:
    rng = np.random.default_rng(0)
    return np.array([_render_hand(rng) for _ in range(_SPRITE_COUNT)], np.float32)


def _render_hand(rng: np.random.Generator) -> Float64Array:
    """Return the opacity, the background's transmission and the premultiplied shading (3, rows, columns) of a hand.

    Lengths are in face squares. The fingers cross the centre of the sprite, and mostly point up or sideways.
    """
    grid = _GRID * np.exp(1j * rng.normal(math.pi / 2, 1.1))  # the fingers point along the real axis
    radius = rng.uniform(0.045, 0.07)
    finger_count = rng.choice([1, 2, 3, 4], p=[0.2, 0.15, 0.15, 0.5])
    knuckle_x = -rng.uniform(0.2, 0.45)
    fan_angle = rng.uniform(0, 0.55) ** 2
    reach = rng.uniform(0.03, 0.3)
    capsules = [(complex(knuckle_x - 0.8, rng.normal(0, 0.2)), complex(knuckle_x - 0.1, 0), 4 * radius)]
    for offset in rng.permutation(np.arange(finger_count) - (finger_count - 1) / 2):
        knuckle = complex(knuckle_x - 0.05, 1.9 * radius * offset)
        length = reach - knuckle_x - 0.03 * offset**2 + rng.normal(0, 0.03)
        capsules.append((knuckle, knuckle + length * np.exp(1j * (fan_angle * offset + rng.normal(0, 0.05))), radius))
    lamp = complex(*rng.normal(0, 0.2, 2))
    edge_darkness = rng.uniform(0.1, 0.55)
    opacity = np.zeros(_GRID.shape)
    shading = np.zeros(_GRID.shape)
    for start, end, capsule_radius in capsules:
        normals = _compute_capsule_offsets(grid, start, end, rng.normal(0, 0.25)) / capsule_radius
        coverage = ((1 - abs(normals)) * capsule_radius * _FACE_PX + 0.5).clip(0, 1)
        brightness = 1.1 - edge_darkness * abs(normals) ** 3 + (normals * lamp).real + rng.normal(0, 0.04)
        brightness += rng.uniform(-0.1, 0.3) * np.exp(-(abs((grid - end) / (0.6 * radius)) ** 4))  # the nail
        shading += coverage * (brightness.clip(0.1) - shading)
        opacity += coverage * (1 - opacity)
    texture = scipy.ndimage.gaussian_filter(rng.normal(0, rng.uniform(0.1, 0.5), _GRID.shape), rng.uniform(1, 2.5))
    shadow = np.roll(scipy.ndimage.gaussian_filter(opacity, rng.uniform(1, 3)), rng.integers(-2, 4, 2), (0, 1))
    layers = np.array([opacity, (1 - opacity) * (1 - rng.uniform(0, 0.7) * shadow), shading * (1 + texture)])
    return np.asarray(scipy.ndimage.gaussian_filter(layers, rng.uniform(0.3, 0.9), axes=(1, 2)))


def _compute_capsule_offsets(grid: ComplexArray, start: complex, end: complex, curvature: float) -> ComplexArray:
    """Return the vector to each point of `grid` from the nearest point of a slightly bent segment."""
    fractions = ((grid - start) / (end - start)).real.clip(0, 1)
    return np.asarray(grid - start - (end - start) * (fractions + 1j * curvature * fractions * (1 - fractions)))
