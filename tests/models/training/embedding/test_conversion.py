"""Conversion of the matcher's network between PyTorch and the engine."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the `train` extra")

import torch

from facespace.core.match.embedding import quantise_patches
from facespace.models.training.embedding.conversion import export_network, import_network
from facespace.models.training.embedding.resnet import Architecture, ResNet

pytestmark = pytest.mark.slow


@torch.no_grad()
def test_exported_and_reimported_networks_match_pytorch_outputs():
    torch.manual_seed(0)
    patches = torch.nn.functional.interpolate(255 * torch.rand(48, 1, 16, 16), 64, mode="bilinear")
    network = ResNet(Architecture(16, ((32, 2), (48, 0), (16, 1)), 32))
    for name, parameter in network.named_parameters():
        if "normalisation" in name and not name.startswith("head"):
            parameter.uniform_(0.2, 1.5)
    for _ in range(60):  # converges the running statistics
        network(patches[:16])
    expected = network.eval()(patches).numpy()

    engine_network = export_network(network, patches)

    outputs = engine_network.forward(quantise_patches(patches[:, 0].numpy()))
    assert np.linalg.norm(outputs - expected) < 0.15 * np.linalg.norm(expected)  # a cosine of 0.99
    np.testing.assert_allclose(import_network(engine_network)(patches), expected, atol=0.02)  # float16 weights
