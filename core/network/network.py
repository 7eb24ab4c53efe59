"""A small fixed-point convolutional network. Its output is the feature space of the filters (thesis 5.8.1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from facespace.core.arrays import Float32Array, Float64Array, QuantisedArray
from facespace.core.kernels.convolution import PackedNetwork, choose_block_size, run_layers
from facespace.core.kernels.simd import INPUT_OFFSET, QUADS_PER_GROUP

# Inputs and activations are quantised to uint8. Rectified activations represent the range [0, 8); inputs and other
# activations represent [-4, 4).
QUANTISATION_SCALE = 32  # quantisation steps per unit
ZERO_POINT = 128  # quantised value of 0 for signed data
_MAX_WEIGHT = 128
# Limit on the sum of the weights that share a 16-bit accumulator, with inputs up to 255 and a margin for rounding.
_MAX_WEIGHT_SUM = 128 - QUADS_PER_GROUP
_MAX_WEIGHT_SCALE = 1 << 16  # limit on the float-to-integer factor, so that the scaled bias fits a 32-bit accumulator
_CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class Layer:
    """An unpadded convolution (cross-correlation), followed by a ReLU if `rectified`.

    `weights` has shape (output channels, kernel size, kernel size, input channels). The number of output channels must
    be a multiple of 16, and kernel size * input channels must be a multiple of 4.
    """

    weights: Float32Array
    biases: Float32Array
    stride: int
    rectified: bool = True

    @property
    def fits_fixed_point(self) -> bool:
        """Whether the weights and biases are small enough to be quantised."""
        return bool(max(np.abs(self.weights).max(), np.abs(self.biases).max()) < _MAX_WEIGHT)

    @property
    def zero_point(self) -> int:
        """The quantised value that represents an output of 0."""
        return 0 if self.rectified else ZERO_POINT


@dataclass(frozen=True)
class Network:
    layers: tuple[Layer, ...]
    input_zero_point: int = ZERO_POINT  # the quantised value that represents an input of 0

    @cached_property
    def stride(self) -> int:
        """The distance, in input pixels, between adjacent positions of the output feature map."""
        return int(np.prod([layer.stride for layer in self.layers]))

    @cached_property
    def receptive_field(self) -> int:
        """The side, in input pixels, of the square that determines one output position."""
        side = 1
        for layer in reversed(self.layers):
            side = (side - 1) * layer.stride + layer.weights.shape[1]
        return side

    @cached_property
    def multiply_add_count(self) -> int:
        """The cost of one output position, from an input of the side `receptive_field`."""
        side = self.receptive_field
        count = 0
        for layer in self.layers:
            side = (side - layer.weights.shape[1]) // layer.stride + 1
            count += side**2 * layer.weights.size
        return count

    def forward(self, images: QuantisedArray) -> QuantisedArray:
        """Return the quantised feature maps (n, rows, columns, channels) of `images` (n, height, width).

        Height and width must be at least `receptive_field`.
        """
        return run_layers(images, self.packed)

    def extract_features(self, patches: QuantisedArray) -> Float32Array:
        """Return the dequantised, flattened feature maps (n, features) of `patches` (n, height, width)."""
        features = self.forward(patches).reshape(len(patches), -1)
        return (features - np.float32(self.layers[-1].zero_point)) / QUANTISATION_SCALE

    @cached_property
    def packed(self) -> PackedNetwork:
        """The quantised parameters, in the memory layout that `run_layers` expects."""
        layer_table = []
        packed_weights = []
        packed_biases = []
        output_scales = []
        input_zero_point = self.input_zero_point
        for layer in self.layers:
            channel_count, kernel_size = layer.weights.shape[:2]
            block_size = choose_block_size(channel_count)
            layer_table.append((kernel_size, layer.stride, channel_count, block_size))
            weights = layer.weights.astype(np.float64)
            if weights.shape[-1] == 1:  # `run_layers` groups the quads of a single-channel input by column
                weights = weights.reshape(channel_count, -1, QUADS_PER_GROUP, kernel_size // 4, 4).swapaxes(2, 3)
            weights = weights.reshape(channel_count, -1)
            quantised_weights, weight_scales = _quantise_weights(weights)
            blocks = quantised_weights.reshape(channel_count // block_size, block_size, -1, 4)
            packed_weights.append(blocks.transpose(0, 2, 1, 3).ravel())
            # The kernel truncates, so adding 0.5 rounds to the nearest integer.
            biases = layer.biases.astype(np.float64) * QUANTISATION_SCALE + layer.zero_point + 0.5
            packed_biases.append(
                np.rint(biases * weight_scales) - (input_zero_point - INPUT_OFFSET) * quantised_weights.sum(axis=1)
            )
            output_scales.append(1 / weight_scales)
            input_zero_point = layer.zero_point
        return (
            np.array(layer_table),
            _copy_to_aligned_int8(np.concatenate(packed_weights)),
            np.concatenate(packed_biases).astype(np.int32),
            np.concatenate(output_scales).astype(np.float32),
        )


def _quantise_weights(weights: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return `weights` (channels, inputs) scaled and rounded to integers, and the scale of each channel.

    Each scale is the largest at which `add_products` cannot overflow.
    """
    groups = weights.reshape(len(weights), -1, QUADS_PER_GROUP, 2, 2)
    max_sums = np.max([np.maximum(sign * groups, 0).sum(axis=(2, 4)) for sign in (1, -1)], axis=(0, 2, 3))
    scales = _MAX_WEIGHT_SUM / np.maximum(max_sums, _MAX_WEIGHT_SUM / _MAX_WEIGHT_SCALE)
    return np.rint(weights * scales[:, None]), scales


def _copy_to_aligned_int8(values: Float64Array) -> NDArray[np.int8]:
    """Return an int8 copy of `values` aligned to a cache line, so that no vector load crosses a line boundary."""
    buffer = np.empty(len(values) + _CACHE_LINE_BYTES, np.int8)
    aligned = buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES :][: len(values)]
    aligned[:] = values
    return aligned
