"""Image files that are fast and slow to process."""

import pytest
from PIL import Image

from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage, encode_image


@pytest.fixture(scope="session")
def small_jpeg(astronaut):
    return encode_image(AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head().image, "JPEG")


@pytest.fixture(scope="session")
def large_png():
    """A small PNG file that decodes to 12 megapixels, and therefore is slow to process."""
    return encode_image(Image.new("RGB", (4000, 3000), "grey"), compress_level=6)
