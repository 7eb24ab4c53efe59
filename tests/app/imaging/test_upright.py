"""Tests that rotating a file upright loses no pixels and no metadata."""

import io
import json
import shutil
import struct
import subprocess
import zlib

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from facespace.app.errors import RequestError
from facespace.app.imaging.upright import rotate_file_upright
from tests.helpers import encode_image

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((96, 64))
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"'
    b' xmp:Rating="5" tiff:Orientation="1"/></rdf:RDF></x:xmpmeta>'
)
MOTION_VIDEO = b"\0\0\0\x10ftypmp42\0\0\0\0\0\0\0\x0dmdatvideo"


def load_displayed_pixels(content):
    with Image.open(io.BytesIO(content)) as image:
        return np.asarray(ImageOps.exif_transpose(image))


def assert_rotated(rotated_content, content, rotation):
    expected = np.rot90(load_displayed_pixels(content), -rotation // 90)
    assert np.array_equal(load_displayed_pixels(rotated_content), expected)


def pack_jpeg_segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def make_camera_exif(has_orientation):
    """Return EXIF data with a Canon maker note, whose owner name is stored at an offset from the TIFF header."""
    orientation_entry = struct.pack("<HHII", 0x112, 3, 1, 1) if has_orientation else b""
    first_directory = struct.pack("<HHHII", 2 + has_orientation, 0x10F, 2, 6, 60) + orientation_entry
    first_directory += struct.pack("<HHIII", 0x8769, 4, 1, 70, 0)
    exif = (b"II*\0\x08\0\0\0" + first_directory).ljust(60, b"\0") + b"Canon".ljust(10, b"\0")
    exif += struct.pack("<HHHIII", 1, 0x927C, 7, 28, 88, 0)
    return b"Exif\0\0" + exif + struct.pack("<HHHIII", 1, 0x9, 2, 10, 106, 0) + b"Ann Owner\0"


def make_camera_jpeg(exif):
    """Return a JPEG with `exif`, XMP, IPTC, a colour profile, a second picture and a trailing video."""
    caption = b"\x1c\x02\x78\0\x07Holiday"
    iptc_segment = pack_jpeg_segment(0xED, b"Photoshop 3.0\08BIM\x04\x04\0\0" + len(caption).to_bytes(4) + caption)
    options = {"exif": exif, "xmp": XMP, "icc_profile": PROFILE, "save_all": True, "append_images": [IMAGE.reduce(4)]}
    content = encode_image(IMAGE, "MPO", **options)
    # The segment precedes the picture index, so only the first picture's size in that index is affected.
    first_size = content.index(b"\xff\xd9\xff\xd8") + 2
    content = content.replace(struct.pack("<I", first_size), struct.pack("<I", first_size + len(iptc_segment)), 1)
    return content.replace(b"\xff\xe2", iptc_segment + b"\xff\xe2", 1) + MOTION_VIDEO


def read_exiftool_tags(content):
    command = ["exiftool", "-json", "-a", "-u", "-G1", "-n", "-b", "--System:all", "--Composite:all", "-"]
    return json.loads(subprocess.run(command, input=content, capture_output=True, check=True).stdout)[0]


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF", "PNG", "WEBP", "HEIF", "AVIF"])
@pytest.mark.parametrize(
    ("orientation", "rotation"), [(None, 90), (None, 270), (1, 180), (2, 90), (4, 270), (5, 90), (6, 270), (7, 180)]
)
def test_displayed_pixels_are_rotated_exactly(image_format, orientation, rotation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation or 1
    options = {"exif": exif.tobytes()} if orientation else {}
    content = encode_image(IMAGE, image_format, **options, **({"chroma": 444} if image_format == "HEIF" else {}))
    rotated_content = rotate_file_upright(content, rotation)
    assert_rotated(rotated_content, content, rotation)
    assert len(rotated_content) < 1.2 * len(content) + 200


@pytest.mark.parametrize("image_format", ["WEBP", "HEIF", "AVIF", "PNG"])
def test_alpha_channel_is_rotated_with_pixels(image_format):
    image = IMAGE.copy()
    image.putalpha(IMAGE.getchannel("R"))
    content = encode_image(image, image_format, lossless=True, chroma=444)
    assert_rotated(rotate_file_upright(content, 90), content, 90)


def test_jpeg_with_orientation_tag_changes_only_in_exif_and_xmp_values():
    content = make_camera_jpeg(make_camera_exif(has_orientation=True))
    rotated_content = rotate_file_upright(content, 90)
    changes = [pair for pair in zip(content, rotated_content, strict=True) if pair[0] != pair[1]]
    assert changes == [(1, 6), (ord("1"), ord("6"))]


@pytest.mark.parametrize("exif", [b"", make_camera_exif(has_orientation=False)], ids=["no_exif", "no_orientation"])
@pytest.mark.parametrize("is_index_first", [False, True])
def test_jpeg_retains_scans_second_picture_and_video(exif, is_index_first):
    content = make_camera_jpeg(exif)
    if is_index_first:  # Insert the EXIF data after the picture index, to which the second picture's offset refers.
        options = {"save_all": True, "append_images": [IMAGE.reduce(4)], "comment": bytes(200)}
        segment = pack_jpeg_segment(0xE1, (exif or b"Exif\0\0II*\0\x08").ljust(200, b"\0"))
        content = encode_image(IMAGE, "MPO", **options).replace(pack_jpeg_segment(0xFE, bytes(200)), segment, 1)
        assert content.index(b"MPF\0") < content.index(b"Exif\0")
    rotated_content = rotate_file_upright(content, 90)
    assert_rotated(rotated_content, content, 90)
    assert rotated_content.endswith(content[content.index(b"\xff\xdb") :])
    with Image.open(io.BytesIO(rotated_content)) as image:
        assert image.mpinfo[0xB002][0]["Size"] == rotated_content.index(b"\xff\xd9\xff\xd8") + 2
        image.seek(1)
        assert np.asarray(image).shape == (16, 24, 3)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
@pytest.mark.parametrize("has_orientation", [True, False])
@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "HEIF", "AVIF", "PNG"])
def test_exiftool_reports_only_orientation_and_size_changes(image_format, has_orientation):
    exif = make_camera_exif(has_orientation)
    if image_format == "JPEG":
        content = make_camera_jpeg(exif)
    else:
        content = encode_image(IMAGE, image_format, exif=exif, xmp=XMP, icc_profile=PROFILE)
    tags = read_exiftool_tags(content)
    rotated_tags = read_exiftool_tags(rotate_file_upright(content, 90))
    assert tags["IFD0:Make"] == "Canon"
    if image_format == "JPEG":
        assert (tags["Canon:OwnerName"], tags["IPTC:Caption-Abstract"]) == ("Ann Owner", "Holiday")
    changed_names = {name.split(":")[-1] for name in tags | rotated_tags if tags.get(name) != rotated_tags.get(name)}
    layout_names = {"ImageWidth", "ImageHeight", "MPImageLength", "MPImageStart", "MediaDataOffset", "MediaData"}
    assert set() < changed_names <= {"Orientation", "Rotation", *layout_names}


