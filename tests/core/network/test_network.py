"""Compare the fixed-point layers with a floating-point reference implementation."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT, Layer, Network


def make_random_layer(rng, kernel_size, stride, out_channels, in_channels, rectified=True):
    weight_std = (kernel_size * kernel_size * in_channels) ** -0.5
    weights = rng.normal(0, weight_std, (out_channels, kernel_size, kernel_size, in_channels)).astype(np.float32)
    return Layer(weights, rng.normal(0, 0.3, out_channels).astype(np.float32), stride, rectified)


def make_random_network(rng, layer_specs):
    """Build a network from `layer_specs`, a list of (kernel size, stride, output channels)."""
    layers = []
    in_channels = 1
    for kernel_size, stride, out_channels in layer_specs:
        layers.append(make_random_layer(rng, kernel_size, stride, out_channels, in_channels))
        in_channels = out_channels
    return Network(tuple(layers))


def make_random_images(rng, *shape):
    amplitude = 2 * QUANTISATION_SCALE
    return rng.integers(ZERO_POINT - amplitude, ZERO_POINT + amplitude, shape).astype(np.uint8)


def compute_reference_output(layers, images):
    values = images[..., None].astype(float) - ZERO_POINT
    for layer in layers:
        windows = sliding_window_view(values, layer.weights.shape[1:3], (1, 2))[:, :: layer.stride, :: layer.stride]
        values = np.einsum("nrcdyx,kyxd->nrck", windows, layer.weights) + layer.biases * QUANTISATION_SCALE
        values = values.clip(0, 255) if layer.rectified else values.clip(-128, 127)
    return values + (0 if layers[-1].rectified else ZERO_POINT)


@pytest.mark.parametrize("out_channels", [16, 32, 48, 64])
@pytest.mark.parametrize(("kernel_size", "stride"), [(4, 1), (4, 2), (4, 3), (8, 4)])
@pytest.mark.parametrize("rectified", [True, False])
def test_single_layer_matches_reference(out_channels, kernel_size, stride, rectified):
    rng = np.random.default_rng(0)
    layers = (make_random_layer(rng, kernel_size, stride, out_channels, 1, rectified),)
    images = make_random_images(rng, 3, 13, 23)
    errors = Network(layers).forward(images) - compute_reference_output(layers, images)
    # Rounding the output contributes 0.5 quantisation steps. Rounding the weights contributes about 2% of outputs whose
    # standard deviation is 37 steps.
    assert abs(errors).max() < 4
    assert abs(errors.mean()) < 0.1


@pytest.mark.parametrize("shape", [(1, 20, 20), (1, 21, 37), (5, 33, 20), (9, 20, 23)])
def test_stacked_layers_match_reference(shape):
    rng = np.random.default_rng(1)
    network = make_random_network(rng, [(4, 2, 16), (3, 2, 32), (3, 1, 48), (2, 1, 16)])
    images = make_random_images(rng, *shape)
    # Each layer has a gain near 1, so the rounding errors of four layers accumulate to 2 or 3 quantisation steps.
    np.testing.assert_allclose(network.forward(images), compute_reference_output(network.layers, images), atol=3)


@pytest.mark.parametrize("rectified", [True, False])
def test_large_sums_saturate_without_overflow(rectified):
    network = Network((Layer(np.full((16, 4, 4, 1), 100, np.float32), np.zeros(16, np.float32), 1, rectified),))
    images = np.ones((2, 5, 7), np.uint8) * np.array([255, 0], np.uint8)[:, None, None]
    assert [np.unique(feature_map).tolist() for feature_map in network.forward(images)] == [[255], [0]]


@pytest.mark.parametrize("weight", [0, 1e-9, 1e-3])
def test_output_equals_bias_for_near_zero_weights(weight):
    layer = Layer(np.full((16, 4, 4, 1), weight, np.float32), np.full(16, -3, np.float32), 1, False)
    np.testing.assert_array_equal(Network((layer,)).extract_features(np.full((1, 4, 4), ZERO_POINT + 1, np.uint8)), -3)


def compute_extreme_output():
    """Return, in hexadecimal, a network's output for inputs of 0 and 255, which maximise the intermediate sums."""
    rng = np.random.default_rng(4)
    network = make_random_network(rng, [(4, 2, 16), (3, 2, 32), (3, 1, 48)])
    return network.forward(255 * rng.integers(0, 2, (3, 30, 37), np.uint8)).tobytes().hex()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86 CPUs")
@pytest.mark.parametrize(("cpu_name", "features"), [("haswell", "+avx2"), ("generic", "")])
def test_output_is_identical_on_older_cpus(cpu_name, features):
    python_path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"NUMBA_CPU_NAME": cpu_name, "NUMBA_CPU_FEATURES": features, "PYTHONPATH": python_path}
    command = [sys.executable, "-c", "import test_network; print(test_network.compute_extreme_output())"]
    assert subprocess.check_output(command, env=environment, text=True).strip() == compute_extreme_output()


def test_receptive_field_and_stride_match_feature_map_geometry():
    rng = np.random.default_rng(3)
    network = make_random_network(rng, [(4, 2, 16), (3, 2, 32), (2, 1, 16)])
    assert (network.receptive_field, network.stride) == (12, 4)
    images = make_random_images(rng, 1, 15, 20)
    feature_maps = network.forward(images)
    assert feature_maps.shape == (1, 1, 3, 16)
    np.testing.assert_array_equal(
        network.extract_features(images[:, :12, 8:].copy()), feature_maps[:, 0, 2] / QUANTISATION_SCALE
    )
