"""Greyscale image pyramids, and the extraction of rotated and scaled patches from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, IndexArray, UInt8Array
from facespace.core.kernels.jit import inline_ir, kernel
from facespace.core.kernels.simd import I8, I16, I64, load_unaligned, store_unaligned

_OCTAVE_COUNT = 14
_VECTOR_PIXELS = 32  # output pixels per vectorised downsampling operation
_MIN_SAMPLE_SPACING = 0.9  # a patch is sampled from the octave in which its pixels are 0.9 to 1.8 pixels apart
_BATCH_SAMPLES = 1024  # per pass of `sample_patches`, rounded up to whole rows; the buffers then fit the L1 cache


@dataclass(frozen=True)
class Pyramid:
    """The octaves of one or more greyscale images, stored in a single buffer."""

    pixels: UInt8Array
    octaves: IndexArray  # (images, octaves, 3): offset into `pixels`, width and height

    @classmethod
    def from_images(cls, images: Sequence[UInt8Array]) -> Pyramid:
        """Build the pyramid of `images`, each of shape (height, width). Their sizes may differ."""
        octaves, pixel_count = _compute_layout(np.array([image.shape for image in images]))
        # The buffer is padded because two-pixel loads and vector operations may run past the last pixel.
        pixels = np.empty(pixel_count + 2 * _VECTOR_PIXELS, np.uint8)
        for image, layout in zip(images, octaves, strict=True):
            pixels[layout[0, 0] : layout[1, 0]].reshape(image.shape)[:] = image
            _fill_octaves(pixels, layout)
        return cls(pixels, octaves)

    def get_size(self, image_index: int = 0) -> tuple[int, int]:
        """Return (width, height) of an image, in pixels."""
        return int(self.octaves[image_index, 0, 1]), int(self.octaves[image_index, 0, 2])

    def get_area(self) -> float:
        """Return the area of the first image, in pixels."""
        width, height = self.get_size()
        return float(width * height)

    def get_octave(self, octave: int, image_index: int = 0) -> UInt8Array:
        """Return a view of an image downsampled by a factor of 2**`octave`."""
        offset, width, height = self.octaves[image_index, octave]
        return self.pixels[offset : offset + width * height].reshape(height, width)

    def select_image(self, image_index: int) -> Pyramid:
        """Return a single-image pyramid that shares this pyramid's buffer."""
        return Pyramid(self.pixels, self.octaves[image_index : image_index + 1])

    def extract_patches(
        self,
        poses: ComplexArray,
        shape: tuple[int, int],
        face_px: float,
        *,
        image_indices: IndexArray | None = None,
        blur: Float64Array | None = None,
        skew: ComplexArray | None = None,
    ) -> Float32Array:
        """Return aligned patches (n, *shape) centred on `poses` (n, 2), with the face square `face_px` pixels wide.

        Samples outside the image repeat the nearest edge pixel. The keyword arguments have one entry per pose:
        `image_indices` selects the source image (default 0), `blur` is the factor by which the source octave may be
        coarser than necessary (default 1), and `skew` maps the patch point u to u + skew * conj(u) (default 0).
        """
        image_indices = np.zeros(len(poses), np.int64) if image_indices is None else image_indices
        blur = np.ones(len(poses)) if blur is None else blur
        skew = np.zeros(len(poses), np.complex128) if skew is None else skew
        poses = np.ascontiguousarray(poses)
        return sample_patches(self.pixels, self.octaves, image_indices, poses, blur, skew, *shape, float(face_px))

    def extract_aligned_crops(
        self, poses: ComplexArray, side: int, *, image_indices: IndexArray | None = None
    ) -> UInt8Array:
        """Return the face squares of `poses` (n, 2) as aligned 8-bit crops (n, side, side)."""
        return np.rint(self.extract_patches(poses, (side, side), side, image_indices=image_indices)).astype(np.uint8)


