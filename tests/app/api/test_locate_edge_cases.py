"""Detection in difficult images: tightly cropped, tiny, truncated, crowded, underexposed, empty and very large."""

from concurrent.futures import ThreadPoolExecutor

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
    parse_point,
    parse_problem,
    post_image,
    request_faces,
    to_grey_array,
)


@pytest.fixture(params=["astronaut", "hopper"])
def annotated_image(request):
    landmarks = {"astronaut": ASTRONAUT_LANDMARKS, "hopper": HOPPER_LANDMARKS}[request.param]
    return AnnotatedImage(request.getfixturevalue(request.param), landmarks)


def test_locate_detects_frontal_face(client, annotated_image):
    body = post_image(client, "locate", annotated_image.image).json()
    assert (body["image"]["width"], body["image"]["height"]) == annotated_image.image.size
    (face,) = body["faces"]
    annotated_image.assert_face(face)
    assert (face["quality"]["good"], face["quality"]["flaws"]) == (True, [])


@pytest.mark.parametrize("side_ratio", [0.9, 1, 1.2])
@pytest.mark.parametrize("side_px", [50, 700])
def test_locate_detects_face_that_fills_image(client, annotated_image, side_ratio, side_px):
    tight_crop = annotated_image.crop_head(side_ratio)
    tight_crop = tight_crop.rescale(side_px / tight_crop.image.width)
    (face,) = request_faces(client, tight_crop.image)
    tight_crop.assert_face(face)


@pytest.mark.parametrize("angle", [0, 40, -110])
def test_locate_detects_face_in_its_bounding_box_and_aligned_crop(client, annotated_image, angle):
    rotated_head = annotated_image.crop_head().rotate(angle)
    left, top, width, height = request_faces(client, rotated_head.image)[0]["box"].values()
    box_crop = rotated_head.crop(left, top, left + width, top + height)
    (face,) = request_faces(client, box_crop.image)
    box_crop.assert_face(face)

    align_response = post_image(client, "align", rotated_head.image)
    side_px = decode_image_response(align_response).width
    (face,) = request_faces(client, align_response.content)
    assert abs(parse_point(face) - complex(side_px, side_px) / 2) < 0.05 * side_px
    assert abs(face["angle"]) < 3
    assert face["scale"] == pytest.approx(side_px, rel=0.08)


@pytest.mark.parametrize("angle", [0, 90, 180, -90])
def test_locate_detects_face_partly_outside_image(client, annotated_image, angle):
    # Raise the black level to 60, so that a black pixel in the output can only be padding.
    brightened_image = annotated_image.image.point(lambda value: 60 + value * 3 // 4)
    brightened = AnnotatedImage(brightened_image, annotated_image.landmarks)
    truncated = brightened.crop(round(brightened.centre.real - 0.35 * brightened.scale), 0, 450, 380).rotate(angle)
    (face,) = request_faces(client, truncated.image)
    truncated.assert_face(face)
    left, top, width, height = face["box"].values()
    assert 0 <= left < left + width <= truncated.image.width
    assert 0 <= top < top + height <= truncated.image.height
    for route in ("align", "crop"):
        output_image = decode_image_response(post_image(client, route, truncated.image, format="png"))
        assert to_grey_array(output_image).min() > 10  # Interpolation overshoots at sharp edges.


def test_locate_detects_face_of_exactly_min_face_in_1080p_frame(client, annotated_image):
    canvas = Image.new("RGB", (1920, 1080), "gray")
    ground_truth = annotated_image.rescale(40 / annotated_image.scale).paste_onto(canvas, 1611, 707)
    (face,) = request_faces(client, encode_image(ground_truth.image, "JPEG", quality=90), min_face=40)
    ground_truth.assert_face(face)


@pytest.mark.slow
def test_encode_detects_100_faces_sorted_by_area(client, astronaut, hopper):
    rng = np.random.default_rng(0)
    canvas = Image.new("RGB", (1300, 1300), "gray")
    heads = [
        AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head(1.5),
        AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head(1.5),
    ]
    heads = [head.rescale(60 / head.scale) for head in heads]
    ground_truths = [
        heads[index % 2]
        .rotate(rng.uniform(-180, 180))
        .rescale(rng.uniform(0.7, 1))
        .paste_onto(canvas, index % 10 * 130, index // 10 * 130)
        for index in range(100)
    ]
    faces = request_faces(client, canvas, "encode", min_face=36)
    assert len(faces) == 100
    for ground_truth in ground_truths:
        ground_truth.assert_face(min(faces, key=lambda face: abs(parse_point(face) - ground_truth.centre)))
    areas = [face["box"]["width"] * face["box"]["height"] for face in faces if face["confidence"] >= 0.9]
    assert len(areas) >= 95
    assert areas == sorted(areas, reverse=True)


def test_locate_detects_underexposed_face(client, annotated_image):
    pixels = to_grey_array(annotated_image.image) / 10
    pixels += np.random.default_rng(0).normal(2, 1, pixels.shape)
    (face,) = request_faces(client, Image.fromarray(pixels.clip(0).astype(np.uint8)))
    annotated_image.assert_face(face)


@pytest.mark.parametrize(
    ("size", "noise_mean", "noise_std"),
    [((640, 480), 8, 5), ((640, 480), 128, 60), ((850, 1100), 255, 0), ((64, 64), 0, 0)]
    + [(size, 128, 60) for size in [(1, 1), (10000, 1), (1, 10000), (23, 7)]],
)
@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_noise_uniform_and_degenerate_images_have_no_faces(client, size, noise_mean, noise_std, image_format):
    pixels = np.random.default_rng(0).normal(noise_mean, noise_std, size[::-1]).clip(0, 255).astype(np.uint8)
    content = encode_image(Image.fromarray(pixels), image_format)
    assert request_faces(client, content) == request_faces(client, content, "encode") == []
    for route in ("align", "crop"):
        assert parse_problem(post_image(client, route, content)) == (422, "no_face")
    expected_size = tuple(min(side, 8192) for side in size)
    assert decode_image_response(post_image(client, "annotate", content)).size == expected_size


@pytest.mark.slow
@pytest.mark.parametrize("size", [(4032, 3024), (8064, 6048), (16320, 12240)], ids=["12 MP", "48 MP", "200 MP"])
def test_encode_detects_face_in_high_resolution_jpeg(client, astronaut, size):
    width, height = size
    head = AnnotatedImage(astronaut.convert("L"), ASTRONAUT_LANDMARKS).crop_head()
    canvas = Image.new("L", size, 140)
    ground_truth = head.rescale(height / 12 / head.scale).paste_onto(canvas, width * 2 // 3, height // 5)
    body = post_image(client, "encode", encode_with_orientation(ground_truth.image, 3)).json()
    assert (body["image"]["width"], body["image"]["height"]) == size
    (face,) = body["faces"]
    ground_truth.assert_face(face)


@pytest.mark.slow
def test_concurrent_requests_match_sequential_responses(client, annotated_image):
    routes = ["locate", "encode", "align", "crop", "annotate", "encode", "encode", "locate"]
    requests = [
        (route, encode_image(annotated_image.crop_head().rotate(45 * index).image, "JPEG"))
        for index, route in enumerate(routes)
    ]

    def send_request(request):
        return post_image(client, *request).raise_for_status().content

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(send_request, requests * 3)) == list(map(send_request, requests)) * 3
