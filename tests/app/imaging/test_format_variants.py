"""Unusual format variants are either decoded as a viewer displays them, or rejected with an error that names them."""

import gzip
import io
import itertools
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from facespace.app.errors import RequestError
from facespace.app.imaging.decode import SourceImage
from tests.helpers import encode_image, encode_with_orientation, parse_problem, post_image

GRADIENT = np.add.outer(np.linspace(0, 0.3, 40), np.linspace(0, 0.7, 50))
XMP_WITH_ORIENTATION = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
JPEG_SAVE_OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 3}, {"subsampling": 0, "optimize": True}]


@pytest.fixture(scope="module")
def image(astronaut):
    return astronaut.crop((130, 20, 331, 183))


def decode_pixels(content, mode="RGB", max_reduction=1):
    return np.asarray(SourceImage(content).decode(mode, max_reduction).image)


def encode_tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def encode_png_with_xmp(image, xmp, orientation=0, **save_options):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    return encode_with_orientation(image, orientation, "PNG", pnginfo=chunks, **save_options)


@pytest.mark.parametrize("save_options", JPEG_SAVE_OPTIONS)
def test_complete_jpeg_decodes_without_end_marker(image, save_options):
    content = encode_with_orientation(image, 6, **save_options)
    for mode, reduction in (("RGB", 1), ("L", 4)):
        expected = decode_pixels(content, mode, reduction)
        np.testing.assert_array_equal(decode_pixels(content[:-2], mode, reduction), expected)


def test_jpeg_decodes_with_vendor_trailer_instead_of_end_marker(image):
    content = encode_image(image, "JPEG")
    vendor_trailer = b"\0\0\1\2Panorama_Shot_Info\xff\x17\0\0SEFT"
    np.testing.assert_array_equal(decode_pixels(content[:-2] + vendor_trailer), decode_pixels(content))


@pytest.mark.parametrize("save_options", JPEG_SAVE_OPTIONS)
def test_jpeg_truncated_at_any_offset_is_rejected(image, save_options):
    content = encode_image(image, "JPEG", **save_options)
    restart_offsets = [offset for offset in range(len(content)) if content[offset : offset + 2] == b"\xff\xd3"]
    for length in [*range(700, len(content) - 60, 151), *restart_offsets]:
        with pytest.raises(RequestError, match="truncated"):
            decode_pixels(content[:length], "L", 2)


def test_png_with_oversized_metadata_decodes_unless_truncated(image):
    content = encode_png_with_xmp(image, " " * (2 << 20), orientation=6, icc_profile=bytes(2 << 20))
    np.testing.assert_array_equal(decode_pixels(content), image)
    with pytest.raises(RequestError, match="truncated"):
        decode_pixels(content[:-1000])


def test_signed_16_bit_range_maps_to_full_output_range():
    content = encode_tiff(np.rint(GRADIENT * 65535 - 32768).astype(np.int16))
    assert abs(decode_pixels(content, "L") - 255 * GRADIENT).max() < 1


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_xmp_orientation_is_ignored_as_in_browsers(image, image_format):
    if image_format == "PNG":
        content = encode_png_with_xmp(image, XMP_WITH_ORIENTATION)
    else:
        xmp = XMP_WITH_ORIENTATION.encode()
        save_options = {"tiffinfo": {700: xmp}} if image_format == "TIFF" else {"xmp": xmp}
        content = encode_image(image, image_format, **save_options)
    assert b"Orientation" in Image.open(io.BytesIO(content)).info["xmp"]
    np.testing.assert_array_equal(decode_pixels(content), decode_pixels(encode_image(image, image_format)))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("big_tiff", [False, True])
def test_tiff_with_xmp_applies_only_orientation_tag(image, compression, big_tiff):
    for tags, expected in (({}, image), ({274: 3}, image.rotate(180))):
        tags = {700: XMP_WITH_ORIENTATION.encode(), **tags}
        content = encode_image(image, "TIFF", tiffinfo=tags, compression=compression, big_tiff=big_tiff)
        np.testing.assert_array_equal(decode_pixels(content), expected)


@pytest.mark.slow
def test_every_tiff_layout_is_decoded_correctly_or_rejected():
    # Keys are photometric interpretations, and a "+" suffix adds an alpha channel.
    planes_by_colour_model = {
        "minisblack": [GRADIENT],
        "miniswhite": [1 - GRADIENT],
        "rgb": [GRADIENT] * 3,
        "rgb+": [GRADIENT] * 3 + [GRADIENT**0],
        "minisblack+": [GRADIENT, GRADIENT**0],
        "separated": [1 - GRADIENT] * 3 + [0 * GRADIENT],
    }
    white_levels = {"u1": 255, "u2": 65535, "i2": 4095, "u4": 2**32 - 1, "i4": 2**31 - 1, "f2": 1, "f4": 1, "f8": 1}
    decoded_cases = set()
    failed_cases = []
    for case in itertools.product(
        white_levels, planes_by_colour_model, ["contig", "separate"], [None, "zlib"], "<>", [None, (16, 16)]
    ):
        dtype, colour_model, planar_config, compression, byte_order, tile_size = case
        planes = planes_by_colour_model[colour_model]
        pixels = (np.stack(planes, 0 if planar_config == "separate" else -1) * white_levels[dtype]).astype(dtype)
        layout = {
            "compression": compression,
            "byteorder": byte_order,
            "tile": tile_size,
            "photometric": colour_model.rstrip("+"),
        }
        if len(planes) > 1:
            extra_samples = ["unassalpha"] if colour_model.endswith("+") else None
            content = encode_tiff(pixels, planarconfig=planar_config, extrasamples=extra_samples, **layout)
        else:
            # tifffile never marks a single plane as planar, so overwrite ResolutionUnit with PlanarConfiguration.
            content = encode_tiff(pixels.squeeze(), **layout)
            tag_entries = (struct.pack(f"{byte_order}HHIH", tag, 3, 1, value) for tag, value in ((296, 1), (284, 2)))
            content = content.replace(*tag_entries) if planar_config == "separate" else content
        try:
            if abs(decode_pixels(content, "L") - 255 * GRADIENT).max() > 2:
                failed_cases.append(case)
            decoded_cases.add(case[:4])
        except RequestError as error:
            if error.code != "unsupported_format" or f" {8 * pixels.itemsize}-bit " not in str(error):
                failed_cases.append(case)
    assert failed_cases == []
    required_cases = {
        ("u1", "rgb", "separate", None),
        ("u2", "rgb", "separate", "zlib"),
        ("u2", "rgb+", "contig", None),
    }
    assert required_cases <= decoded_cases


