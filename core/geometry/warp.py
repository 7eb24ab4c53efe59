"""Bicubic resampling of output images. It is several times as fast as Pillow's `Image.transform`."""

import numpy as np
from numpy.typing import NDArray

from facespace.core.arrays import UInt8Array
from facespace.core.kernels.jit import kernel

_PADDING_PX = 3  # holds all four taps of a sample that is one pixel outside the image


def warp_channel(pixels: UInt8Array, origin: complex, step: complex, size: tuple[int, int]) -> UInt8Array:
    """Return an image of `size` (width, height), whose point p is the point `origin + step * p` of `pixels`.

    `pixels` is (height, width). Samples outside it repeat the nearest edge pixel.
    """
    padded = np.pad(np.ascontiguousarray(pixels), _PADDING_PX, "edge")
    # Element i holds pixels i to i + 3, so that one load fetches a row of taps.
    quads = np.ndarray(padded.size - 3, "<u4", padded.data, strides=(1,))
    first_sample = origin + (step - 1) * (0.5 + 0.5j)  # in pixel indices
    warped = np.empty(size[::-1], np.uint8)
    _warp_quads(quads, pixels.shape[0], pixels.shape[1], complex(first_sample), complex(step), warped)
    return warped


def compile_warp_kernel() -> None:
    """Compile the kernel, or load it from the kernel cache."""
    warp_channel(np.zeros((1, 1), np.uint8), 0j, 1, (1, 1))


@kernel
def _warp_quads(
    quads: NDArray[np.uint32], height: int, width: int, first_sample: complex, step: complex, warped: UInt8Array
) -> None:
    """Fill each row of `warped` in three flat loops, so that all but the loads are vectorised."""
    column_count = warped.shape[1]
    row_stride = np.uint64(width + 2 * _PADDING_PX)
    fractions = np.empty((2, column_count), np.float32)
    corners = np.empty((2, column_count), np.uint32)  # the first tap in the padded image
    taps = np.empty((4, column_count), np.uint32)
    for row in range(len(warped)):
        start = first_sample + 1j * step * row
        for axis in range(2):
            first, increment, length = (start.imag, step.imag, height) if axis else (start.real, step.real, width)
            for column in range(column_count):
                position = min(max(first + increment * np.int32(column), -1.0), float(length))
                fractions[axis, column] = position - np.floor(position)
                corners[axis, column] = np.int32(np.floor(position) + (_PADDING_PX - 1))
        for column in range(column_count):
            offset = corners[1, column] * row_stride + corners[0, column]
            for tap_row in range(4):
                taps[tap_row, column] = quads[offset + np.uint64(tap_row) * row_stride]
        for column in range(column_count):
            fraction_x = fractions[0, column]
            value = _interpolate(
                _interpolate_quad(taps[0, column], fraction_x),
                _interpolate_quad(taps[1, column], fraction_x),
                _interpolate_quad(taps[2, column], fraction_x),
                _interpolate_quad(taps[3, column], fraction_x),
                fractions[1, column],
            )
            warped[row, column] = np.int32(min(max(value + np.float32(0.5), np.float32(0)), np.float32(255)))


@kernel
def _interpolate_quad(quad: np.uint32, fraction: np.float32) -> np.float32:
    return _interpolate(
        np.float32(np.uint8(quad)),
        np.float32(np.uint8(quad >> 8)),
        np.float32(np.uint8(quad >> 16)),
        np.float32(np.uint8(quad >> 24)),
        fraction,
    )


@kernel
def _interpolate(
    first: np.float32, second: np.float32, third: np.float32, fourth: np.float32, fraction: np.float32
) -> np.float32:
    """Return the Catmull-Rom spline of four equally spaced values, at `fraction` between `second` and `third`."""
    slope = third - second
    start_curvature = slope - (second - first)
    end_curvature = fourth - third - slope
    curvature = start_curvature + fraction * (end_curvature - start_curvature)
    return second + fraction * (slope - np.float32(0.5) * (np.float32(1) - fraction) * curvature)
