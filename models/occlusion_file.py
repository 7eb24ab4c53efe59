"""Serialisation of the occlusion network."""

from functools import cache
from pathlib import Path

import numpy as np

from facespace.core.match.occlusion import LAYERS, MAP_SIDE, OcclusionNetwork
from facespace.core.network.network import Network
from facespace.models.archive import Arrays
from facespace.models.network_arrays import read_layer, read_weights

# SFace and model files without an occlusion network use this one. Their stored templates and thresholds depend on it,
# so it must never change.
_PACKAGED_NETWORK_PATH = Path(__file__).with_name("occlusion.npz")
_PREFIX = "matcher/occlusion"


def collect_occlusion_arrays(network: OcclusionNetwork) -> Arrays:
    """Return the arrays of `network` by entry name, rounded to float16."""
    arrays = {"filters": network.filters, "offsets": network.offsets}
    for index, layer in enumerate(network.network.layers):
        arrays |= {f"{index}/weights": layer.weights, f"{index}/biases": layer.biases}
    return {f"{_PREFIX}/{name}": np.ascontiguousarray(values, "<f2") for name, values in arrays.items()}


def read_occlusion_network(arrays: Arrays) -> OcclusionNetwork:
    """Build the occlusion network in `arrays`, or return the packaged one if they have none."""
    if f"{_PREFIX}/filters" not in arrays:
        return load_occlusion_network()
    layers = []
    input_channels = 1
    for index, (kernel_size, stride, output_channels) in enumerate(LAYERS):
        shape = (output_channels, kernel_size, kernel_size, input_channels)
        layers.append(read_layer(arrays, f"{_PREFIX}/{index}", shape, stride=stride))
        input_channels = output_channels
    filters = read_weights(arrays, f"{_PREFIX}/filters", input_channels, MAP_SIDE * MAP_SIDE)
    offsets = read_weights(arrays, f"{_PREFIX}/offsets", MAP_SIDE * MAP_SIDE)
    return OcclusionNetwork(Network(tuple(layers)), filters, offsets)


@cache
def load_occlusion_network() -> OcclusionNetwork:
    """Load the packaged occlusion network, which is independent of the locator and the embedder."""
    with np.load(_PACKAGED_NETWORK_PATH) as arrays:
        return read_occlusion_network(arrays)
