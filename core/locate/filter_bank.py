"""Stage 1: a bank of correlation filters, one per roll angle, scans the image at every scale."""

import cmath
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from facespace.core.arrays import ComplexArray, Float64Array, IndexArray, QuantisedArray, UInt8Array
from facespace.core.geometry.pyramid import Pyramid, sample_patches
from facespace.core.kernels.convolution import PackedNetwork, run_layers
from facespace.core.kernels.jit import inline_ir, kernel
from facespace.core.kernels.simd import I8, I64, LANES, load_unaligned
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT, Layer, Network
from facespace.core.network.normalise import LOCAL_MARGIN, apply_log_transform, normalise_local_contrast

FILTER_COUNT = LANES
# If `angle_count` is less than FILTER_COUNT, the next three filters are interpolating filters (thesis 5.7). They output
# the pose delta from a feature-map position to the face, times DELTA_GAIN: dx and dy in face squares, and log scale.
DELTA_GAIN = 4.0
# Largest face scale, relative to the shorter side of the image. A close-up face may extend beyond the image.
MAX_FACE_RATIO = 1.2
# The range of the first scale starts at this multiple of `min_face`, because no finer scale can detect a missed face.
_MIN_FACE_RATIO = 0.91
# Width, in face squares, of the border that is not scanned. Most of a face centred there would be outside the image.
_BORDER_RATIO = 0.25
# Side of a tile, in feature-map positions. A tile fits the CPU cache, and memory use is independent of the image size.
_TILE_SIZE = 96

# The larger of these two priors is added to a peak's height, in units where the target is +1 for faces and -1 for
# background. Most faces are upright and large scales have few positions, so weaker peaks of both kinds are retained.
_UPRIGHT_PRIOR = 0.5  # applies to filter 0
_SIZE_PRIOR = 0.28  # multiplies log(140 * face area / image area)

type Peaks = tuple[ComplexArray, Float64Array]  # poses (n, 2) and margins (n,)
type _ScanConfig = tuple[int, int, float, float, bool]  # stride, receptive_field, face_px, scale_step, log_intensity


@dataclass(frozen=True)
class FilterBank:
    network: Network
    filters: Layer
    face_px: float  # side of the face square that the filters are designed for, in pixels
    threshold: float
    angle_count: int  # filter k detects faces rotated clockwise by 360 * k / angle_count degrees
    scale_step: float  # ratio between consecutive scales of the scan
    log_intensity: bool  # whether the network input is the logarithm of intensity

    @cached_property
    def correlator(self) -> Network:
        """The feature network with the filters appended as its last layer."""
        return Network((*self.network.layers, self.filters))

    def find_peaks(
        self,
        pyramid: Pyramid,
        min_face: float,
        max_angle: float = 180,
        threshold_offset: float = 0.0,
        x_axis: complex = 1,
        scale_step: float | None = None,
    ) -> Peaks:
        """Return the poses and margins of the local correlation maxima over position and angle at each scale.

        `min_face` is in pixels and `max_angle` in degrees. A margin is the height of a peak above
        `threshold - threshold_offset`. The scan's rows run along the unit vector `x_axis`, so that filter 0, which is
        trained on the most faces and is the most sensitive, detects the faces with that roll. Poses and `max_angle` are
        relative to the image, whatever `x_axis` is. A `scale_step` below the bank's own finds more faces, at more cost.
        """
        correlator = self.correlator
        scale_step = scale_step or self.scale_step
        return _scan_image(
            pyramid.pixels,
            pyramid.octaves,
            correlator.packed,
            (correlator.stride, correlator.receptive_field, float(self.face_px), scale_step, self.log_intensity),
            self.angle_count,
            self.threshold - threshold_offset,
            float(min_face),
            float(max_angle),
            complex(x_axis),
        )


