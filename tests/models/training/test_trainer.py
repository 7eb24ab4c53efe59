"""Tests that the exported inference network reproduces the trained PyTorch network."""

import numpy as np
import pytest
import skimage.data
from numpy.lib.stride_tricks import sliding_window_view

from facespace.core.network.normalise import normalise_patches

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("layer_specs", "head_side", "patch_side"),
    [
        (((4, 2, 16), (3, 2, 32), (3, 1, 64), (2, 1, 64), (3, 1, 128)), 1, 28),
        (((4, 2, 16), (3, 2, 32), (3, 1, 48)), 3, 24),
    ],
)
def test_exported_network_matches_pytorch_outputs(layer_specs, head_side, patch_side, tmp_path):
    from facespace.models.training.trainer import Batch, Trainer

    patch_shape = (patch_side, patch_side)
    windows = sliding_window_view(skimage.data.camera(), patch_shape)[100::24, ::32].reshape(-1, *patch_shape)
    patches = normalise_patches(windows.astype(np.float32))
    # The two targets are the means of the left and the top edge, so swapped axes fail the test.
    left_means = patches[:, :, :8].mean(axis=(1, 2))
    top_means = patches[:, :8].mean(axis=(1, 2))
    targets = (np.stack([left_means, top_means], axis=1) - 128) / 32
    batch = Batch(patches, targets, np.ones_like(targets), np.zeros_like(targets))
    trainer = Trainer(layer_specs, head_side**2, 2, total_steps=40, seed=0)
    trainer.run_steps(40, lambda rng: batch, tmp_path / "network.pt", "test")
    with torch.no_grad():
        for _ in range(200):  # makes the running statistics converge to those of this batch
            expected = trainer(patches, update_statistics=True).numpy()
    filters, offsets = trainer.export_head()
    errors = trainer.export_network().extract_features(patches) @ filters + offsets - expected
    assert np.corrcoef(expected.ravel(), targets.ravel())[0, 1] > 0.9
    assert errors.std() < 0.05 * expected.std()  # tolerance for 8-bit quantisation


def test_loaded_weights_reproduce_inference_network(model):
    from facespace.models.training.trainer import Trainer, get_layer_specs

    estimator = model.locator.coarse
    windows = sliding_window_view(skimage.data.camera(), (28, 28))[100::24, ::32].reshape(-1, 28, 28)
    patches = normalise_patches(windows.astype(np.float32))
    expected = estimator.network.extract_features(patches) @ estimator.filters + estimator.offsets
    trainer = Trainer(get_layer_specs(estimator.network), 1, len(estimator.offsets), total_steps=1, seed=0)
    trainer.load_weights(estimator.network, estimator.filters, estimator.offsets, patches)
    with torch.no_grad():
        errors = trainer(patches, update_statistics=False).numpy() - expected
    # The tolerance is for 8-bit quantisation. The outputs vary little, because few of the patches show a face.
    assert errors.std() < 0.2 * (expected - expected.mean(axis=0)).std()
    for layer, expected_layer in zip(trainer.export_network().layers, estimator.network.layers, strict=True):
        assert layer.weights == pytest.approx(expected_layer.weights, abs=1e-3)
        assert layer.biases == pytest.approx(expected_layer.biases, abs=1e-3)