@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_tiff_retains_16_bit_colour_and_every_tag(options):
    pixels = np.asarray(IMAGE).astype(np.uint16) * 251
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, datetime="1974:05:01 12:00:00", extratags=[(65000, "s", 0, "private")], **options)
    rotated_content = rotate_file_upright(buffer.getvalue(), 270)
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as original, tifffile.TiffFile(io.BytesIO(rotated_content)) as rotated:
        expected_tags = {tag.name: tag.value for tag in original.pages[0].tags} | {"Orientation": 8}
        assert {tag.name: tag.value for tag in rotated.pages[0].tags} == expected_tags
        assert np.array_equal(rotated.asarray(), pixels)


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("TIFF", "I;16", {"compression": "tiff_lzw"}),
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "CMYK", {}),
        ("PNG", "1", {}),
        ("PNG", "I;16", {}),
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "RGBA", {"icc_profile": PROFILE}),
        ("BMP", "RGB", {}),
        ("BMP", "P", {}),
        ("GIF", "P", {"transparency": 3, "comment": b"Holiday", "optimize": False}),
        ("PPM", "RGB", {}),
        ("PPM", "I;16", {}),
        ("PPM", "1", {}),
    ],
)
def test_lossless_formats_retain_mode_palette_and_resolution(image_format, mode, options):
    image = (
        Image.fromarray(np.asarray(IMAGE)[..., 0].astype(np.uint16) * 251) if mode == "I;16" else IMAGE.convert(mode)
    )
    content = encode_image(image, image_format, dpi=(300, 600), **options)
    rotated_content = rotate_file_upright(content, 90)
    assert_rotated(rotated_content, content, 90)
    with Image.open(io.BytesIO(content)) as original, Image.open(io.BytesIO(rotated_content)) as rotated:
        assert (rotated.format, rotated.mode) == (image_format, original.mode)
        assert options.items() - {("optimize", False)} <= rotated.info.items()
        assert rotated.getpalette() == original.getpalette()
        if image_format in ("PNG", "BMP"):
            assert rotated.info["dpi"] == pytest.approx((600, 300), abs=0.1)


