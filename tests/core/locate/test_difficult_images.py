"""Detection of clearly visible faces under conditions that are difficult for a detector, with default options."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    HOPPER_LANDMARKS,
    AnnotatedImage,
    encode_image,
    parse_point,
    post_image,
    request_faces,
)


@pytest.fixture(params=["astronaut", "hopper"])
def head_crop(request):
    landmarks = {"astronaut": ASTRONAUT_LANDMARKS, "hopper": HOPPER_LANDMARKS}[request.param]
    crop = AnnotatedImage(request.getfixturevalue(request.param).convert("L"), landmarks).crop_head()
    return crop.rescale(100 / crop.scale)


def assert_face_detected(client, ground_truth):
    face = request_faces(client, encode_image(ground_truth.image, "JPEG", quality=90))[0]
    assert abs(parse_point(face) - ground_truth.centre) < 0.2 * ground_truth.scale
    assert face["scale"] == pytest.approx(ground_truth.scale, rel=0.25)


def to_pixel_box(head_crop, left, top, right, bottom):
    """Convert a box from face squares, relative to the face centre, to image pixels."""
    corners = head_crop.centre + head_crop.scale * np.array([complex(left, top), complex(right, bottom)])
    return corners.view(float).tolist()


@pytest.mark.parametrize(
    ("size", "scale"), [((1024, 768), 20), ((4000, 3000), 64), ((2480, 3508), 130), ((7776, 3888), 120)]
)
def test_locate_detects_small_face_in_large_image(client, head_crop, size, scale):
    ground_truth = head_crop.rescale(scale / head_crop.scale).paste_onto(Image.new("L", size, 200), 611, 402)
    assert_face_detected(client, ground_truth)


def test_response_reports_effective_min_face(client, astronaut):
    assert post_image(client, "locate", astronaut).json()["image"]["min_face"] == 20
    assert post_image(client, "locate", astronaut, min_face=41.5).json()["image"]["min_face"] == 41.5


def test_locate_detects_backlit_face(client, head_crop):
    mask = Image.new("L", head_crop.image.size)
    ImageDraw.Draw(mask).ellipse(to_pixel_box(head_crop, -0.6, -0.85, 0.6, 0.7), 255)
    dark_image = head_crop.image.point(lambda intensity: intensity // 10)
    image = Image.composite(dark_image, Image.new("L", mask.size, 255), mask)
    assert_face_detected(client, AnnotatedImage(image, head_crop.landmarks))


def test_locate_detects_face_with_black_mask(client, head_crop):
    ImageDraw.Draw(head_crop.image).rounded_rectangle(to_pixel_box(head_crop, -0.42, -0.02, 0.42, 0.55), 22, 15)
    assert_face_detected(client, head_crop)


def test_locate_detects_face_half_outside_image(client, head_crop):
    assert_face_detected(client, head_crop.crop(0, 0, round(head_crop.centre.real) + 4, head_crop.image.height))


def test_locate_detects_face_under_document_security_pattern(client, head_crop):
    y, x = np.indices(head_crop.image.size[::-1])
    line_mask = (y + 6 * np.sin(x / 9)) % 9 < 2
    image = Image.fromarray(np.asarray(head_crop.image) // (1 + line_mask).astype(np.uint8))
    assert_face_detected(client, AnnotatedImage(image, head_crop.landmarks))


def test_bounding_box_spans_hairline_to_chin(client, astronaut):
    box = request_faces(client, astronaut)[0]["box"]
    edges = [box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]]
    assert edges == pytest.approx([180, 65, 270, 179], abs=10)  # model-labelled from an upscaled copy of the image
