"""Synthetic diagrams and text: negatives that photographs do not supply, such as a ring with a word in it."""

import numpy as np

from facespace.core.arrays import Float64Array, UInt8Array

_SIDE_PX = 256
_SHAPE_COUNT_RANGE = (1, 14)
_TEXT_HEIGHT_RANGE_PX = (8, 60)


def draw_diagram(rng: np.random.Generator) -> UInt8Array:
    """Return a square greyscale image of random ellipses, boxes and lines, and rows of letter-like strokes."""
    coverage = np.zeros((_SIDE_PX, _SIDE_PX))
    shape_count = int(_sample_log_uniform(_SHAPE_COUNT_RANGE, rng))
    for _ in range(shape_count):
        radius = rng.uniform(0.1, 0.45) * _SIDE_PX / shape_count**0.5
        centre = complex(*rng.uniform(radius, _SIDE_PX - radius, 2))
        stroke_width = _sample_log_uniform((0.015, 0.2), rng) * radius
        _draw_shape(coverage, centre, radius, stroke_width, rng)
        offset = complex(*rng.normal(0, 0.3 * radius, 2))
        if rng.random() < 0.5:  # a labelled node
            _draw_word(coverage, centre + offset, rng.uniform(0.08, 0.25) * radius, int(rng.integers(1, 7)), rng)
        elif rng.random() < 0.7:  # a nested shape, as in an icon or a dial
            _draw_shape(coverage, centre + offset * rng.integers(2), rng.uniform(0.1, 0.7) * radius, stroke_width, rng)
    if rng.random() < 0.25:  # a paragraph
        height = _sample_log_uniform(_TEXT_HEIGHT_RANGE_PX, rng)
        for y in np.arange(rng.uniform(0, _SIDE_PX / 2), _SIDE_PX, 1.5 * height)[:5]:
            _draw_word(coverage, complex(_SIDE_PX / 2, y), height, int(_SIDE_PX / height), rng)
    background, foreground = rng.permutation([rng.uniform(0, 110), rng.uniform(170, 255)])
    pixels = background + (foreground - background) * coverage + rng.normal(0, rng.uniform(0, 3), coverage.shape)
    return np.asarray(np.rint(pixels.clip(0, 255)), np.uint8)


def _draw_word(
    coverage: Float64Array, centre: complex, height: float, glyph_count: int, rng: np.random.Generator
) -> None:
    stroke_width = rng.uniform(0.05, 0.15) * height
    for glyph_centre in centre + 0.9 * height * (np.arange(glyph_count) - (glyph_count - 1) / 2):
        for _ in range(rng.integers(1, 3)):
            offset = complex(*rng.normal(0, 0.1 * height, 2))
            _draw_shape(coverage, glyph_centre + offset, rng.uniform(0.25, 0.45) * height, stroke_width, rng)


def _draw_shape(
    coverage: Float64Array, centre: complex, radius: float, stroke_width: float, rng: np.random.Generator
) -> None:
    """Add an anti-aliased ellipse, box or line to `coverage`, whose values are from 0 to 1."""
    extent = 1.5 * radius + stroke_width + 1
    left, right, top, bottom = (
        int(np.clip(value + sign * extent, 0, _SIDE_PX)) for value in (centre.real, centre.imag) for sign in (-1, 1)
    )
    rotation = np.exp(1j * (np.pi / 2 * rng.integers(2) if rng.random() < 0.7 else rng.uniform(0, np.pi)))
    points = (np.arange(left, right) + 1j * np.arange(top, bottom)[:, None] - centre) * rotation
    x = abs(points.real)
    y = abs(points.imag)
    aspect_ratio = min(1, rng.uniform(0.5, 1.5))
    signed_distances = (
        np.hypot(x, y / aspect_ratio) - radius,
        np.maximum(x - radius, y - aspect_ratio * radius),
        np.hypot(np.maximum(x - radius, 0), y),
    )[rng.choice(3, p=(0.5, 0.25, 0.25))]
    distances = signed_distances if rng.random() < 0.2 else abs(signed_distances)  # filled or outlined
    region = coverage[top:bottom, left:right]
    np.maximum(region, (max(stroke_width, 1) / 2 + 0.5 - distances).clip(0, 1), out=region)


def _sample_log_uniform(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))