@kernel
def _scan_image(
    pixels: UInt8Array,
    octaves: IndexArray,
    network: PackedNetwork,
    config: _ScanConfig,
    angle_count: int,
    threshold: float,
    min_face: float,
    max_angle: float,
    x_axis: complex,
) -> Peaks:
    stride, receptive_field, face_px, scale_step, log_intensity = config
    width = octaves[0, 0, 1]
    height = octaves[0, 0, 2]
    image_centre = complex(width, height) / 2
    scan_size = _compute_rotated_size(width, height, x_axis)
    padding = receptive_field - stride + 2 * LOCAL_MARGIN
    peaks = [(0j, 0j, 0.0) for _ in range(0)]  # an empty list whose element type Numba can infer
    thresholds = np.full(FILTER_COUNT, 255.0)  # quantised; 255 disables a filter
    tile_pose = np.empty((1, 2), np.complex128)
    image_indices = np.zeros(1, np.int64)
    no_blur = np.ones(1)
    no_skew = np.zeros(1, np.complex128)
    scale = min_face * _MIN_FACE_RATIO * math.sqrt(scale_step)
    while scale / math.sqrt(scale_step) <= MAX_FACE_RATIO * min(width, height):
        size_prior = _SIZE_PRIOR * max(0, math.log(140 * scale**2 / (width * height)))
        for angle_index in range(angle_count):
            roll = math.degrees(cmath.phase(x_axis * np.exp(2j * np.pi * angle_index / angle_count)))
            if round(abs(roll), 6) < max_angle + 180 / angle_count:
                thresholds[angle_index] = ZERO_POINT + QUANTISATION_SCALE * (
                    threshold - max(_UPRIGHT_PRIOR * (angle_index == 0), size_prior)
                )
        spacing = stride * scale / face_px  # image pixels between feature-map positions
        step = spacing * x_axis
        border = 2 * _BORDER_RATIO * scale
        map_height = max(1, math.ceil((scan_size.imag - border) / spacing))
        map_width = max(1, math.ceil((scan_size.real - border) / spacing))
        for top in range(0, map_height, _TILE_SIZE):
            for left in range(0, map_width, _TILE_SIZE):
                row_count = min(_TILE_SIZE, map_height - top)
                column_count = min(_TILE_SIZE, map_width - left)
                origin = image_centre + step * complex(2 * left + 1 - map_width, 2 * top + 1 - map_height) / 2
                tile_pose[0, 0] = origin + step * complex(column_count - 1, row_count - 1) / 2
                tile_pose[0, 1] = scale * x_axis
                tile_size = spacing * _compute_rotated_size(column_count, row_count, x_axis)
                if not _is_inside(tile_pose[0, 0] - image_centre, 2 * image_centre + tile_size):
                    continue
                tile_height = row_count * stride + padding
                tile_width = column_count * stride + padding
                tile = sample_patches(
                    pixels, octaves, image_indices, tile_pose, no_blur, no_skew, tile_height, tile_width, face_px
                )
                if log_intensity:
                    apply_log_transform(tile)
                responses = run_layers(normalise_local_contrast(tile), network)[0]
                for row, column, angle_index, margin in _find_local_maxima(responses, thresholds, angle_count):
                    position = origin + step * complex(column, row)
                    if _is_inside(position - image_centre, 2 * image_centre):
                        translation, log_scale = _decode_pose_delta(responses[row, column, angle_count:])
                        ratio = np.exp(complex(log_scale, 2 * np.pi * angle_index / angle_count))
                        peaks.append((position + tile_pose[0, 1] * translation, tile_pose[0, 1] * ratio, margin))
        scale *= scale_step
    poses = np.empty((len(peaks), 2), np.complex128)
    margins = np.empty(len(peaks))
    for index, (centre, scale_rotation, margin) in enumerate(peaks):
        poses[index, 0] = centre
        poses[index, 1] = scale_rotation
        margins[index] = margin / QUANTISATION_SCALE
    return poses, margins


@kernel
def _compute_rotated_size(width: int, height: int, x_axis: complex) -> complex:
    """Return width + height * 1j of the bounding box of a rectangle that is rotated by the unit vector `x_axis`."""
    cosine = abs(x_axis.real)
    sine = abs(x_axis.imag)
    return complex(cosine * width + sine * height, sine * width + cosine * height)


