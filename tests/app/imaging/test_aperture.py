"""Non-square pixels and clean apertures are applied, so that faces have their true proportions."""

import struct

import numpy as np
import pytest
from PIL import Image

from facespace.app.imaging.decode import SourceImage
from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    AnnotatedImage,
    decode_image_response,
    encode_image,
    encode_with_orientation,
    post_image,
    to_grey_array,
)


@pytest.fixture(scope="module")
def head_crop(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop(120, 20, 370, 224)


def encode_avif_with_aperture(image, box, orientation):
    """Return an AVIF whose `clap` box is `box`. Pillow writes none, so it replaces an ICC profile of equal length."""
    left, top, right, bottom = box
    exif = Image.Exif()
    exif[274] = orientation
    content = encode_image(image, "AVIF", icc_profile=bytes(28), exif=exif, quality=100, speed=10, subsampling="4:4:4")
    fractions = (right - left, 1, bottom - top, 1, left + right - image.width, 2, top + bottom - image.height, 2)
    content = bytearray(content.replace(b"colrprof" + bytes(28), struct.pack(">4s8i", b"clap", *fractions)))
    # The property is the fourth of the first item, and must be marked as essential.
    content[content.index(4, content.index(b"ipma") + 15)] |= 0x80
    return bytes(content)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("image_format", ["TIFF", "PNG", "JPEG"])
@pytest.mark.parametrize(("size", "dpi"), [((250, 102), (204, 102)), ((125, 204), (100, 200))])
def test_unequal_resolution_is_resampled(client, head_crop, image_format, orientation, size, dpi):
    stored_dpi = dpi[::-1] if orientation == 6 else dpi
    content = encode_with_orientation(head_crop.image.resize(size), orientation, image_format, dpi=stored_dpi)
    body = post_image(client, "locate", content).json()
    assert (body["image"]["width"], body["image"]["height"]) == (250, 204)
    head_crop.assert_face(body["faces"][0])
    actual, expected = (
        to_grey_array(decode_image_response(post_image(client, "crop", image, width=48, format="png")))
        for image in (content, head_crop.image)
    )
    assert abs(actual - expected).mean() < 8  # allows for a pose error of 2%


def test_heic_pixel_aspect_ratio_is_resampled(head_crop):
    pytest.importorskip("pillow_heif")
    content = encode_image(head_crop.image.resize((250, 102)), "HEIF", pixel_aspect_ratio=(1, 2))
    assert SourceImage(content).decode("L").image.size == (250, 204)


@pytest.mark.parametrize("dpi", [(300, 299), (72, 1), (0, 72)])
def test_nearly_equal_or_implausible_resolution_is_ignored(head_crop, dpi):
    assert SourceImage(encode_image(head_crop.image, dpi=dpi)).decode("RGB").image == head_crop.image


@pytest.mark.parametrize(("orientation", "degrees"), [(1, 0), (6, -90)])
def test_avif_clean_aperture_is_applied_before_orientation(head_crop, orientation, degrees):
    box = (30, 10, 201, 150)
    source_image = SourceImage(encode_avif_with_aperture(head_crop.image, box, orientation))
    expected = head_crop.image.crop(box).rotate(degrees, expand=True)
    np.testing.assert_allclose(source_image.decode("RGB").image, np.asarray(expected, int), atol=3)  # YUV rounding
    region = source_image.decode("RGB", region=(20 + 5j, 60 + 90j)).image
    np.testing.assert_allclose(region, np.asarray(expected.crop((20, 5, 60, 90)), int), atol=3)


def test_avif_clean_aperture_outside_frame_is_ignored(head_crop):
    content = encode_avif_with_aperture(head_crop.image, (30, 10, 400, 150), 1)
    assert SourceImage(content).decode("L").image.size == head_crop.image.size
