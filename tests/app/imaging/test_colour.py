"""An sRGB image, converted to another colour space with the published equations, decodes to its original colours."""

import io
import itertools
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.icc import CURVE_INPUTS, build_profile
from facespace.app.library.images import to_file_bytes
from tests.helpers import encode_image

SRGB_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
SRGB_TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
P3_CHROMATICITIES = (31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
LINEAR_GAMMA = struct.pack(">I", 100_000)
# Mean error in levels. An 8-bit linear or PQ signal has steps of several sRGB levels.
TOLERANCE = 2


@pytest.fixture(scope="module")
def image(astronaut):
    return astronaut.resize((96, 80))


def to_linear(image):
    values = np.asarray(image) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def to_image(signal):
    return Image.fromarray(np.rint(255 * signal.clip(0, 1)).astype(np.uint8))


def encode_srgb_curve(light):
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def encode_pq_curve(light):
    powers = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * powers) / (1 + 18.6875 * powers)) ** 78.84375


def encode_hlg_curve(light):
    display_light = light * 203 / 1000
    luminance = np.maximum(display_light @ [0.2627, 0.6780, 0.0593], 1e-9)[..., None]
    scene_light = display_light * luminance ** (-0.2 / 1.2)
    logarithms = np.log(np.maximum(12 * scene_light - 0.28466892, 1e-9))
    return np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), 0.17883277 * logarithms + 0.55991073)


def encode_png(image, **chunks):
    png_info = PngImagePlugin.PngInfo()
    for chunk_type, data in chunks.items():
        png_info.add(chunk_type.encode(), data)
    return encode_image(image, pnginfo=png_info)


def encode_with_cicp(image, image_format, primaries, transfer):
    if image_format == "PNG":
        return encode_png(image, cICP=bytes([primaries, transfer, 0, 1]), gAMA=LINEAR_GAMMA)
    if image_format == "HEIF":
        pytest.importorskip("pillow_heif")
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 6}
        return encode_image(image, "HEIF", quality=-1, chroma=444, full_range_flag=1, **codes)
    content = encode_image(image, "AVIF", quality=100, speed=10, subsampling="4:4:4")
    offset = content.index(b"colrnclx") + 8
    return content[:offset] + struct.pack(">HH", primaries, transfer) + content[offset + 4 :]


def compute_error(source, expected, mode="RGB"):
    return abs(np.asarray(SourceImage(source).decode(mode).image, float) - expected.convert(mode)).mean()


