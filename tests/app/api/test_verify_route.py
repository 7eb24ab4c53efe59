"""The `verify` route."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.helpers import encode_image, parse_problem, request_faces


def post_verify(client, image, other, form_fields=None, **query):
    files = {"image": encode_image(image), "other": encode_image(other)}
    return client.post("/v1/verify", files=files, data=form_fields, params=query)


def apply_side_lighting(image, shadow_edge_x):
    """Return `image` in greyscale, darkened to the left of column `shadow_edge_x`."""
    gain = 0.25 + 0.75 * np.clip((np.arange(image.width) - shadow_edge_x) / 40 + 0.5, 0, 1)
    return Image.fromarray((np.asarray(image.convert("L")) * gain).astype(np.uint8))


@pytest.fixture(scope="module")
def two_face_image(astronaut, hopper):
    """An image with two faces of similar size, of which the astronaut's is the larger."""
    image = Image.new("RGB", (768, 512))
    image.paste(astronaut)
    image.paste(hopper.resize((200, 234)), (520, 0))
    return image


def test_face_matches_its_rotated_mirrored_and_relit_copies(client, astronaut):
    for other in (
        astronaut.rotate(130),
        ImageOps.mirror(astronaut).resize((300, 300)),
        apply_side_lighting(astronaut, 224),
    ):
        result = post_verify(client, astronaut, other).json()
        assert result["same_person"]
        assert result["threshold"] <= result["similarity"] <= 1


def test_different_people_do_not_match_even_with_same_side_lighting(client, astronaut, hopper):
    for pair in ((astronaut, hopper), (apply_side_lighting(astronaut, 224), apply_side_lighting(hopper, 266))):
        result = post_verify(client, *pair).json()
        assert not result["same_person"]
        assert result["similarity"] == post_verify(client, *pair[::-1]).json()["similarity"] < 0.3


def test_face_index_is_accepted_in_query_or_form(client, astronaut, two_face_image):
    assert post_verify(client, astronaut, two_face_image, other_face=0).json()["same_person"]
    assert not post_verify(client, two_face_image, astronaut, form_fields={"face": "1"}).json()["same_person"]


def test_complete_face_dominates_truncated_face(client, astronaut, two_face_image):
    cropped_image = two_face_image.crop((0, 0, 638, 512))
    assert len(request_faces(client, cropped_image)) == 2
    assert post_verify(client, astronaut, cropped_image).json()["same_person"]


@pytest.mark.slow
def test_error_names_invalid_image(client, astronaut, two_face_image):
    blank_image = Image.new("L", (99, 99))
    for response, expected_code, expected_detail in (
        (post_verify(client, blank_image, astronaut), "no_face", "in `image`"),
        (post_verify(client, astronaut, blank_image), "no_face", "in `other`"),
        (post_verify(client, astronaut, two_face_image), "several_faces", "other_face=INDEX"),
        (post_verify(client, astronaut, two_face_image, other_face=2), "no_such_face", "`other_face` is 2"),
        (client.post("/v1/verify", files={"image": encode_image(astronaut)}), "missing_image", "`other`"),
        (client.post("/v1/verify", content=encode_image(astronaut)), "missing_image", "form"),
    ):
        assert parse_problem(response) == (422, expected_code)
        assert expected_detail in response.json()["detail"]
