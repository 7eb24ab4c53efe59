"""Per-patch and local contrast normalisation."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT
from facespace.core.network.normalise import LOCAL_MARGIN, normalise_local_contrast, normalise_patches


def dequantise_values(quantised):
    return (quantised - float(ZERO_POINT)) / QUANTISATION_SCALE


def make_noise(*shape):
    return np.random.default_rng(0).normal(120, 40, shape).clip(0, 255).astype(np.float32)


@pytest.mark.parametrize("shape", [(2, 23, 40), (1, 9, 9), (3, 31, 10), (1, 60, 130), (1, 11, 1100)])
def test_local_contrast_matches_sliding_window_reference(shape):
    images = make_noise(*shape)
    side = 2 * LOCAL_MARGIN + 1
    windows = sliding_window_view(images.astype(float), (side, side), (1, 2))
    expected = (windows[..., LOCAL_MARGIN, LOCAL_MARGIN] - windows.mean((3, 4))) / windows.std((3, 4))
    # The noise term changes a standard deviation of 40 by less than 1%, and the output is rounded to one step.
    np.testing.assert_allclose(
        dequantise_values(normalise_local_contrast(images)), expected, rtol=0.01, atol=1 / QUANTISATION_SCALE
    )


def test_normalised_patches_have_zero_mean_and_unit_variance():
    normalised = dequantise_values(normalise_patches(make_noise(4, 40, 40)))
    # The centre-weighted statistics have an effective sample size of about 700 pixels, whereas these use all 1,600.
    np.testing.assert_allclose(normalised.mean((1, 2)), 0, atol=0.1)
    np.testing.assert_allclose(normalised.std((1, 2)), 1, atol=0.1)


def test_patch_border_has_little_effect_on_centre():
    patches = np.repeat(make_noise(1, 32, 32), 2, axis=0)
    patches[1, :, :2] = 255
    expected, actual = dequantise_values(normalise_patches(patches))[:, 8:24, 8:24]
    assert abs(expected - actual).max() < 0.15  # with uniform weights the difference would be 0.8


@pytest.mark.parametrize("normalise_images", [normalise_patches, normalise_local_contrast])
def test_normalisation_is_invariant_to_gain_and_offset(normalise_images):
    images = make_noise(2, 24, 24)
    expected = dequantise_values(normalise_images(images))
    actual = dequantise_values(normalise_images(images / 2 + 100))
    np.testing.assert_allclose(actual, expected, rtol=0.02, atol=2 / QUANTISATION_SCALE)


@pytest.mark.parametrize("normalise_images", [normalise_patches, normalise_local_contrast])
@pytest.mark.parametrize("intensity", [0, 131.7, 255])
def test_normalisation_does_not_amplify_low_contrast_input(normalise_images, intensity):
    assert not dequantise_values(normalise_images(np.full((1, 20, 20), intensity, np.float32))).any()
    assert normalise_images(intensity + make_noise(1, 20, 20) / 200).std() < 0.25 * QUANTISATION_SCALE
