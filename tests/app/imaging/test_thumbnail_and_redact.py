"""The `thumbnail` and `redact` routes, and the framing options of `crop`."""

import numpy as np
import pytest
from PIL import Image

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    HOPPER_LANDMARKS,
    AnnotatedImage,
    decode_image_response,
    encode_image,
    encode_with_orientation,
    parse_landmarks,
    parse_problem,
    post_image,
    request_faces,
    to_grey_array,
)

# The astronaut's crown (under the hair), chin and both ears, model-labelled from an enlargement.
HEAD_LANDMARKS = np.array([229 + 27j, 221 + 178j, 174 + 124j, 275 + 129j])


@pytest.fixture(scope="module")
def head_crop(astronaut):
    """The astronaut's head, annotated with the four face landmarks followed by `HEAD_LANDMARKS`."""
    return AnnotatedImage(astronaut, np.r_[ASTRONAUT_LANDMARKS, HEAD_LANDMARKS]).crop(130, 0, 320, 210)


def make_coordinate_image(width, height, *placements):
    """Return an image whose red and blue channels encode x and y, and the landmarks of each placement.

    Each of `placements` is (annotated_image, left, top), and is pasted into the green channel.
    """
    green = Image.new("L", (width, height), 128)
    landmarks = [annotated_image.paste_onto(green, left, top).landmarks for annotated_image, left, top in placements]
    y, x = np.mgrid[:height, :width] + 0.5
    red, blue = (Image.fromarray(np.rint(ramp).astype(np.uint8)) for ramp in (255 * x / width, 255 * y / height))
    return Image.merge("RGB", [red, green, blue]), landmarks


def recover_crop_box(thumbnail, source_size):
    """Return the (left, top, right, bottom) of `thumbnail` within a coordinate image of `source_size`.

    Assert that the coordinate ramps are linear, which fails if the thumbnail was rotated or padded.
    """
    pixels = np.asarray(thumbnail)
    spans = []
    for ramp, source_length in zip((pixels[..., 0], pixels[..., 2].T), source_size, strict=True):
        positions = (np.arange(ramp.shape[1]) + 0.5) / ramp.shape[1]
        slope, intercept = np.polyfit(positions, ramp.mean(axis=0), 1)
        assert abs(ramp - (intercept + slope * positions)).mean() < 1.5
        spans.append(np.array([intercept, intercept + slope]) * source_length / 255)
    return np.transpose(spans).ravel()


def is_inside_box(points, box):
    left, top, right, bottom = box
    return (left < points.real) & (points.real < right) & (top < points.imag) & (points.imag < bottom)


def request_thumbnail(client, image, **options):
    return decode_image_response(post_image(client, "thumbnail", image, format="png", **options))


def request_thumbnail_box(client, image, **options):
    return recover_crop_box(request_thumbnail(client, image, **options), image.size)


@pytest.mark.parametrize("top_left", [(0, 0), (510, 40), (300, 290)])
@pytest.mark.parametrize("size", [(100, 100), (40, 130), (300, 90), (900, 1000)])
def test_thumbnail_is_largest_crop_of_aspect_ratio_and_contains_head(client, head_crop, top_left, size):
    image, (landmarks,) = make_coordinate_image(700, 500, (head_crop, *top_left))
    thumbnail = request_thumbnail(client, image, width=size[0], height=size[1])
    box = recover_crop_box(thumbnail, image.size)
    assert thumbnail.size == size
    assert box[2:] - box[:2] == pytest.approx(np.multiply(size, min(700 / size[0], 500 / size[1])), abs=3)
    assert is_inside_box(landmarks, box).all()


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_thumbnail_of_large_jpeg_applies_orientation(client, head_crop, orientation):
    image, (landmarks,) = make_coordinate_image(2403, 1601, (head_crop.rescale(2), 1900, 100))
    content = encode_with_orientation(image, orientation, quality=95)
    for options in ({"width": 100, "height": 200}, {"width": 300, "head_height": 0.5}):
        box = recover_crop_box(request_thumbnail(client, content, **options), image.size)
        assert is_inside_box(landmarks, box).all()


def test_thumbnail_includes_second_head_completely_or_excludes_it(client, head_crop):
    image, (main_landmarks, other_landmarks) = make_coordinate_image(
        900, 300, (head_crop, 500, 50), (head_crop.rescale(0.8), 690, 50)
    )
    wide_box = request_thumbnail_box(client, image, width=120, height=100)
    assert is_inside_box(np.r_[main_landmarks, other_landmarks], wide_box).all()
    narrow_box = request_thumbnail_box(client, image, width=85, height=100)
    assert is_inside_box(main_landmarks, narrow_box).all()
    assert not is_inside_box(other_landmarks, narrow_box).any()


def test_thumbnail_shorter_than_head_is_centred_on_face(client, head_crop):
    image, (landmarks,) = make_coordinate_image(600, 500, (head_crop, 350, 250))
    box = request_thumbnail_box(client, image, width=300, height=65)
    assert is_inside_box(landmarks[[0, 1, 2, 3, 5]], box).all()


def test_head_height_zooms_thumbnail_within_image_bounds(client, head_crop):
    image, (landmarks,) = make_coordinate_image(700, 500, (head_crop, 0, 0))
    box = request_thumbnail_box(client, image, width=100, head_height=0.5)
    assert abs(landmarks[5] - landmarks[4]) / (box[3] - box[1]) == pytest.approx(0.5, abs=0.06)
    assert is_inside_box(landmarks, box).all()
    assert request_thumbnail_box(client, image, width=100, head_height=0.1) == pytest.approx([0, 0, 500, 500], abs=3)


