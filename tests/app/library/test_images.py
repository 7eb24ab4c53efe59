"""Encoding of pixels for a request."""

import io

import numpy as np
import pytest
from PIL import Image

from facespace.app.library.images import to_file_bytes


@pytest.mark.parametrize("shape", [(300, 400), (300, 400, 3)])
@pytest.mark.parametrize(("request_image_count", "expected_format"), [(1, "TIFF"), (1000, "PNG")])
def test_pixels_are_sent_losslessly_and_compressed_only_near_the_limit(shape, request_image_count, expected_format):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    image = Image.open(io.BytesIO(to_file_bytes(pixels, request_image_count=request_image_count)))
    assert image.format == expected_format
    np.testing.assert_array_equal(image, pixels)