def make_camera_raw_file(**options):
    """Return a TIFF with the layout of a camera raw file: a thumbnail, with the sensor data in a sub-IFD."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(np.zeros((12, 16, 3), np.uint8), subifds=1, **options)
        writer.write(np.zeros((120, 160), np.uint16), photometric="cfa")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "variant_name"),
    [
        (make_camera_raw_file(extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "raw file"),
        (make_camera_raw_file(subfiletype=1), "raw file"),
        (b"\xff\x0a" + bytes(200), "JPEG XL"),
        (b"\0\0\0\x0cJXL \r\n\x87\n" + bytes(200), "JPEG XL"),
        (b"%PDF-1.7" + bytes(200), "PDF"),
        (gzip.compress(encode_image(Image.new("L", (9, 9))), mtime=0), "gzip-compressed"),
        (b"FUJIFILMCCD-RAW 0201" + bytes(200), "raw file"),
        (encode_tiff(np.zeros((9, 9, 3), np.float32), photometric="rgb"), "3 x 32-bit float"),
        (encode_tiff(np.zeros((9, 9), np.float16)), "16-bit float"),
        (encode_tiff(np.zeros((9, 9), np.uint8), bigtiff=True, byteorder=">"), "big-endian BigTIFF"),
        (
            encode_image(Image.new("L", (9, 9)), "JPEG").replace(b"\xff\xc0\0\x0b\x08", b"\xff\xc1\0\x0b\x0c"),
            "12-bit JPEG",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_variant_error_names_variant(client, content, variant_name):
    response = post_image(client, "locate", content)
    assert parse_problem(response) == (415, "unsupported_format")
    assert variant_name in response.json()["detail"]


def make_webp_with_declared_size(side):
    content = bytearray(encode_image(Image.new("RGB", (1, 1)), "WEBP", lossless=True))
    content[21:25] = struct.pack("<I", (side - 1) * (1 + (1 << 14)))
    return bytes(content)


def make_png_with_declared_size(side):
    buffer = io.BytesIO(b"\x89PNG\r\n\x1a\n")
    buffer.seek(8)
    PngImagePlugin.putchunk(buffer, b"IHDR", struct.pack(">II5B", side, side, 8, 6, 0, 0, 0))
    PngImagePlugin.putchunk(buffer, b"IDAT", b"")
    return buffer.getvalue()


def make_jpeg_with_declared_size(side, **save_options):
    content = encode_image(Image.new("RGB", (258, 258)), "JPEG", subsampling=0, **save_options)
    return content.replace(b"\1\2\1\2\3", struct.pack(">HHB", side, side, 3))


def make_jpeg2000_with_declared_size(side, **save_options):
    content = encode_image(Image.new("RGB", (258, 258)), "JPEG2000", no_jp2=True, **save_options)
    return content.replace(struct.pack(">II", 258, 258), struct.pack(">II", side, side))


@pytest.mark.parametrize(
    "content",
    [
        make_webp_with_declared_size(15_800),
        make_png_with_declared_size(15_000),
        struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, 99, 22) + make_png_with_declared_size(15_000),
        make_jpeg_with_declared_size(15_000, progressive=True),
        make_jpeg2000_with_declared_size(7000),
        make_jpeg2000_with_declared_size(3000, codeblock_size=(4, 4)),
        encode_tiff(np.zeros((16, 16, 3), np.uint8), tile=(16, 16), compression="zlib")
        .replace(struct.pack("<HHII", 322, 4, 1, 16), struct.pack("<HHII", 322, 4, 1, 20_000))
        .replace(struct.pack("<HHII", 323, 4, 1, 16), struct.pack("<HHII", 323, 4, 1, 20_000)),
    ],
    ids=[
        "WebP",
        "PNG",
        "PNG in ICO",
        "progressive JPEG",
        "JPEG 2000",
        "JPEG 2000 with small code blocks",
        "TIFF with oversized tile",
    ],
)
def test_image_over_memory_limit_is_rejected_before_decoding(client, content):
    response = post_image(client, "locate", content)
    assert parse_problem(response) == (413, "too_many_pixels")
    assert "the limit is 800 MB" in response.json()["detail"]


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF", "AVIF"])
def test_lower_pillow_limit_is_ignored_and_preserved(image, monkeypatch, image_format):
    content = encode_image(image, image_format, speed=10)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert decode_pixels(content).shape == (163, 201, 3)
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_jpeg_with_stray_bytes_between_segments_decodes(image):
    content = encode_image(image, "JPEG")
    padded_content = content.replace(b"\xff\xdb", b"\0\1\xff\xff\xdb", 1)
    np.testing.assert_array_equal(decode_pixels(padded_content, "L", 2), decode_pixels(content, "L", 2))
