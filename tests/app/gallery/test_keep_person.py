"""The `keep_person` option of `redact`."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.helpers import decode_image_response, parse_problem, post_image

pytestmark = pytest.mark.slow


@pytest.fixture
def pair_image(make_image):
    """The two people of `make_image`, side by side."""
    canvas = Image.new("L", (320, 128), 128)
    for seed in (0, 1):
        canvas.paste(Image.open(io.BytesIO(make_image(seed))), (192 * seed, 0))
    return canvas


def list_hidden_sides(client, image, **options):
    response = post_image(client, "redact", image, style="fill", format="png", **options)
    pixels = np.asarray(decode_image_response(response).convert("L"))
    return [side for side, x in (("left", 64), ("right", 256)) if not pixels[54:74, x - 10 : x + 10].any()]


def test_only_named_people_of_the_collection_stay_visible(admin, pair_image):
    admin.enrol_face(0, "Zo\u00eb")
    acme = admin.open_collection("acme")
    acme.enrol_face(1, "Zo\u00eb")
    acme.enrol_face(0, "Ann")
    assert list_hidden_sides(admin.client, pair_image) == ["left", "right"]
    assert list_hidden_sides(admin.client, pair_image, keep_person="Zoe\u0308") == ["right"]
    assert list_hidden_sides(admin.client, pair_image, keep_person="Zo\u00eb", collection="acme") == ["left"]
    assert list_hidden_sides(acme.client, pair_image, keep_person="Zo\u00eb") == ["left"]
    assert list_hidden_sides(acme.client, pair_image, keep_person=["Zo\u00eb", "Ann"]) == []
    assert parse_problem(post_image(admin.client, "redact", pair_image, keep_person="Ann")) == (404, "unknown_person")


def test_keep_person_requires_a_key_even_from_a_local_caller(start_service, pair_image):
    with start_service(api_key=None, database_url=None) as admin:
        admin.enrol_face(0, "Ann")
        del admin.client.headers["Authorization"]
        assert post_image(admin.client, "redact", pair_image).status_code == 200
        assert parse_problem(post_image(admin.client, "redact", pair_image, keep_person="Ann")) == (401, "unauthorized")
