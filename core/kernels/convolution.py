"""8-bit convolution layers: the inner loop of every feature network and of the filter bank.

Integer arithmetic produces the same result on every CPU, and four times as many products per instruction as float32.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from facespace.core.arrays import Float32Array, IndexArray, QuantisedArray
from facespace.core.kernels.jit import inline_ir, kernel
from facespace.core.kernels.simd import (
    DOT_PRODUCT_CONFIG,
    F32_VECTOR,
    I8_VECTOR,
    I32,
    I32_VECTOR,
    I64,
    LANES,
    QUADS_PER_GROUP,
    add_products,
    broadcast_scalar,
    concatenate_vectors,
    load_unaligned,
    saturate_to_uint8,
    store_unaligned,
)

# The fields are copied to plain integers so that Numba treats them as compile-time constants.
_CHUNK_QUADS = DOT_PRODUCT_CONFIG.quad_count
_MAX_VECTOR_COUNT = DOT_PRODUCT_CONFIG.vector_count
_TILE_POSITIONS = DOT_PRODUCT_CONFIG.position_count  # output positions that share one load of the weights

# (layer table, weights, biases, output scales).
# The layer table has one row per layer: kernel size, stride, output channels and channels per block.
# The weights of all layers are concatenated, each in the order (block, row, input quad, channel in block, 4).
# There is one bias and one output scale per output channel.
type PackedNetwork = tuple[IndexArray, NDArray[np.int8], NDArray[np.int32], Float32Array]


def choose_block_size(channel_count: int) -> int:
    """Return how many of a layer's `channel_count` output channels to compute per pass.

    Larger blocks need fewer loads, provided that their accumulators fit in the registers.
    """
    return next(
        LANES * vector_count
        for vector_count in (2, 3, 1)
        if channel_count % (LANES * vector_count) == 0 and vector_count <= DOT_PRODUCT_CONFIG.vector_count
    )


@inline_ir
def _convolve_block(typing_context: Any, vector_count: Any, buffers: Any, offsets: Any, sizes: Any) -> Any:
    """Compute `vector_count * LANES` output channels at every position.

    Positions are processed `_TILE_POSITIONS` at a time, with all accumulators in registers. Numba's auto-vectoriser
    cannot do this register blocking, so the loop is written as vector IR.
    """
    if not isinstance(vector_count, types.IntegerLiteral):
        return None
    vector_indices = range(vector_count.literal_value)
    quad_indices = range(_CHUNK_QUADS)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, weights, biases, scales, target, window_offsets, chunk_offsets = (
            context.make_array(array_type)(context, builder, array).data
            for array_type, array in zip(buffers, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
        )
        weight_offset, bias_offset, target_offset = cgutils.unpack_tuple(builder, arguments[2])
        tile_count, chunk_count, quad_stride, channel_count = cgutils.unpack_tuple(builder, arguments[3])

        def add_offset(base: Any, count: Any, stride: int) -> Any:
            return builder.add(base, builder.mul(count, I64(stride)))

        bias_vectors = [
            load_unaligned(builder, biases, add_offset(bias_offset, I64(vector), LANES), I32_VECTOR)
            for vector in vector_indices
        ]
        scale_vectors = [
            load_unaligned(builder, scales, add_offset(bias_offset, I64(vector), LANES), F32_VECTOR)
            for vector in vector_indices
        ]
        with cgutils.for_range(builder, tile_count) as tile:
            positions = [add_offset(I64(slot), tile.index, _TILE_POSITIONS) for slot in range(_TILE_POSITIONS)]
            windows = [
                builder.gep(source, [load_unaligned(builder, window_offsets, position, I32)]) for position in positions
            ]
            tile_accumulators = [[cgutils.alloca_once_value(builder, bias) for bias in bias_vectors] for _ in windows]
            with cgutils.for_range(builder, chunk_count) as chunk:
                chunk_weight_offset = add_offset(
                    weight_offset, chunk.index, len(quad_indices) * len(vector_indices) * I8_VECTOR.count
                )
                weight_offsets = [
                    [
                        add_offset(chunk_weight_offset, I64(quad * len(vector_indices) + vector), I8_VECTOR.count)
                        for quad in quad_indices
                    ]
                    for vector in vector_indices
                ]
                chunk_weights = [
                    [load_unaligned(builder, weights, offset, I8_VECTOR) for offset in row] for row in weight_offsets
                ]
                input_offset = builder.sext(load_unaligned(builder, chunk_offsets, chunk.index, I32), I64)
                for window, accumulators in zip(windows, tile_accumulators, strict=True):
                    input_quads = (
                        load_unaligned(builder, window, add_offset(input_offset, quad_stride, quad), I32)
                        for quad in quad_indices
                    )
                    inputs = [builder.bitcast(broadcast_scalar(builder, value), I8_VECTOR) for value in input_quads]
                    for weight_vectors, accumulator in zip(chunk_weights, accumulators, strict=True):
                        builder.store(
                            add_products(builder, builder.load(accumulator), inputs, weight_vectors), accumulator
                        )
            for position, accumulators in zip(positions, tile_accumulators, strict=True):
                scaled_sums = [
                    builder.fptosi(
                        builder.fmul(builder.sitofp(builder.load(accumulator), F32_VECTOR), scale), I32_VECTOR
                    )
                    for accumulator, scale in zip(accumulators, scale_vectors, strict=True)
                ]
                output_offset = builder.add(target_offset, builder.mul(position, channel_count))
                for vector in vector_indices[::2]:
                    outputs = saturate_to_uint8(builder, concatenate_vectors(builder, scaled_sums[vector : vector + 2]))
                    store_unaligned(builder, target, add_offset(output_offset, I64(vector), LANES), outputs)

    return types.void(vector_count, buffers, offsets, sizes), generate_code


@kernel
def _fill_offsets(offsets: NDArray[np.int32], shape: tuple[int, int, int], strides: tuple[int, int, int]) -> None:
    """Write to `offsets` the flat offset of each element of an array with the given `shape` and `strides`."""
    output_index = np.uint64(0)
    for plane in range(shape[0]):
        for row in range(shape[1]):
            row_offset = plane * strides[0] + row * strides[1]
            for column in range(np.uint64(shape[2])):
                offsets[output_index + column] = np.int32(row_offset) + np.int32(column) * np.int32(strides[2])
            output_index += np.uint64(shape[2])


@kernel
def run_layers(images: QuantisedArray, packed: PackedNetwork) -> QuantisedArray:
    """Apply the unpadded convolution layers of `packed` to `images` (n, height, width).

    Return the feature maps of the last layer, with shape (n, rows, columns, channels).
    """
    image_count, height, width = images.shape
    return convolve_feature_maps(images.reshape(image_count, height, width, 1), packed)


@kernel
def convolve_feature_maps(features: QuantisedArray, packed: PackedNetwork) -> QuantisedArray:
    """Like `run_layers`, for an input `features` (n, height, width, channels) with any number of channels."""
    layers, weights, biases, scales = packed
    image_count, height, width, in_channels = features.shape
    source = features.reshape(-1)
    weight_offset = 0
    bias_offset = 0
    for layer_index in range(len(layers)):
        kernel_size = layers[layer_index, 0]
        stride = layers[layer_index, 1]
        out_channels = layers[layer_index, 2]
        block_size = layers[layer_index, 3]
        out_height = (height - kernel_size) // stride + 1
        out_width = (width - kernel_size) // stride + 1
        tile_count = (image_count * out_height * out_width + _TILE_POSITIONS - 1) // _TILE_POSITIONS
        # The unused positions of the last tile read the window at offset 0 and write to padding at the end of `target`.
        window_offsets = np.zeros(tile_count * _TILE_POSITIONS, np.int32)
        target = np.empty(tile_count * _TILE_POSITIONS * out_channels, np.uint8)
        # The offset of each chunk of quads from the start of a window.
        chunk_offsets = np.empty(kernel_size * kernel_size * in_channels // (4 * _CHUNK_QUADS), np.int32)
        _fill_offsets(
            window_offsets,
            (image_count, out_height, out_width),
            (height * width * in_channels, stride * width * in_channels, stride * in_channels),
        )
        if in_channels == 1:  # the quads of a group are in consecutive rows
            quad_stride = width
            _fill_offsets(
                chunk_offsets,
                (kernel_size // QUADS_PER_GROUP, kernel_size // 4, QUADS_PER_GROUP // _CHUNK_QUADS),
                (QUADS_PER_GROUP * width, 4, _CHUNK_QUADS * width),
            )
        else:
            quad_stride = 4
            _fill_offsets(
                chunk_offsets,
                (1, kernel_size, kernel_size * in_channels // (4 * _CHUNK_QUADS)),
                (0, width * in_channels, 4 * _CHUNK_QUADS),
            )
        buffers = (source, weights, biases, scales, target, window_offsets, chunk_offsets)
        sizes = (tile_count, len(chunk_offsets), quad_stride, out_channels)
        for channel in range(0, out_channels, block_size):
            if _MAX_VECTOR_COUNT == 1 or block_size == LANES:
                _convolve_block(1, buffers, (weight_offset, bias_offset, channel), sizes)
            elif block_size == 3 * LANES:
                _convolve_block(3, buffers, (weight_offset, bias_offset, channel), sizes)
            else:
                _convolve_block(2, buffers, (weight_offset, bias_offset, channel), sizes)
            weight_offset += kernel_size * kernel_size * in_channels * block_size
            bias_offset += block_size
        source = target
        height = out_height
        width = out_width
        in_channels = out_channels
    return source[: image_count * height * width * in_channels].reshape(image_count, height, width, in_channels)