def test_thumbnail_without_faces_is_centre_crop(client):
    image, _ = make_coordinate_image(500, 200)
    response = post_image(client, "thumbnail", image, format="png")
    thumbnail = decode_image_response(response)
    assert (thumbnail.size, response.headers["facespace-faces"]) == ((256, 256), "0")
    assert recover_crop_box(thumbnail, image.size) == pytest.approx([150, 0, 350, 200], abs=2)


@pytest.mark.parametrize("input_size", [(1, 1), (3000, 1), (1, 3000)])
@pytest.mark.parametrize("output_size", [(1, 4096), (4096, 1), (1, 1)])
def test_thumbnail_supports_extreme_sizes(client, input_size, output_size):
    content = encode_image(Image.new("RGB", input_size, "white"), "JPEG")
    width, height = output_size
    thumbnail = decode_image_response(post_image(client, "thumbnail", content, width=width, height=height))
    assert (thumbnail.size, to_grey_array(thumbnail).min()) == (output_size, 255)


@pytest.mark.parametrize("angle", [0, 25, -100])
def test_crop_meets_passport_framing_requirements(client, head_crop, angle):
    source = head_crop.paste_onto(Image.new("RGB", (400, 400), "gray"), 100, 100).rotate(angle)
    response = post_image(client, "crop", source.image, width=413, height=531, head_height=0.75, eye_line=0.45)
    eyes = parse_landmarks(request_faces(client, response.content)[0])[:2]
    zoom = abs(eyes[1] - eyes[0]) / abs(source.landmarks[1] - source.landmarks[0])
    assert (decode_image_response(response).size, response.headers["facespace-padding"]) == ((413, 531), "0.0000")
    assert eyes.imag == pytest.approx(0.45 * 531, abs=6)
    assert eyes.real.mean() == pytest.approx(413 / 2, abs=12)
    head_height_mm = zoom * abs(HEAD_LANDMARKS[1] - HEAD_LANDMARKS[0]) * 45 / 531
    assert 32 < head_height_mm < 36  # The target is 0.75 of 45 mm, or 33.75 mm.


def test_crop_reports_padding_fraction(client, head_crop):
    response = post_image(client, "crop", head_crop.image, margin=1)
    expected = 1 - 190 * 210 / decode_image_response(response).width ** 2
    assert float(response.headers["facespace-padding"]) == pytest.approx(expected, abs=0.03)


def test_crop_rejects_margin_combined_with_head_height(client, head_crop):
    response = post_image(client, "crop", head_crop.image, margin=1, head_height=0.5)
    assert parse_problem(response) == (422, "invalid_request")


@pytest.fixture(scope="module")
def three_head_image(head_crop, hopper):
    """An image and its landmarks. One head is rotated, one is truncated, and one is below the default `min_face`."""
    canvas = Image.new("RGB", (600, 400), "gray")
    hopper_head = AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head()
    placements = [
        (head_crop.rotate(80), 20, 20),
        (hopper_head.rescale(0.4), 490, 200),
        (head_crop.rescale(0.17), 300, 300),
    ]
    return canvas, np.concatenate([head.paste_onto(canvas, left, top).landmarks for head, left, top in placements])


@pytest.mark.parametrize("orientation", [1, 6])
def test_redact_fill_covers_heads_and_preserves_background(client, three_head_image, orientation):
    image, landmarks = three_head_image
    content = encode_with_orientation(image, orientation, "PNG")
    response = post_image(client, "redact", content, style="fill", format="png")
    output_pixels = np.asarray(decode_image_response(response))
    is_black = (output_pixels == 0).all(axis=2)
    assert int(response.headers["facespace-regions"]) >= 3
    assert is_black[landmarks.imag.astype(int), landmarks.real.astype(int)].all()
    assert is_black.mean() < 0.15
    np.testing.assert_array_equal(output_pixels[~is_black], np.asarray(image)[~is_black])


@pytest.mark.parametrize("style", ["pixelate", "blur"])
def test_redact_removes_facial_detail(client, head_crop, style):
    image = head_crop.rescale(2).image
    redacted_image = decode_image_response(post_image(client, "redact", image, style=style, format="png"))
    face_region = np.s_[170:320, 120:260]
    original_pixels = to_grey_array(image)[face_region]
    redacted_pixels = to_grey_array(redacted_image)[face_region]
    assert np.mean(abs(np.diff(original_pixels, 2)) > 2) > 0.15
    assert np.mean(abs(np.diff(redacted_pixels, 2)) > 2) < 0.05
    assert abs(redacted_pixels.mean() - original_pixels.mean()) < 25
    # The hair and shoulders remain, so the locator may still suspect a face.
    assert request_faces(client, redacted_image, min_face=100, min_confidence=0.8) == []


def test_redact_returns_image_without_faces_unchanged(client):
    image, _ = make_coordinate_image(90, 70)
    response = post_image(client, "redact", image, format="png")
    assert (decode_image_response(response).tobytes(), response.headers["facespace-faces"]) == (image.tobytes(), "0")


@pytest.mark.parametrize(("output_format", "width"), [("webp", 16384), ("jpeg", 65501)])
def test_output_wider_than_format_limit_is_rejected(client, output_format, width):
    response = post_image(client, "redact", Image.new("L", (width, 1)), format=output_format)
    assert parse_problem(response) == (422, "invalid_request")
    assert "png" in response.json()["detail"]