@kernel
def _compute_layout(shapes: IndexArray) -> tuple[IndexArray, int]:
    """Return `Pyramid.octaves` and the total pixel count for images of the given `shapes` (n, 2)."""
    octaves = np.empty((len(shapes), _OCTAVE_COUNT, 3), np.int64)
    pixel_count = 0
    for image_index in range(len(shapes)):
        height = shapes[image_index, 0]
        width = shapes[image_index, 1]
        for octave in range(_OCTAVE_COUNT):
            octaves[image_index, octave, 0] = pixel_count
            octaves[image_index, octave, 1] = width
            octaves[image_index, octave, 2] = height
            pixel_count += width * height
            width = (width + 1) // 2
            height = (height + 1) // 2
    return octaves, pixel_count


@kernel
def _fill_octaves(pixels: UInt8Array, layout: IndexArray) -> None:
    """Compute each octave of one image from the previous octave.

    The last vector store of a row overruns into the following pixels, which are overwritten afterwards.
    """
    for octave in range(1, len(layout)):
        source_offset = layout[octave - 1, 0]
        width = layout[octave - 1, 1]
        height = layout[octave - 1, 2]
        for y in range(layout[octave, 2]):
            top_offset = source_offset + 2 * y * width
            bottom_offset = source_offset + min(2 * y + 1, height - 1) * width
            output_offset = layout[octave, 0] + y * layout[octave, 1]
            for x in range(0, width // 2, _VECTOR_PIXELS):
                _downsample_rows(pixels, top_offset + 2 * x, bottom_offset + 2 * x, output_offset + x)
            if width % 2:
                pixels[output_offset + width // 2] = (
                    pixels[top_offset + width - 1] + pixels[bottom_offset + width - 1] + 1
                ) >> 1


@inline_ir
def _downsample_rows(typing_context: Any, pixels: Any, top_offset: Any, bottom_offset: Any, output_offset: Any) -> Any:
    """Write the rounded means of `_VECTOR_PIXELS` 2x2 blocks at `output_offset`.

    The two source rows start at `top_offset` and `bottom_offset`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = context.make_array(pixels)(context, builder, arguments[0]).data
        vector_type = ir.VectorType(I16, _VECTOR_PIXELS)
        low_byte_mask = ir.Constant(vector_type, [255] * _VECTOR_PIXELS)
        high_byte_shift = ir.Constant(vector_type, [8] * _VECTOR_PIXELS)
        mean_shift = ir.Constant(vector_type, [2] * _VECTOR_PIXELS)
        total = ir.Constant(vector_type, [2] * _VECTOR_PIXELS)  # half of the divisor, which rounds the mean
        for row_offset in arguments[1:3]:
            pairs = load_unaligned(builder, pointer, row_offset, vector_type)
            pair_sums = builder.add(builder.and_(pairs, low_byte_mask), builder.lshr(pairs, high_byte_shift))
            total = builder.add(total, pair_sums)
        means = builder.trunc(builder.lshr(total, mean_shift), ir.VectorType(I8, _VECTOR_PIXELS))
        store_unaligned(builder, pointer, arguments[3], means)

    return types.void(pixels, types.int64, types.int64, types.int64), generate_code


@inline_ir
def _load_pixel_pair(typing_context: Any, pixels: Any, offset: Any) -> Any:
    """Return pixels[offset] + 256 * pixels[offset + 1], using one unaligned load."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(pixels)(context, builder, arguments[0]).data
        return load_unaligned(builder, pointer, builder.zext(arguments[1], I64), I16)

    return types.uint16(pixels, types.uint32), generate_code


@kernel
def sample_patches(
    pixels: UInt8Array,
    octaves: IndexArray,
    image_indices: IndexArray,
    poses: ComplexArray,
    blur: Float64Array,
    skew: ComplexArray,
    row_count: int,
    column_count: int,
    face_px: float,
) -> Float32Array:
    """Implement `Pyramid.extract_patches` in a form that other kernels can call.

    Bilinear sampling is split into three flat loops (coordinates, loads, interpolation), so that all but the loads
    are vectorised.
    """
    area = row_count * column_count
    patches = np.empty((len(poses), area), np.float32)
    batch_row_count = min(1 + _BATCH_SAMPLES // column_count, row_count)
    batch_area = batch_row_count * column_count
    grid_u = np.empty(batch_area, np.float32)
    grid_v = np.empty(batch_area, np.float32)
    for row in range(batch_row_count):
        row_u = grid_u[row * column_count :]
        row_v = grid_v[row * column_count :]
        for column in range(column_count):
            row_u[column] = np.float32(np.int32(column))
            row_v[column] = np.float32(row)
    fraction_x = np.empty(batch_area, np.float32)
    fraction_y = np.empty(batch_area, np.float32)
    offsets = np.empty(batch_area, np.uint32)
    top_pairs = np.empty(batch_area, np.uint16)
    bottom_pairs = np.empty(batch_area, np.uint16)
    zero = np.float32(0)
    for index in range(len(poses)):
        step = poses[index, 1] / face_px
        octave = min(max(int(np.log2(abs(step) * blur[index] / _MIN_SAMPLE_SPACING)), 0), _OCTAVE_COUNT - 1)
        octave_offset = octaves[image_indices[index], octave, 0]
        width = octaves[image_indices[index], octave, 1]
        height = octaves[image_indices[index], octave, 2]
        step /= 1 << octave
        step_u = step * (1 + skew[index])
        step_v = 1j * step * (1 - skew[index])
        origin = (
            poses[index, 0] / (1 << octave)
            - (step_u * (column_count - 1) + step_v * (row_count - 1)) / 2
            - (0.5 + 0.5j)
        )
        origin_x = np.float32(origin.real)
        dx_du = np.float32(step_u.real)
        dx_dv = np.float32(step_v.real)
        origin_y = np.float32(origin.imag)
        dy_du = np.float32(step_u.imag)
        dy_dv = np.float32(step_v.imag)
        max_x = np.float32(width - 1)
        max_y = np.float32(height - 1)
        max_top = np.float32(max(height - 2, 0))
        max_offset = np.uint32(max(height - 1, 1) * width - 1)  # keeps loads in bounds even for a non-finite pose
        top_pixels = pixels[octave_offset:]
        bottom_pixels = pixels[octave_offset + (width if height > 1 else 0) :]
        for first_row in range(0, row_count, batch_row_count):
            sample_count = min(batch_row_count, row_count - first_row) * column_count
            output = patches[index, first_row * column_count :]
            for i in range(sample_count):
                v = grid_v[i] + np.float32(first_row)
                x = min(max(origin_x + grid_u[i] * dx_du + v * dx_dv, zero), max_x)
                y = min(max(origin_y + grid_u[i] * dy_du + v * dy_dv, zero), max_y)
                left = np.floor(x)
                top = min(np.floor(y), max_top)
                fraction_x[i] = x - left
                fraction_y[i] = y - top
                offsets[i] = min(np.uint32(np.int32(top) * np.int32(width) + np.int32(left)), max_offset)
            for i in range(sample_count):
                offset = offsets[i]
                top_pairs[i] = _load_pixel_pair(top_pixels, offset)
                bottom_pairs[i] = _load_pixel_pair(bottom_pixels, offset)
            for i in range(sample_count):
                top_left = np.float32(np.uint8(top_pairs[i]))
                top_right = np.float32(np.uint8(top_pairs[i] >> 8))
                bottom_left = np.float32(np.uint8(bottom_pairs[i]))
                bottom_right = np.float32(np.uint8(bottom_pairs[i] >> 8))
                top_value = top_left + fraction_x[i] * (top_right - top_left)
                bottom_value = bottom_left + fraction_x[i] * (bottom_right - bottom_left)
                output[i] = top_value + fraction_y[i] * (bottom_value - top_value)
    return patches.reshape(len(poses), row_count, column_count)
