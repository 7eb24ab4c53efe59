"""The 8-bit residual network, against a direct computation in floating point."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.matchers import make_residual_network


def convolve(features, layer, padding):
    padded = np.pad(features, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    windows = sliding_window_view(padded, layer.weights.shape[1:3], (1, 2))[:, :: layer.stride, :: layer.stride]
    return np.einsum("nyxcij,oijc->nyxo", windows, layer.weights, optimize=True) + layer.biases


@pytest.mark.parametrize("image_count", [1, 3])
def test_outputs_match_floating_point_reference(image_count):
    rng = np.random.default_rng(0)
    network = make_residual_network(rng, (3, 3))
    images = rng.normal(128, 32, (image_count, 24, 24)).clip(0, 255).astype(np.uint8)

    stem, first_entry, *block_layers, second_entry = network.body
    features = convolve((images[..., None] - 128.0) / 32, stem, 1).clip(0)
    features = convolve(features, first_entry, 1).clip(0)
    for first, second in (block_layers[:2], block_layers[2:]):
        features = (features + convolve(convolve(features, first, 1).clip(0), second, 1)).clip(0)
    features = convolve(features, second_entry, 1).clip(0)
    expected = convolve(features, network.head, 0).reshape(image_count, -1)

    # Each of the eight layers rounds its weights to about six bits and its outputs to 1/32.
    assert np.linalg.norm(network.forward(images) - expected) < 0.1 * np.linalg.norm(expected)
    assert network.block_counts == [2, 0]