def make_cmyk_profile():
    """Return a printer profile whose lookup table has only the 16 corners, with inks that are far from ideal."""
    corners = np.array(list(itertools.product((0, 1), repeat=4)))
    lab_values = [255, 128, 128] + corners @ [[-60, -30, -40], [-60, 60, 0], [-15, -5, 70], [-110, 0, 0]]
    identity_curve = bytes(range(256))
    table = struct.pack(">4s4x3Bx9i", b"mft1", 4, 3, 2, *(65536 * np.eye(3, dtype=int)).flat)
    table += 4 * identity_curve + lab_values.astype(np.uint8).tobytes() + 3 * identity_curve
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02400000, b"prtrCMYKLab ", b"acsp").ljust(128, b"\0")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("image_format", ["PNG", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("primaries", "matrix", "transfer", "encode_curve", "tolerance"),
    [
        pytest.param(12, SRGB_TO_P3, 13, encode_srgb_curve, 1, id="Display P3"),
        pytest.param(9, SRGB_TO_BT2020, 8, np.asarray, TOLERANCE, id="linear"),
        # Tone mapping darkens the highlights.
        pytest.param(9, SRGB_TO_BT2020, 16, encode_pq_curve, 3, id="PQ"),
        pytest.param(9, SRGB_TO_BT2020, 18, encode_hlg_curve, 5, id="HLG"),  # The OOTF is applied per channel.
    ],
)
def test_cicp_is_converted(image, image_format, primaries, matrix, transfer, encode_curve, tolerance):
    stored_image = to_image(encode_curve(to_linear(image) @ matrix.T))
    assert compute_error(stored_image, image) > 2 * tolerance
    assert compute_error(encode_with_cicp(stored_image, image_format, primaries, transfer), image) < tolerance


def test_hdr_highlights_are_compressed_without_clipping():
    stored_image = to_image(encode_pq_curve(np.array([[0.18, 1, 1.5, 2.5, 5]])))
    levels = np.asarray(SourceImage(encode_with_cicp(stored_image, "PNG", 9, 16)).decode("L").image, int)[0]
    assert abs(levels[0] - 118) <= 2  # 18% grey in sRGB
    assert levels[1] > 235
    assert (np.diff(levels) > 0).all()


@pytest.mark.parametrize("output_mode", ["RGB", "L"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_png_gamma_is_converted(image, mode, output_mode):
    expected = image.convert(mode.rstrip("A"))
    content = encode_png(to_image(to_linear(expected)).convert(mode), gAMA=LINEAR_GAMMA)
    assert compute_error(content, expected, output_mode) < TOLERANCE


def test_png_chromaticities_are_converted(image):
    stored_image = to_image(to_linear(image) @ SRGB_TO_P3.T)
    content = encode_png(stored_image, gAMA=LINEAR_GAMMA, cHRM=struct.pack(">8I", *P3_CHROMATICITIES))
    assert compute_error(content, image) < TOLERANCE


@pytest.mark.parametrize(
    "chunks",
    [
        {"gAMA": struct.pack(">I", 45455)},
        {"gAMA": LINEAR_GAMMA, "sRGB": b"\0"},
        {"cICP": bytes([1, 13, 0, 1])},
        {"gAMA": bytes(4)},
        {"cHRM": bytes(32)},
        {"cHRM": struct.pack(">8I", *[30000] * 8)},
    ],
)
def test_srgb_and_degenerate_metadata_change_no_pixel(image, chunks):
    assert compute_error(encode_png(image, **chunks), image) == 0


@pytest.mark.parametrize("output_mode", ["RGB", "L"])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "JPEG2000"])
def test_grey_profile_is_converted(image, image_format, output_mode):
    expected = image.convert("L")
    stored_image = to_image(to_linear(expected) ** (1 / 1.4))
    profile = build_profile(CURVE_INPUTS**1.4, None)
    save_options = {"quality": 100} if image_format == "JPEG" else {}
    content = encode_image(stored_image, image_format, icc_profile=profile, **save_options)
    if image_format == "JPEG2000":  # Pillow writes no profile, so replace the enumerated colour space.
        start = content.index(b"jp2h") - 4
        end = start + int.from_bytes(content[start : start + 4])
        boxes = content[start + 8 : start + 30] + struct.pack(">I4s3B", 11 + len(profile), b"colr", 2, 0, 0) + profile
        content = content[:start] + struct.pack(">I4s", 8 + len(boxes), b"jp2h") + boxes + content[end:]
    assert compute_error(content, expected, output_mode) < TOLERANCE


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk_profile_is_converted(image, image_format):
    profile = make_cmyk_profile()
    content = encode_image(image.convert("CMYK"), image_format, icc_profile=profile)
    stored_image = Image.open(io.BytesIO(content))
    srgb_profile = ImageCms.createProfile("sRGB")
    expected = ImageCms.profileToProfile(stored_image, io.BytesIO(profile), srgb_profile, outputMode="RGB")
    assert compute_error(image, expected) > 10
    assert compute_error(content, expected) < 1


def test_pillow_image_is_converted_once_when_sent_as_file(image):
    source = Image.open(io.BytesIO(encode_png(to_image(to_linear(image)), gAMA=LINEAR_GAMMA)))
    assert compute_error(source, image) < TOLERANCE
    assert compute_error(to_file_bytes(source), SourceImage(source).decode("L").image, "L") == 0


def test_display_p3_is_converted_only_for_colour_output(image):
    stored_image = to_image(encode_srgb_curve(to_linear(image) @ SRGB_TO_P3.T))
    source = stored_image.copy()
    source.info["nclx_profile"] = {"color_primaries": 12, "transfer_characteristics": 13}
    for sent_image in (source, to_file_bytes(source)):
        assert compute_error(sent_image, stored_image, "L") == 0
        assert compute_error(sent_image, image) < 1
