"""Consistency of `encode`, `align` and `decode`, which all operate on the same aligned crop."""

import numpy as np
import pytest
from PIL import Image

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    HOPPER_LANDMARKS,
    AnnotatedImage,
    decode_image_response,
    encode_image,
    parse_problem,
    post_image,
    request_faces,
    to_grey_array,
)


def post_coefficients(client, model, coefficients):
    return client.post("/v1/decode", json={"model": model.id, "coefficients": coefficients})


def request_aligned_crop(client, image, **options):
    return to_grey_array(decode_image_response(post_image(client, "align", image, **options)))


def test_encode_extends_locate_response(client, hopper):
    (face,) = request_faces(client, hopper, "encode")
    assert len(face.pop("coefficients")) == 128
    assert face.pop("residual") > 0
    assert [face] == request_faces(client, hopper)


@pytest.mark.parametrize("component_count", [1, 40, 256])
def test_coefficients_are_least_squares_fit_to_aligned_crop(client, model, hopper, component_count):
    (face,) = request_faces(client, hopper, "encode", components=component_count)
    centred_crop = request_aligned_crop(client, hopper) - model.eigenfaces.mean
    expected, (squared_error,), *_ = np.linalg.lstsq(model.eigenfaces.basis[:component_count].T, centred_crop.ravel())
    # The basis is stored as float16, so it is orthonormal only to about 1e-4, and coefficients reach thousands.
    np.testing.assert_allclose(face["coefficients"], expected, atol=0.5)
    assert face["residual"] == pytest.approx(squared_error**0.5, rel=0.005)


def test_reconstruction_error_equals_residual(client, model, astronaut):
    aligned_crop = request_aligned_crop(client, astronaut)
    residuals = []
    for component_count in (8, 64, 256):
        (face,) = request_faces(client, astronaut, "encode", components=component_count)
        reconstruction = to_grey_array(decode_image_response(post_coefficients(client, model, face["coefficients"])))
        # Clipping the reconstruction to 0..255 can only reduce the error, and only slightly.
        assert 0.9 * face["residual"] < np.linalg.norm(reconstruction - aligned_crop) < 1.01 * face["residual"]
        residuals.append(face["residual"])
    assert residuals[0] > residuals[1] > residuals[2]


def test_aligned_crop_is_face_square_rotated_upright(client, astronaut):
    image = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).rotate(130).image
    (face,) = request_faces(client, image)
    aligned_crop = decode_image_response(post_image(client, "align", image))
    assert (aligned_crop.format, aligned_crop.mode) == ("PNG", "L")
    assert aligned_crop.width == aligned_crop.height >= 64
    half_side = face["scale"] / 2
    box = (face["x"] - half_side, face["y"] - half_side, face["x"] + half_side, face["y"] + half_side)
    upright_image = image.rotate(-face["angle"], Image.Resampling.BICUBIC, center=(face["x"], face["y"]))
    expected = upright_image.resize(aligned_crop.size, Image.Resampling.BOX, box)
    assert abs(to_grey_array(aligned_crop) - to_grey_array(expected)).mean() < 3  # A 1 px shift would give 9.


def test_coefficients_are_nearly_invariant_to_rotation_and_scale(client, astronaut, hopper):
    transformed_image = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).rotate(-77).rescale(1.3).image
    reference, same_face, other_face = (
        np.array(request_faces(client, image, "encode")[0]["coefficients"])
        for image in (astronaut, transformed_image, hopper)
    )
    assert np.linalg.norm(same_face - reference) < 0.1 * np.linalg.norm(other_face - reference)


@pytest.fixture(scope="module")
def two_face_jpeg(astronaut, hopper):
    """A JPEG whose faces are detectable at half resolution, while the smaller face's crop needs full resolution."""
    canvas = Image.new("RGB", (800, 450), "gray")
    AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head().paste_onto(canvas, 10, 10)
    AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head().rescale(0.85).paste_onto(canvas, 550, 100)
    return encode_image(canvas, "JPEG", quality=95)


def test_coefficients_are_independent_of_other_faces(client, two_face_jpeg):
    first_face, _ = request_faces(client, two_face_jpeg, "encode", min_face=80, max_faces=2)
    (only_face,) = request_faces(client, two_face_jpeg, "encode", min_face=80, max_faces=1)
    np.testing.assert_allclose(only_face["coefficients"], first_face["coefficients"], atol=0.05)


def test_downscaled_detection_returns_sharp_aligned_crop(client, two_face_jpeg):
    downscaled_crop = request_aligned_crop(client, two_face_jpeg, face=1, min_face=80)
    full_resolution_crop = request_aligned_crop(client, two_face_jpeg, face=1, min_face=60)
    assert np.diff(downscaled_crop).std() == pytest.approx(np.diff(full_resolution_crop).std(), rel=0.05)


def test_out_of_range_component_count_is_rejected(client, model, hopper):
    max_count = model.eigenfaces.component_count
    for response in (
        post_image(client, "encode", hopper, components=max_count + 1),
        post_coefficients(client, model, [0] * (max_count + 1)),
        post_coefficients(client, model, []),
    ):
        assert parse_problem(response) == (422, "wrong_component_count")
        assert str(max_count) in response.json()["detail"]


@pytest.mark.parametrize(
    "json_text", ["[NaN]", "[Infinity]", "[1e39]", '["1"]', "[null]", "[[1]]", "[true]", "3", "[1,"]
)
def test_coefficients_must_be_list_of_finite_numbers(client, model, json_text):
    response = client.post("/v1/decode", content=f'{{"model": "{model.id}", "coefficients": {json_text}}}')
    assert parse_problem(response) == (422, "invalid_request")


def test_decode_requires_known_model(client):
    assert parse_problem(client.post("/v1/decode", json={"coefficients": [1]})) == (422, "invalid_request")
    response = client.post("/v1/decode", json={"coefficients": [1], "model": "other"})
    assert parse_problem(response) == (404, "unknown_model")


def test_extreme_coefficients_saturate_without_overflow(client, model):
    expected = (model.eigenfaces.mean.ravel() + 20_000 * model.eigenfaces.basis[0]).clip(0, 255)
    actual = to_grey_array(decode_image_response(post_coefficients(client, model, [20_000]))).ravel()
    np.testing.assert_allclose(actual, expected, atol=0.51)
