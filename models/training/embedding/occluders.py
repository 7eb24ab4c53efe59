"""Training of the matcher's occlusion network, on faces behind random shapes and patterns.

These occluders are more varied than those of `Augmenter`, so that the network also detects the ones that the embedding
network has not learnt to ignore.
"""

import math
from functools import partial
from pathlib import Path

import numpy as np
import scipy

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array
from facespace.core.geometry.pose import FRONTAL_LANDMARKS
from facespace.core.match.occlusion import INPUT_PX, INPUT_SPAN, LAYERS, MAP_SIDE, OcclusionNetwork, standardise_inputs
from facespace.models.occlusion_file import collect_occlusion_arrays, read_occlusion_network
from facespace.models.training.trainer import Batch, Trainer

_STEP_COUNT = 1400
_BATCH_SIZE = 96
_SHAPE_COUNT = 12_000
_SHAPES_PER_PATTERN = 4
_OCCLUDER_PROBABILITIES = (0.6, 0.15)  # of a first and a second occluder on a face
_PIXEL_SIZE = INPUT_SPAN / INPUT_PX  # in face squares, like all lengths here
_COORDINATES = (np.arange(INPUT_PX) + 0.5) * _PIXEL_SIZE - INPUT_SPAN / 2
_POSITIONS = _COORDINATES + 1j * _COORDINATES[:, None]


