"""Every file format, pixel mode and orientation yields the same face as a reference RGB PNG."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    AnnotatedImage,
    assert_same_face,
    decode_image_response,
    encode_image,
    encode_with_orientation,
    parse_problem,
    post_image,
    request_faces,
    to_grey_array,
)

requires_heic = pytest.mark.skipif("HEIF" not in Image.SAVE, reason="requires the `heic` extra")
FAST_SAVE_OPTIONS = {
    "AVIF": {"speed": 10, "quality": 90},
    "HEIF": {"quality": 90, "enc_params": {"preset": "ultrafast"}},
}


@pytest.fixture(scope="module")
def head_crop(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop(120, 20, 371, 223)


def request_crop(client, image):
    return to_grey_array(decode_image_response(post_image(client, "crop", image, width=48, format="png")))


@pytest.fixture(scope="module")
def reference(client, head_crop):
    """The face and the crop that the service returns for `head_crop` as an RGB PNG."""
    (face,) = request_faces(client, head_crop.image)
    head_crop.assert_face(face)
    return face, request_crop(client, head_crop.image)


def assert_matches_reference(client, content, reference):
    expected_face, expected_crop = reference
    body = post_image(client, "locate", content).json()
    assert (body["image"]["width"], body["image"]["height"]) == (251, 203)
    (face,) = body["faces"]
    assert_same_face(face, expected_face)
    # The bound allows for lossy compression and a pose error of 2%. A mirrored crop differs by over 30.
    assert abs(request_crop(client, content) - expected_crop).mean() < 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image_format", "mode", "save_options"),
    [
        *[("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")],
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        *[("PNG", mode, {}) for mode in ("L", "LA", "P", "RGBA")],
        *[("WEBP", mode, {}) for mode in ("RGB", "RGBA")],
        ("WEBP", "RGB", {"lossless": True, "method": 0}),
        *[("AVIF", mode, FAST_SAVE_OPTIONS["AVIF"]) for mode in ("RGB", "RGBA", "L")],
        *[pytest.param("HEIF", mode, FAST_SAVE_OPTIONS["HEIF"], marks=requires_heic) for mode in ("RGB", "RGBA", "L")],
        *[("TIFF", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "CMYK", "LAB", "I", "F")],
        *[("TIFF", "RGB", {"compression": compression}) for compression in ("tiff_lzw", "jpeg")],
        *[("BMP", mode, {}) for mode in ("RGB", "RGBA", "L", "P")],
        *[(image_format, mode, {}) for image_format in ("GIF", "PPM") for mode in ("RGB", "L")],
        *[("JPEG2000", mode, {}) for mode in ("RGB", "RGBA", "L")],
        ("JPEG2000", "RGB", {"no_jp2": True, "irreversible": True, "tile_size": (128, 128)}),
        ("ICO", "RGBA", {"sizes": [(32, 32), (251, 203)], "bitmap_format": "png"}),
        ("ICO", "RGBA", {"sizes": [(32, 32), (251, 203)], "bitmap_format": "bmp"}),
    ],
)
def test_format_and_mode_match_reference(client, head_crop, reference, image_format, mode, save_options):
    image = head_crop.image.quantize() if mode == "P" else head_crop.image.convert(mode)
    assert_matches_reference(client, encode_image(image, image_format, **save_options), reference)


@pytest.mark.parametrize(
    ("image_format", "dtype", "white_level"),
    [
        *[(image_format, "<u2", 65535) for image_format in ("PNG", "TIFF", "PPM", "JPEG2000")],
        ("TIFF", ">u2", 65535),
        ("TIFF", "<u2", 4095),
        ("PNG", "<u2", 1023),
        ("TIFF", "<i4", 2**31 - 1),
        ("TIFF", "<f4", 1),
        pytest.param("TIFF", "<f4", 1.1, id="floats with highlights over 1"),
    ],
)
def test_high_bit_depth_is_scaled_without_clipping(client, head_crop, reference, image_format, dtype, white_level):
    pixels = (to_grey_array(head_crop.image) / 255 * white_level).astype(dtype)
    if dtype == "<f4":
        pixels[0, :3] = [np.nan, np.inf, -np.inf]
    assert_matches_reference(client, encode_image(Image.fromarray(pixels), image_format), reference)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "I;16"])
def test_conversion_in_strips_leaves_no_seams(client, mode):
    pixels = np.add.outer(np.arange(2500), np.arange(900)).astype(np.uint8)
    image = Image.fromarray(pixels.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(pixels).convert(mode)
    response = post_image(client, "annotate", encode_image(image, "TIFF"), format="png", min_face=5000)
    np.testing.assert_array_equal(to_grey_array(decode_image_response(response)), pixels)


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_only_first_frame_is_decoded(client, head_crop, reference, image_format):
    save_options = FAST_SAVE_OPTIONS.get(image_format, {})
    extra_frames = [head_crop.image.rotate(180)]
    content = encode_image(head_crop.image, image_format, save_all=True, append_images=extra_frames, **save_options)
    assert_matches_reference(client, content, reference)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_fully_transparent_face_is_not_detected(client, head_crop, mode):
    transparent_image = head_crop.image.convert(mode)
    transparent_image.putalpha(0)
    assert request_faces(client, transparent_image) == []
    output_image = decode_image_response(post_image(client, "annotate", transparent_image, format="png"))
    assert to_grey_array(output_image).min() == 255


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", pytest.param("HEIF", marks=requires_heic)]
)
def test_exif_orientation_is_applied(client, head_crop, reference, image_format, orientation):
    save_options = FAST_SAVE_OPTIONS.get(image_format, {})
    content = encode_with_orientation(head_crop.image, orientation, image_format, **save_options)
    assert_matches_reference(client, content, reference)


@pytest.mark.parametrize("exif", [b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0nonsense"])
def test_corrupt_exif_is_ignored(client, head_crop, reference, exif):
    assert_matches_reference(client, encode_image(head_crop.image, "JPEG", exif=exif), reference)


@pytest.mark.parametrize("orientation", [0, 9, 65535])
def test_invalid_orientation_is_ignored(client, head_crop, reference, orientation):
    assert_matches_reference(client, encode_with_orientation(head_crop.image, orientation), reference)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_downscaled_jpeg_preserves_coordinates_in_every_orientation(client, head_crop, orientation):
    """Both sides are 1 modulo 8, so decoding at 1/8 scale extends the image by 7 px on two edges."""
    enlarged = head_crop.rescale(4).crop(0, 0, 1001, 809)
    body = post_image(client, "locate", encode_with_orientation(enlarged.image, orientation), min_face=330).json()
    assert (body["image"]["width"], body["image"]["height"]) == (1001, 809)
    (face,) = body["faces"]
    (expected,) = request_faces(client, encode_image(enlarged.image, "JPEG"), min_face=330)
    enlarged.assert_face(face)
    assert_same_face(face, expected, tolerance=0.01)  # 4 px


@pytest.mark.parametrize("angle", [90, 180, -90])
def test_rotated_image_without_orientation_tag_has_rotated_face(client, head_crop, angle):
    rotated = head_crop.rotate(angle)
    (face,) = request_faces(client, encode_image(rotated.image, "JPEG"))
    rotated.assert_face(face)


def test_colours_are_converted_from_icc_profile(client, head_crop):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr_profile = srgb_profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    content = encode_image(Image.merge("RGB", head_crop.image.split()[::-1]), icc_profile=bgr_profile)
    for route in ("crop", "annotate"):
        actual, expected = (
            decode_image_response(post_image(client, route, image)) for image in (content, head_crop.image)
        )
        # The mean of the red channel is 25 above that of the blue channel, so a swap would exceed the tolerance.
        np.testing.assert_allclose(np.mean(actual, (0, 1)), np.mean(expected, (0, 1)), atol=3)


def test_corrupt_icc_profile_is_ignored(client, head_crop, reference):
    content = encode_image(head_crop.image, "JPEG", icc_profile=b"not a profile" * 20)
    assert_matches_reference(client, content, reference)


@pytest.mark.slow
def test_heic_error_names_missing_extra():
    script = """
