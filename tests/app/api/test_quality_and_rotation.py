"""The `quality` field of a face, and the `rotation` field of an image."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    HOPPER_LANDMARKS,
    AnnotatedImage,
    encode_image,
    encode_with_orientation,
    post_image,
    request_faces,
    to_grey_array,
)


@pytest.fixture(scope="module")
def head_crop(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head()


def request_quality(client, image, **options):
    quality = request_faces(client, image, **options)[0]["quality"]
    assert quality["good"] == (not quality["flaws"])
    return quality


def request_quality_issues(client, image):
    """Return the main face's `flaws` except `doubtful`, since any degradation can also lower the confidence."""
    return set(request_quality(client, image)["flaws"]) - {"doubtful"}


def apply_gain(image, gain):
    return image.point(lambda value: min(round(gain * value), 255))


@pytest.mark.parametrize(("gain", "expected"), [(1, set()), (0.4, set()), (1 / 8, {"dark"}), (1.5, {"bright"})])
def test_underexposure_and_overexposure_are_flagged(client, head_crop, gain, expected):
    assert request_quality_issues(client, apply_gain(head_crop.image, gain)) == expected


def test_gain_scales_brightness_but_not_sharpness(client, head_crop):
    original, dimmed = (request_quality(client, apply_gain(head_crop.image, gain)) for gain in (1, 0.5))
    assert dimmed["brightness"] == pytest.approx(original["brightness"] / 2, abs=0.01)
    assert dimmed["sharpness"] == pytest.approx(original["sharpness"], abs=0.03)


def test_dark_midtones_with_highlights_are_not_flagged_dark(client, head_crop):
    image = head_crop.image.point(lambda value: round(150 * (value / 255) ** 5))
    assert to_grey_array(image)[70:150, 70:150].mean() < 50
    assert "dark" not in request_quality_issues(client, image)


def test_dark_face_on_white_background_is_flagged_dark(client, head_crop):
    image = Image.new("RGB", (400, 400), "white")
    image.paste(apply_gain(head_crop.image, 1 / 8), (90, 90))
    assert request_quality_issues(client, image) == {"dark"}


def test_brightness_is_measured_at_face_position_in_downscaled_jpeg(client, head_crop):
    canvas = Image.new("RGB", (2403, 1801))
    content = encode_with_orientation(head_crop.rescale(3).paste_onto(canvas, 1600, 200).image, 6)
    expected = request_quality(client, head_crop.image)["brightness"]
    assert request_quality(client, content, min_face=200)["brightness"] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("direction_deg", [0, 22, 45, 90, 135])
def test_motion_blur_is_flagged_in_any_direction(client, head_crop, direction_deg):
    direction = np.array([np.sin(np.radians(direction_deg)), np.cos(np.radians(direction_deg))])
    shifts = np.linspace(-0.07, 0.07, 16) * head_crop.scale
    pixels = to_grey_array(head_crop.image)
    blurred = np.mean([ndimage.shift(pixels, shift * direction, order=1, mode="nearest") for shift in shifts], 0)
    content = encode_image(Image.fromarray(blurred.astype(np.uint8)), "JPEG", quality=90)
    assert "blurred" in request_quality_issues(client, content)


@pytest.mark.parametrize("angle", [0, 90])
@pytest.mark.parametrize(
    ("box", "expected"),
    [((85, 0, 216, 216), {"cut_off"}), ((0, 0, 216, 143), {"cut_off"}), ((54, 54, 162, 162), set())],
    ids=["edge at eye", "edge at mouth", "face square only"],
)
def test_truncated_face_is_flagged_cut_off(client, head_crop, angle, box, expected):
    assert request_quality_issues(client, head_crop.crop(*box).rotate(angle).image) == expected


def test_gaussian_blur_and_small_scale_are_flagged(client, head_crop):
    blurred_image = head_crop.image.filter(ImageFilter.GaussianBlur(head_crop.scale / 25))
    assert request_quality_issues(client, blurred_image) == {"blurred"}
    assert "small" in request_quality_issues(client, head_crop.rescale(27 / head_crop.scale).image)


@pytest.mark.parametrize(
    ("boxes", "colour"),
    [([(66, 76, 104, 106), (112, 78, 150, 108)], "black"), ([(64, 106, 150, 168)], "lightblue")],
    ids=["sunglasses", "mask"],
)
def test_occluded_face_is_flagged_covered(client, head_crop, boxes, colour):
    image = head_crop.image.copy()
    for box in boxes:
        ImageDraw.Draw(image).rounded_rectangle(box, 13, colour)
    assert "covered" in request_quality_issues(client, image)


def test_large_clear_glasses_are_not_flagged(client, hopper):
    assert request_quality_issues(client, hopper) == set()


def test_low_confidence_detection_is_flagged_doubtful(client, astronaut):
    faces = request_faces(client, astronaut, min_confidence=0, min_face=12)
    assert len(faces) > 1
    assert ["doubtful" in face["quality"]["flaws"] for face in faces] == [face["confidence"] < 0.9 for face in faces]
    assert sum(face["quality"]["good"] for face in faces) == 1


def request_rotation(client, image):
    return post_image(client, "locate", image).json()["image"]["rotation"]


@pytest.mark.parametrize(
    ("angle", "expected"), [(0, 0), (90, 90), (180, 180), (270, 270), (-25, 0), (200, 180), (48, None)]
)
def test_rotation_is_nearest_multiple_of_90_unless_ambiguous(client, head_crop, angle, expected):
    assert request_rotation(client, head_crop.rotate(angle).image) == expected


def test_rotation_is_measured_after_exif_orientation(client, head_crop):
    assert request_rotation(client, encode_with_orientation(head_crop.image, 6)) == 0


def test_rotation_requires_consistent_face_angles(client, head_crop, hopper):
    canvas = Image.new("RGB", (700, 230), "gray")
    other_head_crop = AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head().rescale(0.5)
    assert request_rotation(client, canvas) is None
    head_crop.paste_onto(canvas, 0, 0)
    other_head_crop.rotate(90).paste_onto(canvas, 230, 0)
    assert request_rotation(client, canvas) is None
    head_crop.rotate(90).paste_onto(canvas, 460, 0)
    assert request_rotation(client, canvas) == 90


def test_rotation_is_independent_of_max_faces(client, head_crop):
    canvas = Image.new("RGB", (700, 230), "gray")
    head_crop.paste_onto(canvas, 0, 0)
    for x in (230, 350, 470):
        head_crop.rescale(0.5).rotate(90).paste_onto(canvas, x, 0)
    result = post_image(client, "locate", canvas, max_faces=1).json()
    assert [round(face["angle"] / 90) for face in result["faces"]] == [0]
    assert result["image"]["rotation"] == 90
