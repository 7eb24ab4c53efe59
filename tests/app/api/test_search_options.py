"""The search options of the image routes, and the validation of option values."""

import pytest
from PIL import Image

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    HOPPER_LANDMARKS,
    AnnotatedImage,
    assert_same_face,
    decode_image_response,
    encode_image,
    parse_problem,
    post_image,
    request_faces,
)

IMAGE_ROUTES = ["locate", "encode", "align", "crop", "thumbnail", "redact", "annotate"]


@pytest.fixture(scope="module")
def ground_truths(astronaut, hopper):
    """Three faces on a shared canvas: 150 px at 180 degrees, 90 px upright, and 45 px at 60 degrees."""
    canvas = Image.new("RGB", (700, 400), "gray")
    astronaut_head = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head()
    hopper_head = AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head()
    placements = [
        (hopper_head, 150, 180, (380, 60)),
        (astronaut_head, 90, 0, (20, 200)),
        (hopper_head, 45, 60, (150, 20)),
    ]
    return [
        head.rescale(scale / head.scale).rotate(angle).paste_onto(canvas, *top_left)
        for head, scale, angle, top_left in placements
    ]


@pytest.fixture(scope="module")
def three_face_png(ground_truths):
    return encode_image(ground_truths[-1].image)


@pytest.mark.parametrize(
    ("options", "expected_indices"),
    [
        ({}, [0, 1, 2]),
        ({"search": "fast"}, [0, 1, 2]),
        ({"min_face": 75}, [0, 1]),
        ({"min_face": 5000}, []),
        ({"max_angle": 90}, [1, 2]),
        ({"max_angle": 20}, [1]),
        ({"max_faces": 2}, [0, 1]),
        ({"max_faces": 10**30}, [0, 1, 2]),
        ({"max_faces": 1, "max_angle": 20}, [1]),
    ],
)
def test_search_options_filter_faces(client, three_face_png, ground_truths, options, expected_indices):
    faces = request_faces(client, three_face_png, **options)
    assert len(faces) == len(expected_indices)
    for face, index in zip(faces, expected_indices, strict=True):
        ground_truths[index].assert_face(face)


def test_lower_min_confidence_appends_faces_without_changing_main_face(client, astronaut):
    faces_by_threshold = {
        threshold: request_faces(client, astronaut, min_confidence=threshold, min_face=12)
        for threshold in (0, 0.02, 0.5, 0.99)
    }
    face_counts = {threshold: len(faces) for threshold, faces in faces_by_threshold.items()}
    assert face_counts[0] > face_counts[0.02] >= face_counts[0.5] == face_counts[0.99] == 1
    for threshold, faces in faces_by_threshold.items():
        assert all(threshold <= face["confidence"] <= 1 for face in faces)
        assert_same_face(faces[0], faces_by_threshold[0.5][0])


@pytest.mark.parametrize("index", range(3))
def test_face_option_indexes_located_faces(client, three_face_png, index):
    crop = decode_image_response(post_image(client, "crop", three_face_png, face=index, margin=0))
    assert crop.width == pytest.approx(request_faces(client, three_face_png)[index]["scale"], abs=0.51)


@pytest.mark.parametrize("route", ["align", "crop"])
def test_out_of_range_face_index_is_rejected(client, three_face_png, route):
    assert parse_problem(post_image(client, route, three_face_png, face=3)) == (422, "no_such_face")


@pytest.mark.parametrize("route", IMAGE_ROUTES)
def test_model_option_pins_model(client, three_face_png, model, route):
    expected = post_image(client, route, three_face_png).content
    assert post_image(client, route, three_face_png, model=model.id).content == expected
    assert parse_problem(post_image(client, route, three_face_png, model="0" * 16)) == (404, "unknown_model")


@pytest.mark.parametrize(
    ("route", "option_name", "invalid_values"),
    [
        ("locate", "min_face", ["nan", "inf", "-1", "0", "1e300", "big"]),
        ("locate", "max_angle", ["nan", "-1", "181"]),
        ("locate", "max_faces", ["nan", "0", "1.5"]),
        ("locate", "min_confidence", ["NaN", "-0.1", "50"]),
        ("locate", "search", ["slow"]),
        ("encode", "components", ["0", "nan"]),
        ("align", "face", ["-1", "first"]),
        ("crop", "width", ["0", "4097"]),
        ("crop", "height", ["-5", "4097"]),
        ("crop", "margin", ["nan", "-1", "25"]),
        ("crop", "format", ["eps"]),
        ("annotate", "format", ["eps"]),
    ],
)
def test_invalid_value_error_names_option(client, three_face_png, route, option_name, invalid_values):
    for value in invalid_values:
        response = post_image(client, route, three_face_png, **{option_name: value})
        assert parse_problem(response) == (422, "invalid_request")
        assert option_name in response.json()["detail"]