import sys
sys.modules["pillow_heif"] = None
from facespace.app.imaging.decode import SourceImage
SourceImage(bytes([0, 0, 0, 24]) + b"ftypheic" + bytes(100))
"""
    assert "`heic` extra" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


@pytest.mark.parametrize("image_format", ["EPS", "PCX", "TGA", "PDF"])
def test_other_pillow_formats_are_rejected(client, head_crop, image_format):
    response = post_image(client, "locate", encode_image(head_crop.image, image_format))
    assert parse_problem(response) == (415, "unsupported_format")


@pytest.mark.parametrize(
    "image_format",
    [
        "JPEG",
        "JPEG2000",
        "PNG",
        "WEBP",
        "AVIF",
        "TIFF",
        "BMP",
        "GIF",
        "PPM",
        "ICO",
        pytest.param("HEIF", marks=requires_heic),
    ],
)
def test_truncated_files_are_rejected_and_corrupt_files_do_not_crash(client, head_crop, image_format):
    save_options = FAST_SAVE_OPTIONS.get(image_format, {})
    content = encode_with_orientation(ImageOps.fit(head_crop.image, (64, 64)), 6, image_format, **save_options)
    assert Image.open(io.BytesIO(content)).size == (64, 64)
    for length in (20, len(content) // 2):
        assert parse_problem(post_image(client, "locate", content[:length])) == (422, "unreadable_image")
    rng = np.random.default_rng(0)
    for _ in range(15):
        corrupt_bytes = np.frombuffer(content, np.uint8).copy()
        corrupt_bytes[rng.integers(300, size=2)] = rng.integers(256, size=2)
        assert post_image(client, "crop", corrupt_bytes.tobytes()).status_code in (200, 413, 415, 422)