def test_png_retains_ancillary_chunks():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Copyright", "Ann")
    metadata.add(b"cICP", bytes([12, 13, 0, 1]))
    metadata.add(b"prVt", b"private", after_idat=True)
    rotated_content = rotate_file_upright(encode_image(IMAGE, pnginfo=metadata), 90)
    for chunk in (b"tEXtCopyright\0Ann", b"cICP\x0c\x0d\0\1", b"prVtprivate"):
        assert chunk + zlib.crc32(chunk).to_bytes(4) in rotated_content


def test_png_with_16_bit_colour_retains_compressed_pixels():
    buffer = io.BytesIO(b"\x89PNG\r\n\x1a\n")
    buffer.seek(0, io.SEEK_END)
    compressed_pixels = zlib.compress(b"\0" + bytes(range(18)))
    PngImagePlugin.putchunk(buffer, b"IHDR", struct.pack(">IIBB3x", 3, 1, 16, 2))
    PngImagePlugin.putchunk(buffer, b"IDAT", compressed_pixels)
    PngImagePlugin.putchunk(buffer, b"IEND")
    rotated_content = rotate_file_upright(buffer.getvalue(), 90)
    assert_rotated(rotated_content, buffer.getvalue(), 90)
    assert compressed_pixels in rotated_content


def test_pnm_retains_comments():
    assert rotate_file_upright(b"P5\n# Ann\n2 1\n255\n#a", 270) == b"P5\n# Ann\n1 2\n255\na#"


@pytest.mark.parametrize(
    ("content", "lost_data"),
    [
        (b"P6 1 1 65535\n" + bytes(6), "sample range of 0 to 65535"),
        (encode_image(IMAGE, "ICO"), "other sizes"),
        (encode_image(IMAGE, "GIF")[:-1] + b"!\xff\x0bXMP DataXMP\0;", "XMP"),
        (encode_image(IMAGE, "JPEG", exif=b"Exif\0\0corrupt header"), "EXIF data, which is corrupt"),
        (encode_image(IMAGE, "JPEG", exif=make_camera_exif(False).ljust(65530, b"\0")), "no space"),
        (encode_image(IMAGE, "AVIF") + b"\0\0\0\x08sefd", "sefd"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_data_that_would_be_lost(content, lost_data):
    with pytest.raises(RequestError, match=f"would lose .*{lost_data}"):
        rotate_file_upright(content, 90)
