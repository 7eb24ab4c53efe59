"""Convert a region of a frame in any Pillow mode to opaque 8-bit sRGB or greyscale."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from facespace.app.imaging.colour import SrgbConverter
from facespace.app.imaging.orientation import Box
from facespace.core.arrays import Float32Array

_STRIP_PIXELS = 1 << 20  # pixel count per strip, which avoids copying the full frame


def convert_region(frame: Image.Image, mode: str, box: Box, srgb_converter: SrgbConverter | None) -> Image.Image:
    """Return the region `box` of `frame` in `mode` (L or RGB), with transparency composited over white.

    The result is `frame` itself if that needs no conversion.
    """
    is_high_bit_depth = frame.mode.startswith(("I", "F"))
    if not (srgb_converter or is_high_bit_depth or frame.has_transparency_data or frame.mode in ("LAB", "CMYK")):
        region = frame if box == (0, 0, *frame.size) else frame.crop(box)
        return region if region.mode == mode else region.convert(mode)
    black_level, white_level = _estimate_value_range(frame) if is_high_bit_depth else (0, 255)
    gain = 255 / (white_level - black_level)
    image = Image.new(mode, (box[2] - box[0], box[3] - box[1]), "white")
    for row, strip in _iterate_strips(frame, box):
        mask = None
        if is_high_bit_depth:  # Pillow's conversion would clip the values instead of scaling them.
            strip = Image.fromarray(np.rint(_to_finite_array(strip) * gain - black_level * gain).astype(np.uint8))
        elif frame.has_transparency_data:
            strip = mask = strip.convert("RGBA")
        elif not srgb_converter:
            strip = strip.convert("RGB")
        if srgb_converter:
            strip = srgb_converter(strip)
        image.paste(strip if strip.mode == mode else strip.convert(mode), (0, row), mask)
    return image


def _iterate_strips(frame: Image.Image, box: Box) -> Iterator[tuple[int, Image.Image]]:
    """Yield the horizontal strips of `box`, each preceded by its row offset within `box`."""
    left, top, right, bottom = box
    rows_per_strip = max(1, _STRIP_PIXELS // (right - left))
    for start_row in range(top, bottom, rows_per_strip):
        yield start_row - top, frame.crop((left, start_row, right, min(start_row + rows_per_strip, bottom)))


def _to_finite_array(strip: Image.Image) -> Float32Array:
    values = np.array(strip, np.float32)
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0) if strip.mode == "F" else values


def _estimate_value_range(frame: Image.Image) -> tuple[float, float]:
    """Return the black and white levels of a `frame` with more than 8 bits per sample.

    For integer samples, white is the maximum of the smallest common bit depth that contains every value.
    """
    min_value = 0.0
    max_value = 0.0
    for _, strip in _iterate_strips(frame, (0, 0, *frame.size)):
        values = _to_finite_array(strip)
        min_value = min(min_value, float(values.min()))
        max_value = max(max_value, float(values.max()))
    white_levels = (1,) if frame.mode == "F" else (1, 255, 1023, 4095, 16383, 32767 if min_value < 0 else 65535, 65535)
    return min_value, next((level for level in white_levels if max_value <= level), max_value)
