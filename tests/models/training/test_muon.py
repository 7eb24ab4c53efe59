"""The Muon optimiser."""

import pytest

pytest.importorskip("torch", reason="needs the `train` extra")

import torch

from facespace.models.training.muon import Muon, orthogonalise

pytestmark = pytest.mark.slow


def test_orthogonalise_keeps_singular_vectors_and_equalises_singular_values():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(8, 30), full_matrices=False)
    matrix = left * torch.logspace(0, -1.5, 8) @ right

    core = left.T @ orthogonalise(matrix) @ right.T

    assert core.diag().min() > 0.65
    assert core.diag().max() < 1.25
    assert (core - core.diag().diag()).abs().max() < 0.01


def test_muon_recovers_a_known_convolution_kernel():
    torch.manual_seed(0)
    inputs = torch.randn(16, 3, 8, 8)
    expected = torch.randn(4, 3, 3, 3) / 5
    kernel = torch.zeros_like(expected, requires_grad=True)
    optimiser = Muon([kernel], weight_decay=0)

    for step_index in range(100):
        optimiser.param_groups[0]["lr"] = 0.05 * (1 - step_index / 100)
        optimiser.zero_grad()
        torch.conv2d(inputs, kernel - expected).square().mean().backward()
        optimiser.step()

    assert (kernel - expected).abs().max() < 0.02