@kernel
def _is_inside(point: complex, size: complex) -> bool:
    """Return whether `point` is in the rectangle of `size` that is centred on 0."""
    return 2 * abs(point.real) <= size.real and 2 * abs(point.imag) <= size.imag


@kernel
def _decode_pose_delta(responses: QuantisedArray) -> tuple[complex, float]:
    """Return the translation and log scale from the interpolating filters' `responses`, or zeros if there are none."""
    if not len(responses):
        return 0j, 0.0
    dx = float(responses[0]) - ZERO_POINT
    dy = float(responses[1]) - ZERO_POINT
    log_scale = float(responses[2]) - ZERO_POINT
    return complex(dx, dy) / (QUANTISATION_SCALE * DELTA_GAIN), log_scale / (QUANTISATION_SCALE * DELTA_GAIN)


@kernel
def _find_local_maxima(
    responses: QuantisedArray, thresholds: Float64Array, angle_count: int
) -> list[tuple[int, int, int, float]]:
    """Return (row, column, angle index, margin) for each local maximum of `responses` above its filter's threshold.

    If adjacent responses are equal, only the first in index order is a maximum.
    """
    row_count, column_count, _ = responses.shape
    byte_thresholds = np.empty(FILTER_COUNT, np.uint8)
    for angle_index in range(FILTER_COUNT):
        byte_thresholds[angle_index] = min(max(thresholds[angle_index], 0), 255)
    peaks = [(0, 0, 0, 0.0) for _ in range(0)]
    for row in range(row_count):
        for column in range(column_count):
            mask = _compare_lanes(responses, (row * column_count + column) * FILTER_COUNT, byte_thresholds, 0)
            if mask:
                mask &= ~_compute_non_maximum_mask(responses, row, column)
                for angle_index in range(angle_count if mask else 0):
                    if mask >> angle_index & 1 and _is_local_maximum(responses, row, column, angle_index, angle_count):
                        margin = responses[row, column, angle_index] - thresholds[angle_index]
                        peaks.append((row, column, angle_index, margin))
    return peaks


@inline_ir
def _compare_lanes(typing_context: Any, left: Any, left_offset: Any, right: Any, right_offset: Any) -> Any:
    """Return a mask in which bit i < LANES is set if `left.flat[left_offset + i] > right.flat[right_offset + i]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left_vector, right_vector = (
            load_unaligned(
                builder, context.make_array(array_type)(context, builder, array).data, offset, ir.VectorType(I8, LANES)
            )
            for array_type, array, offset in ((left, *arguments[:2]), (right, *arguments[2:]))
        )
        is_greater = builder.icmp_unsigned(">", left_vector, right_vector)
        return builder.zext(builder.bitcast(is_greater, ir.IntType(LANES)), I64)

    return types.int64(left, types.int64, right, types.int64), generate_code


@kernel
def _compute_non_maximum_mask(responses: QuantisedArray, row: int, column: int) -> int:
    """Return a bit mask of the filters that have a larger response at a position adjacent to (`row`, `column`)."""
    row_count, column_count, _ = responses.shape
    mask = 0
    for y in range(max(row - 1, 0), min(row + 2, row_count)):
        for x in range(max(column - 1, 0), min(column + 2, column_count)):
            mask |= _compare_lanes(
                responses,
                (y * column_count + x) * FILTER_COUNT,
                responses,
                (row * column_count + column) * FILTER_COUNT,
            )
    return mask


@kernel
def _is_local_maximum(responses: QuantisedArray, row: int, column: int, angle_index: int, angle_count: int) -> bool:
    response = responses[row, column, angle_index]
    for y in range(max(row - 1, 0), min(row + 2, responses.shape[0])):
        for x in range(max(column - 1, 0), min(column + 2, responses.shape[1])):
            for neighbour_angle in range(angle_index - 1, angle_index + 2):
                neighbour = responses[y, x, neighbour_angle % angle_count]
                if neighbour > response or (
                    neighbour == response and (y, x, neighbour_angle % angle_count) < (row, column, angle_index)
                ):
                    return False
    return True
