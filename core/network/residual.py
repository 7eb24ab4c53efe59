"""A padded convolutional network with residual blocks, in the same fixed point as `Network`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facespace.core.arrays import Float32Array, QuantisedArray
from facespace.core.kernels.convolution import PackedNetwork, convolve_feature_maps
from facespace.core.kernels.jit import copy_bytes, kernel
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT, Layer, Network


@dataclass(frozen=True)
class ResidualNetwork:
    """Every layer of `body` pads its input by one position.

    A layer of `body` that is not `rectified` ends a residual block: the input of the layer before it is added to its
    output, and the sum is rectified. `head` is unpadded and linear, and its kernel covers the whole last feature map.
    """

    body: tuple[Layer, ...]
    head: Layer

    @property
    def block_counts(self) -> list[int]:
        """The number of residual blocks in each stage. After the stem, every layer of stride 2 starts a stage."""
        block_counts = []
        for layer in self.body[1:]:
            if layer.stride == 2:
                block_counts.append(0)
            elif not layer.rectified:
                block_counts[-1] += 1
        return block_counts

    def forward(self, images: QuantisedArray) -> Float32Array:
        """Return the dequantised outputs (n, head channels) for `images` (n, height, width)."""
        *packed_body, packed_head = self._packed_layers
        features = images.reshape(*images.shape, 1)
        previous_input = features
        padding_value = ZERO_POINT
        for layer, packed in zip(self.body, packed_body, strict=True):
            outputs = convolve_feature_maps(_pad_feature_maps(features, padding_value), packed)
            if not layer.rectified:
                _add_shortcut(outputs, previous_input)
            previous_input = features
            features = outputs
            padding_value = 0
        outputs = convolve_feature_maps(features, packed_head).reshape(len(images), -1)
        return (outputs - np.float32(ZERO_POINT)) / QUANTISATION_SCALE

    @cached_property
    def _packed_layers(self) -> list[PackedNetwork]:
        first_layer, *other_layers = (*self.body, self.head)
        return [
            Network((first_layer,)).packed,
            *(Network((layer,), input_zero_point=0).packed for layer in other_layers),
        ]


@kernel
def _pad_feature_maps(features: QuantisedArray, padding_value: int) -> QuantisedArray:
    """Surround each of `features` (n, rows, columns, channels) with one position of `padding_value`."""
    count, row_count, column_count, channel_count = features.shape
    padded = np.full((count, row_count + 2, column_count + 2, channel_count), padding_value, np.uint8)
    for index in range(count):
        for row in range(row_count):
            copy_bytes(padded[index, row + 1, 1:-1].reshape(-1), features[index, row].reshape(-1))
    return padded


@kernel
def _add_shortcut(residuals: QuantisedArray, shortcut: QuantisedArray) -> None:
    """Replace the signed `residuals` by their rectified sums with `shortcut`, which has the same shape."""
    sums = residuals.reshape(-1)
    addends = shortcut.reshape(-1)
    for i in range(len(sums)):
        total = np.int16(np.int16(sums[i]) + np.int16(addends[i]) - np.int16(ZERO_POINT))
        sums[i] = np.uint8(min(max(total, np.int16(0)), np.int16(255)))
