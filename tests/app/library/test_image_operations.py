"""Every operation detects the same faces as `locate`, and decodes an image no more often than it must."""

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin, PngImagePlugin

import facespace
from facespace.app.imaging.detection import DetectionResult
from tests.helpers import encode_image

OPERATIONS = ["locate", "encode", "align", "crop", "annotate", "thumbnail", "redact"]


@pytest.fixture
def detections(monkeypatch):
    """The results of the detections that run during a test, in order."""
    results = []
    from_image = DetectionResult.from_image

    def record_detection(*args):
        results.append(from_image(*args))
        return results[-1]

    monkeypatch.setattr(DetectionResult, "from_image", record_detection)
    return results


@pytest.mark.parametrize(("image_format", "min_face"), [("JPEG", 20), ("JPEG", 40), ("JPEG", 60), ("PNG", 40)])
def test_every_operation_detects_identical_faces(local_api, astronaut, detections, image_format, min_face):
    # Saturated colours clip in RGB, so greyscale derived from a JPEG's RGB differs from its luma.
    content = encode_image(astronaut.point(lambda value: 2 * value - 128), image_format)
    for operation in OPERATIONS:
        getattr(local_api, operation)(content, min_face=min_face, min_confidence=0.3)
    located, *others = detections
    assert located.faces
    assert [detection.faces for detection in others] == [located.faces] * (len(OPERATIONS) - 1)


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["thumbnail", "redact"])
def test_exhaustive_search_has_one_default_min_face(local_api, astronaut, detections, operation):
    image = astronaut.crop((100, 0, 350, 250))
    expected_min_face = local_api.locate(image, search="exhaustive", max_angle=0).image.min_face
    getattr(local_api, operation)(image, search="exhaustive", max_angle=0)
    assert detections[-1].min_face == expected_min_face


@pytest.mark.parametrize("operation", OPERATIONS)
def test_only_jpeg_is_decoded_again_for_colour(local_api, astronaut, monkeypatch, operation):
    decoded_modes = []
    for file_class in (JpegImagePlugin.JpegImageFile, PngImagePlugin.PngImageFile):
        monkeypatch.setattr(file_class, "load_end", lambda frame: decoded_modes.append((frame.format, frame.mode)))
    for image_format in ("PNG", "JPEG"):
        getattr(local_api, operation)(encode_image(astronaut, image_format))
    colour_decodes = [] if operation in ("locate", "encode", "align") else [("JPEG", "RGB")]
    assert decoded_modes == [("PNG", "RGB"), ("JPEG", "L"), *colour_decodes]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_array_with_zero_fourth_channel_is_rejected(local_api, astronaut, dtype):
    pixels = np.pad(np.asarray(astronaut, dtype), [(0, 0), (0, 0), (0, 1)])
    with pytest.raises(facespace.FacespaceError, match="fourth channel is alpha, and is all zero"):
        local_api.locate(pixels)
    pixels[..., 3] = 255
    assert len(local_api.locate(pixels)) == 1


def test_pillow_image_is_not_stretched_by_stale_resolution(local_api):
    image = Image.new("RGB", (60, 40))
    image.info["dpi"] = (200, 100)
    assert local_api.annotate(image).size == (60, 40)


@pytest.mark.slow
def test_zoomed_thumbnail_of_very_large_jpeg_has_full_detail(local_api, astronaut):
    portrait = astronaut.resize((1024, 1024))
    large_image = Image.new("RGB", (9600, 7200), "grey")  # Its colour is decoded at half resolution.
    large_image.paste(portrait, (4096, 3072))
    actual, expected = (
        local_api.thumbnail(encode_image(image, "JPEG", quality=95), min_face=120, head_height=0.8, width=400)
        for image in (large_image, portrait)
    )
    np.testing.assert_allclose(np.mean(actual, (0, 1)), np.mean(expected, (0, 1)), atol=3)
    actual_detail, expected_detail = (
        abs(np.diff(np.asarray(image.convert("L"), float), 2)).mean() for image in (actual, expected)
    )
    assert actual_detail > 0.85 * expected_detail
