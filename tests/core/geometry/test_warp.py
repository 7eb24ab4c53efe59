"""Tests of bicubic resampling, against analytic images and Pillow's resize."""

import numpy as np
import pytest
from PIL import Image

from facespace.core.geometry.warp import warp_channel


def evaluate_quadratic(points):
    """Return a polynomial of degree two, which Catmull-Rom interpolation reproduces."""
    return 20 + 2 * points.real - 0.05 * points.real * points.imag + 0.12 * points.imag**2


def make_pixel_centres(width, height):
    return np.arange(width) + 0.5 + 1j * (np.arange(height)[:, None] + 0.5)


@pytest.mark.parametrize("step", [1, 0.7j, -0.4 + 0.5j])
def test_warp_reproduces_quadratic_images(step):
    pixels = np.rint(evaluate_quadratic(make_pixel_centres(50, 40))).astype(np.uint8)
    origin = 25.3 + 19.8j - step * (12 + 8j)
    expected = evaluate_quadratic(origin + step * make_pixel_centres(24, 16))
    errors = warp_channel(pixels, origin, step, (24, 16)) - expected
    assert abs(errors).max() < 1.2  # both images are rounded
    assert abs(errors.mean()) < 0.1


def test_enlargement_equals_pillow_bicubic_resize_and_saturates():
    pixels = np.random.default_rng(0).choice(np.uint8([0, 255]), (20, 30))
    expected = np.asarray(Image.fromarray(np.float32(pixels)).resize((90, 60), Image.Resampling.BICUBIC)).clip(0, 255)
    assert warp_channel(pixels, 0j, 1 / 3, (90, 60))[6:-6, 6:-6] == pytest.approx(expected[6:-6, 6:-6], abs=0.51)


def test_samples_outside_the_image_repeat_its_edge():
    pixels = np.uint8([[10, 20, 30], [40, 50, 60]])
    np.testing.assert_array_equal(warp_channel(pixels, -4 - 4j, 1, (11, 10)), np.pad(pixels, 4, "edge"))
