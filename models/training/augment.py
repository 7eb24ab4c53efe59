"""Data augmentation for the locator, which simulates the degradations of real images.

Faces and negatives are augmented in the same way, so that an effect does not itself become evidence of a face.
Each effect modifies `patches` (k, side, side) in place. It receives the complex `positions` (k, side, side) of the
pixels and the `landmarks` (4, k, 1, 1), both in face coordinates, where the face square has side 1.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array
from facespace.core.geometry.pose import FRONTAL_LANDMARKS
from facespace.core.kernels.jit import kernel
from facespace.core.match.face_crops import CROP_PX, CROP_SCALE
from facespace.models.training.shading import render_shading

# Maps (low, high) to one uniform random value per patch, with shape (k, 1, 1).
type UniformSampler = Callable[[float, float], Float32Array]

_NOISE_TABLE = np.random.default_rng(0).standard_normal(1 << 16, np.float32)


def augment_patches(
    patches: Float32Array,
    face_poses: ComplexArray,
    landmarks: ComplexArray,
    face_px: float,
    probabilities: Float64Array,
    rng: np.random.Generator,
) -> Float64Array:
    """Apply at most one random effect and then photometric jitter to each of `patches` (n, side, side), in place.

    `face_poses` (n, 2) are in patch coordinates, with `face_px` pixels per unit. `landmarks` (n, 4) are in face
    coordinates. `probabilities` (n,) is the probability that each patch gets an effect.
    Returns the added occlusion (n, 2) of the eyes and the mouth: 1 if occluded, 0 if not, and NaN if unknown.
    """
    patch_count = len(patches)
    occlusion = np.zeros((patch_count, 2))
    cumulative_weights = np.cumsum([weight for _, weight, _ in _EFFECTS])
    effect_indices = np.searchsorted(cumulative_weights, rng.random(patch_count) / probabilities)
    for index, (apply_effect, _, effect_occlusion) in enumerate(_EFFECTS):
        rows = np.flatnonzero(effect_indices == index)
        if len(rows):
            selected_patches = patches[rows]
            selected_landmarks: NDArray[Any] = landmarks[rows, :, None, None].astype(np.complex64).swapaxes(0, 1)
            positions = _compute_positions(selected_patches, face_poses[rows], face_px)
            apply_effect(selected_patches, positions, selected_landmarks, _make_uniform_sampler(len(rows), rng))
            patches[rows] = selected_patches
            occlusion[rows] = effect_occlusion
    _apply_photometric_jitter(patches, rng.random((patch_count, 8), np.float32), _NOISE_TABLE, probabilities)
    return occlusion


def apply_side_lighting(
    patches: Float32Array, face_poses: ComplexArray, noses: ComplexArray, face_px: float, rng: np.random.Generator
) -> Float32Array:
    """Return `patches` of near-frontal faces lit by one lateral light source, with cast shadows of nose and brows.

    `noses` (n,) are the nose landmarks in face coordinates. The other parameters are as in `augment_patches`.
    """
    positions = _compute_positions(patches, face_poses, face_px) - (noses - FRONTAL_LANDMARKS[2])[:, None, None]
    columns, rows = (
        (CROP_PX * (0.5 + coordinate / CROP_SCALE)).astype(int).clip(0, CROP_PX - 1)
        for coordinate in (positions.real, positions.imag)
    )
    shading_maps = _compute_shading_maps()
    uniform = _make_uniform_sampler(len(patches), rng)
    illumination = shading_maps[rng.integers(len(shading_maps), size=(len(patches), 1, 1)), rows, columns]
    relit = patches * uniform(1, 1.5) * (illumination + uniform(0.05, 0.5) ** 2) ** uniform(0.6, 1)
    return np.asarray(relit, np.float32)


@cache
def _compute_shading_maps() -> Float32Array:
    azimuths = np.linspace(-1.7, 1.7, 16)
    return np.array([render_shading(azimuth, elevation) for azimuth in azimuths for elevation in (-0.5, 0, 0.4, 0.8)])


def _compute_positions(patches: Float32Array, face_poses: ComplexArray, face_px: float) -> NDArray[Any]:
    """Return the face coordinates of every pixel of `patches`."""
    side = patches.shape[1]
    poses = face_poses[:, :, None, None].astype(np.complex64)
    coordinates = ((np.arange(side) - (side - 1) / 2) / face_px).astype(np.float32)
    return np.asarray((coordinates + 1j * coordinates[:, None] - poses[:, 0]) / poses[:, 1])


def _make_uniform_sampler(patch_count: int, rng: np.random.Generator) -> UniformSampler:
    return lambda low, high: rng.uniform(low, high, (patch_count, 1, 1)).astype(np.float32)


def _blend_region(
    patches: Float32Array, signed_distance: Float32Array, colour: Float32Array, edge_width: float | Float32Array = 0.03
) -> None:
    """Blend `colour` into `patches` where `signed_distance` is positive, with a linear ramp of `edge_width`."""
    patches += np.clip(0.5 + signed_distance / edge_width, 0, 1) * (colour - patches)


def _add_occluder(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    """Draw a rotated rectangle that is filled with part of another patch or with a constant intensity."""
    offsets = (positions - uniform(-0.6, 0.6) - 1j * uniform(-0.6, 0.6)) * np.exp(1j * uniform(0, 6.3))
    signed_distance = np.minimum(uniform(0.12, 0.5) - abs(offsets.real), uniform(0.1, 0.3) - abs(offsets.imag))
    texture = np.roll(patches, (1, patches.shape[1] // 2), (0, 1)).swapaxes(1, 2)
    _blend_region(patches, signed_distance, np.where(uniform(0, 1) < 0.6, texture, uniform(0, 255)))


def _add_face_mask(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    """Draw a face mask of random intensity from the nose to the chin."""
    x = positions.real - 0.6 * landmarks[3].real
    y = positions.imag
    top_distance = y - landmarks[2].imag + uniform(-0.02, 0.16) - uniform(0, 0.5) * x**2
    outline_distance = 1 - abs(x / uniform(0.4, 0.52)) ** 3 - abs((y - 0.1) / uniform(0.45, 0.6)) ** 3
    texture = 1 + uniform(0, 0.12) * np.sin(uniform(10, 50) * y + uniform(-8, 8) * x) + uniform(-0.4, 0.4) * x
    _blend_region(patches, np.minimum(top_distance, outline_distance / 6), 250 * uniform(0.15, 1) ** 2 * texture)


def _sample_glasses_shape(
    positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> tuple[Float32Array, Float32Array]:
    """Return each pixel's signed distance to a lens edge (positive inside), and its distance to the bridge and arms.

    The centres of large lenses are offset from the eyes.
    """
    eye_centre = (landmarks[0] + landmarks[1]) / 2
    lens_offset = np.maximum(abs(landmarks[1] - landmarks[0]) / 2, 0.08) * uniform(1, 1.3)
    x = abs(positions.real - 0.8 * eye_centre.real - 0.2 * landmarks[2].real)
    half_width = lens_offset * uniform(0.7, 0.88)
    exponent = uniform(2, 4)
    half_height = half_width * uniform(0.5, 1)
    y = positions.imag - eye_centre.imag - uniform(0, 0.3) * half_height
    radius = (abs((x - lens_offset) / half_width) ** exponent + abs(y / half_height) ** exponent) ** (1 / exponent)
    bridge_distance = np.where((radius > 1) & (x < 0.47), abs(y + uniform(0.2, 0.7) * half_height), 1)
    return (1 - radius) * half_height, bridge_distance


def _add_glasses(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    lens_distance, bridge_distance = _sample_glasses_shape(positions, landmarks, uniform)
    _blend_region(patches, lens_distance, patches * uniform(0.8, 1.05))
    frame_distance = uniform(0.003, 0.02) - np.minimum(abs(lens_distance), bridge_distance)
    _blend_region(patches, frame_distance, patches * np.where(uniform(0, 1) < 0.8, uniform(0.05, 0.6), 1.4))


def _add_sunglasses(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    lens_distance, bridge_distance = _sample_glasses_shape(positions, landmarks, uniform)
    signed_distance = np.maximum(lens_distance, 0.012 - bridge_distance)
    _blend_region(patches, signed_distance, patches * uniform(0, 0.1) + uniform(0, 40))


def _add_shadow(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    """Darken one half of the face, as lateral lighting does. The shadow's edge passes near the nose."""
    rotated_positions = positions * np.exp(1j * uniform(-0.5, 0.5)) * np.sign(uniform(-1, 1))
    signed_distance: NDArray[Any] = rotated_positions.real + uniform(-0.15, 0.15)
    _blend_region(patches, signed_distance, patches * (0.03 + 0.4 * uniform(0, 1) ** 2), uniform(0.04, 0.34))


