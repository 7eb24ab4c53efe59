"""A file with several pages or frames is reported as such, and is never partly redacted."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from facespace.app.imaging.decode import SourceImage
from tests.helpers import encode_image, parse_problem, post_image

PAGES = [Image.new("RGB", (40, 30), colour) for colour in ("red", "green", "blue")]


def encode_pages(image_format, **save_options):
    return encode_image(PAGES[0], image_format, save_all=True, append_images=PAGES[1:], **save_options)


@pytest.mark.parametrize("image_format", ["TIFF", "GIF", "PNG", "WEBP", "AVIF", "HEIF"])
def test_page_count_is_reported_and_redact_refuses(client, image_format):
    if image_format == "HEIF":
        pytest.importorskip("pillow_heif")
    content = encode_pages(image_format)
    for route in ("locate", "encode"):
        assert post_image(client, route, content).json()["image"]["pages"] == 3
    for route in ("annotate", "thumbnail"):
        assert post_image(client, route, content).headers["Facespace-Pages"] == "3"
    response = post_image(client, "redact", content)
    assert parse_problem(response) == (415, "unsupported_format")
    assert "3 pages" in response.json()["detail"]


def test_single_page_and_previews_have_no_page_count(client):
    tiff_with_thumbnail = io.BytesIO()
    with tifffile.TiffWriter(tiff_with_thumbnail) as writer:
        writer.write(np.asarray(PAGES[0]))
        writer.write(np.asarray(PAGES[0].reduce(2)), subfiletype=1)
    single_pages = [encode_image(PAGES[0], image_format) for image_format in ("TIFF", "GIF", "JPEG")]
    for content in (*single_pages, encode_pages("MPO"), tiff_with_thumbnail.getvalue()):
        assert post_image(client, "locate", content).json()["image"].keys() == {
            "width",
            "height",
            "rotation",
            "min_face",
        }
        assert "Facespace-Pages" not in post_image(client, "redact", content).raise_for_status().headers


@pytest.mark.parametrize("next_offset", [8, 9, 1 << 31])
def test_cyclic_or_corrupt_tiff_directory_chain_ends_count(next_offset):
    content = bytearray(encode_image(PAGES[0], "TIFF"))
    (entry_count,) = struct.unpack_from("<H", content, 8)
    struct.pack_into("<I", content, 10 + 12 * entry_count, next_offset)
    assert SourceImage(bytes(content)).page_count == 1


def test_first_gif_frame_is_decoded_despite_disposal():
    source_image = SourceImage(encode_pages("GIF", disposal=2, comment=b"\x21\xf9\x04\x2c"))
    assert source_image.page_count == 3
    assert source_image.decode("RGB").image == PAGES[0]