def train_occlusion_network(
    inputs: Float32Array, step_multiplier: float, seed: int, checkpoint_path: Path
) -> OcclusionNetwork:
    """Train on the faces in `inputs` (n, INPUT_PX, INPUT_PX), most of which must be unoccluded."""
    rng = np.random.default_rng(seed)
    step_count = math.ceil(step_multiplier * _STEP_COUNT)
    shape_count = min(_SHAPE_COUNT, step_count * _BATCH_SIZE)
    shapes = np.array([_draw_shape(rng) for _ in range(shape_count)], np.float32)
    patterns = np.array([_draw_pattern(inputs, rng) for _ in range(shape_count // _SHAPES_PER_PATTERN)], np.float32)
    trainer = Trainer(LAYERS, 1, MAP_SIDE**2, step_count, seed)
    trainer.run_steps(step_count, partial(_sample_batch, inputs, shapes, patterns), checkpoint_path, "occlusion")
    trained_network = OcclusionNetwork(trainer.export_network(), *trainer.export_head())
    # Thresholds are fitted to the result, so it must have the rounded values that the model file stores.
    return read_occlusion_network(collect_occlusion_arrays(trained_network))


def _sample_batch(
    inputs: Float32Array, shapes: Float32Array, patterns: Float32Array, rng: np.random.Generator
) -> Batch:
    """Paste random `shapes`, filled with random `patterns`, on random `inputs`. The targets are the occlusion maps."""
    faces = rng.choice(inputs, _BATCH_SIZE)
    faces[::2] = faces[::2, :, ::-1]
    coverage = np.zeros_like(faces)
    for probability in _OCCLUDER_PROBABILITIES:
        rows = np.flatnonzero(rng.random(_BATCH_SIZE) < probability)
        selected_shapes = rng.choice(shapes, len(rows))
        opacities = np.minimum(rng.uniform(0.6, 3, (len(rows), 1, 1)), 1)
        faces[rows] += opacities * selected_shapes * (rng.choice(patterns, len(rows)) - faces[rows])
        coverage[rows] = np.maximum(coverage[rows], selected_shapes)
    cells = coverage.reshape(_BATCH_SIZE, MAP_SIDE, INPUT_PX // MAP_SIDE, MAP_SIDE, -1)
    targets = cells.mean(axis=(2, 4), dtype=np.float64).reshape(_BATCH_SIZE, -1)
    return Batch(standardise_inputs(faces), targets, np.zeros_like(targets), np.ones_like(targets))


def _draw_shape(rng: np.random.Generator) -> Float64Array:
    """Return the fraction (INPUT_PX, INPUT_PX) of each pixel that a random occluder covers."""
    positions = (_POSITIONS - complex(*rng.normal(0, 0.03, 2))) * np.exp(complex(*rng.normal(0, 0.08, 2)))
    right_eye, left_eye, _, mouth = FRONTAL_LANDMARKS
    match rng.choice(["sticker", "mask", "sunglasses", "bar", "cut-out"], p=[0.42, 0.11, 0.2, 0.1, 0.17]):
        case "sticker":
            centre = rng.choice([mouth, *FRONTAL_LANDMARKS, *rng.uniform(-0.5, 0.5, (4, 2)) @ [1, 1j]])
            offsets = (positions - centre) * np.exp(1j * rng.normal(0, 0.5))
            radii = rng.uniform(0.07, 0.3) * complex(1, rng.uniform(0.5, 1.1))
            depths = _compute_depths(offsets, radii, rng, lobe_amplitude=0.3 * (rng.random() < 1 / 3))
        case "mask":
            radii = complex(rng.uniform(0.28, 0.55), rng.uniform(0.15, 0.35))
            depths = _compute_depths(positions - rng.uniform(0.22, 0.4) * 1j, radii, rng)
        case "sunglasses":
            offsets = abs(positions.real) + 1j * positions.imag - left_eye - 0.01j
            lenses = _compute_depths(offsets, complex(rng.uniform(0.11, 0.21), rng.uniform(0.07, 0.16)), rng)
            bridge = rng.uniform(0, 0.025) - abs(offsets.imag + 0.03)
            depths = np.maximum(lenses, np.minimum(bridge, rng.uniform(0.1, 0.5) - abs(positions.real)))
        case "bar":
            centre_y = rng.choice([right_eye.imag, mouth.imag, rng.uniform(-0.55, 0.55)])
            offsets = positions * np.exp(1j * rng.choice([0, 0, rng.uniform(0, np.pi)])) - 1j * centre_y
            depths = np.minimum(rng.uniform(0.03, 0.16) - abs(offsets.imag), rng.uniform(0.25, 1.2) - abs(offsets.real))
        case _:
            radii = rng.uniform(0.33, 0.8) * complex(1, rng.choice([1, 1.25]))
            depths = -_compute_depths(positions - complex(*rng.normal(0, 0.06, 2)), radii, rng)
    return np.asarray(np.clip(0.5 + depths / (_PIXEL_SIZE * rng.uniform(1, 2)), 0, 1))


def _compute_depths(
    offsets: ComplexArray, radii: complex, rng: np.random.Generator, *, lobe_amplitude: float = 0
) -> Float64Array:
    """Return the approximate distance by which each of `offsets` is inside a random superellipse.

    `radii` is half its width + half its height * 1j. `lobe_amplitude` makes it a star.
    """
    exponent = rng.choice([2, 2, rng.uniform(1.2, 4), 8])
    norms = (abs(offsets.real / radii.real) ** exponent + abs(offsets.imag / radii.imag) ** exponent) ** (1 / exponent)
    outline = 1 + lobe_amplitude * np.cos(rng.integers(3, 8) * np.angle(offsets) + rng.uniform(0, math.tau))
    return np.asarray((outline - norms) * min(radii.real, radii.imag))


def _draw_pattern(inputs: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Return the grey levels of an occluder: a constant, a two-tone pattern, or a displaced part of `inputs`."""
    first_level, second_level = np.clip(rng.uniform(-40, 295, 2), 0, 255) * rng.choice([1, 1, 1, 0.2])
    noise = scipy.ndimage.gaussian_filter(rng.standard_normal(_POSITIONS.shape), np.exp(rng.uniform(-0.7, 2, 2)))
    phases = _POSITIONS * np.exp(1j * rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])) * rng.uniform(15, 90)
    match rng.choice(["flat", "texture", "print", "stripes", "checks", "photo"], p=[0.3, 0.15, 0.2, 0.12, 0.05, 0.18]):
        case "flat":
            weights = np.zeros_like(noise)
        case "texture":
            weights = np.clip(0.3 + rng.uniform(0.03, 0.5) * noise / noise.std(), 0, 1)
        case "print":
            weights = noise > rng.uniform(0, 1.5) * noise.std()
        case "stripes":
            weights = np.sin(phases.real) > rng.uniform(0, 0.9)
        case "checks":
            weights = np.sin(phases.real) * np.sin(phases.imag) > rng.uniform(0, 0.6)
        case _:
            photo = np.rot90(rng.choice(inputs), int(rng.integers(4)))
            return np.roll(photo, rng.integers(INPUT_PX, size=2), (0, 1))
    levels = first_level + (second_level - first_level) * weights
    return np.asarray(scipy.ndimage.gaussian_filter(levels, rng.uniform(0.3, 0.8)), np.float32)