def _add_backlight(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    """Underexpose the head, and often the shoulders, against a bright background."""
    x = positions.real
    y = positions.imag
    head_distance = np.hypot((x + uniform(-0.08, 0.08)) / uniform(0.5, 0.8), (y + 0.1) / uniform(0.68, 1)) - 1
    body_distance = np.maximum(uniform(0.6, 1.5) - y, abs(x) - uniform(0.3, 1.2))
    patches[:] = np.rint(patches * np.exp(uniform(-2.9, -0.9)))
    background = np.minimum(uniform(180, 300) + patches, 255)
    background_distance = np.minimum(head_distance, body_distance)
    _blend_region(patches, background_distance, background, uniform(0.03, 0.15))


def _add_security_pattern(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    """Draw one or two sets of sinusoidal lines, like those printed over the face on an identity document."""
    opacity = uniform(0.15, 0.6)
    colour = np.where(uniform(0, 1) < 0.7, uniform(0, 100), 255)
    for is_enabled in (1, uniform(0, 1) < 0.5):
        rotated_positions = positions * np.exp(1j * uniform(0, 6.3))
        displacement = uniform(0, 0.08) * np.sin(uniform(3, 12) * rotated_positions.imag)
        phase = (rotated_positions.real + displacement) * 2 * np.pi / uniform(0.07, 0.3)
        patches += is_enabled * opacity * np.maximum(np.sin(phase + uniform(0, 6.3)), 0) ** 2 * (colour - patches)


def _crop_one_side(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    """Simulate an image border on one side, which may be as close as the face centre."""
    side = patches.shape[1]
    rotations = (4 * uniform(0, 1).ravel()).astype(int)
    border_distances = uniform(-0.03, 0.55).ravel()
    fill_values = uniform(-700, 255).ravel()  # a negative value selects edge replication
    for patch, patch_positions, rotation, border_distance, fill_value in zip(
        patches, positions, rotations, border_distances, fill_values, strict=True
    ):
        rotated_patch = np.rot90(patch, rotation)
        centre_column = np.rot90(patch_positions, rotation)[:, side // 2]
        pixel_size = abs(centre_column[1] - centre_column[0])
        border_row = min(int(abs(centre_column).argmin() + border_distance / pixel_size) + 1, side)
        rotated_patch[border_row:] = rotated_patch[border_row - 1] if fill_value < 0 else fill_value


def _crop_all_sides(
    patches: Float32Array, positions: ComplexArray, landmarks: ComplexArray, uniform: UniformSampler
) -> None:
    """Simulate a tight crop, or a face that is cut out and pasted on a plain background.

    Many training faces are tightly cropped, so borders must not predict the class.
    """
    side = patches.shape[1]
    extents = np.hstack([uniform(0.42, 0.8) for _ in range(4)]).reshape(-1, 2, 2) * [-1, 1]
    fill_values = uniform(-200, 255).ravel()  # a negative value selects edge replication
    for patch, patch_positions, extent, fill_value in zip(patches, positions, extents, fill_values, strict=True):
        centre = np.array(divmod(abs(patch_positions).argmin(), side))[:, None]
        pixel_size = abs(patch_positions[0, 1] - patch_positions[0, 0])
        rows, columns = (np.arange(side).clip(*bounds) for bounds in (centre + extent / pixel_size).round())
        patch[:] = patch[rows.astype(int)][:, columns.astype(int)]
        if fill_value >= 0:
            patch[rows != np.arange(side)] = patch[:, columns != np.arange(side)] = fill_value


_UNKNOWN = np.nan
_EFFECTS = (  # function, sampling weight, and occlusion of (eyes, mouth)
    (_add_glasses, 0.14, (0, 0)),
    (_add_sunglasses, 0.04, (1, 0)),
    (_add_face_mask, 0.08, (0, 1)),
    (_add_occluder, 0.18, (_UNKNOWN, _UNKNOWN)),
    (_add_shadow, 0.08, (0, 0)),
    (_add_backlight, 0.1, (0, 0)),
    (_add_security_pattern, 0.07, (0, 0)),
    (_crop_one_side, 0.15, (_UNKNOWN, _UNKNOWN)),
    (_crop_all_sides, 0.16, (0, 0)),
)


@kernel
def _apply_photometric_jitter(
    patches: Float32Array, random_values: Float32Array, noise_table: Float32Array, strengths: Float64Array
) -> None:
    """Apply a random tone curve, exposure, illumination gradient and noise to each of `patches`, in place.

    `random_values` (n, 8) are uniform in [0, 1). `strengths` (n,) scale the noise and the rate of extreme exposures.
    """
    patch_count, side, _ = patches.shape
    for index in range(patch_count):
        patch = patches[index]
        samples = random_values[index]
        strength = strengths[index]
        curvature = np.float32((1.6 * samples[0] - 0.8) / 255)
        gain = np.float32(0.6 + 0.55 * samples[2])
        if samples[1] < 0.14 * strength:
            gain = np.float32(0.08 + 0.4 * samples[2] if samples[1] < 0.1 * strength else 1.2 + 2 * samples[2] ** 2)
        gradient_x = np.float32((samples[3] - 0.5) * 1.2 / side)
        gradient_y = np.float32((samples[4] - 0.5) * 0.8 / side)
        noise_std = np.float32(strength * 6 * gain * samples[5] ** 4)
        for y in range(side):
            row = patch[y]
            noise = noise_table[int(samples[6] * (len(noise_table) - side * side)) + y * side :]
            row_illumination = np.float32(1 + gradient_y * (y - side / 2) - gradient_x * side / 2)
            for x in range(side):
                illumination = max(row_illumination + gradient_x * np.float32(x), np.float32(0.1))
                value = row[x] + curvature * row[x] * (np.float32(255) - row[x])
                value = value * illumination * gain + noise_std * noise[x]
                row[x] = min(max(value, np.float32(0)), np.float32(255))
