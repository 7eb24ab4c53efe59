"""The weights and residual networks in a model file. Every shape is validated, because the kernels do not check it."""

import numpy as np

from facespace.core.arrays import Float32Array
from facespace.core.kernels.simd import LANES
from facespace.core.network.network import Layer
from facespace.core.network.residual import ResidualNetwork
from facespace.models.archive import Arrays, read_array, require_valid

_MAX_WEIGHT = 10_000
_MAX_CHANNEL_COUNT = 1024


def read_weights(arrays: Arrays, name: str, *shape: int | None) -> Float32Array:
    """Return the array `name`, which must have `shape`. None in `shape` matches any positive length."""
    values = read_array(arrays, name, *shape)
    require_valid(
        max(values.max(), -values.min()) <= _MAX_WEIGHT,
        f"array {name} has values above {_MAX_WEIGHT} in magnitude",
    )
    return values


def read_layer(
    arrays: Arrays, name: str, shape: tuple[int | None, int, int, int], *, stride: int, rectified: bool = True
) -> Layer:
    """Return the layer `name`, whose weights must have `shape`."""
    weights = read_weights(arrays, f"{name}/weights", *shape)
    require_valid(
        len(weights) % LANES == 0 and len(weights) <= _MAX_CHANNEL_COUNT,
        f"layer {name} has {len(weights)} channels; expected a multiple of {LANES} up to {_MAX_CHANNEL_COUNT}",
    )
    layer = Layer(weights, read_weights(arrays, f"{name}/biases", len(weights)), stride, rectified)
    require_valid(layer.fits_fixed_point, f"layer {name} has values too large for fixed-point arithmetic")
    return layer


def collect_residual_arrays(name: str, network: ResidualNetwork) -> Arrays:
    """Return the arrays of `network` by entry name, rounded to float16. Layers are numbered from 0."""
    arrays = {}
    for index, layer in enumerate([*network.body, network.head]):
        arrays[f"{name}/{index}/weights"] = layer.weights.astype(np.float16)
        arrays[f"{name}/{index}/biases"] = layer.biases.astype(np.float16)
    return arrays


def read_residual_network(
    arrays: Arrays, name: str, block_counts: list[int], head_kernel_size: int, output_count: int | None = None
) -> ResidualNetwork:
    """Read the stem, the stages with `block_counts` residual blocks, and the head."""
    body = [read_layer(arrays, f"{name}/0", (None, 4, 4, 1), stride=2)]
    for block_count in block_counts:
        body.append(read_layer(arrays, f"{name}/{len(body)}", (None, 3, 3, len(body[-1].biases)), stride=2))
        channel_count = len(body[-1].biases)
        for rectified in [True, False] * block_count:
            shape = (channel_count, 3, 3, channel_count)
            body.append(read_layer(arrays, f"{name}/{len(body)}", shape, stride=1, rectified=rectified))
    head_shape = (output_count, head_kernel_size, head_kernel_size, len(body[-1].biases))
    head = read_layer(arrays, f"{name}/{len(body)}", head_shape, stride=1, rectified=False)
    return ResidualNetwork(tuple(body), head)
