"""The OpenAPI document declares the response headers and the error codes of each route, and not those of others."""

import pytest
from PIL import Image

from facespace.app.api.problems import CODES_BY_STATUS
from tests.helpers import encode_image, post_image

IMAGE_ROUTES = ["locate", "encode", "embed", "align", "crop", "thumbnail", "redact", "annotate"]


@pytest.fixture(scope="module")
def paths(client):
    return client.get("/openapi.json").json()["paths"]


def list_declared_codes(operation):
    descriptions = [response["description"] for status, response in operation["responses"].items() if status >= "400"]
    return {code for description in descriptions for code in description.removeprefix("Codes: ").split(", ")}


def assert_response_is_declared(paths, response):
    operation = paths[response.request.url.path][response.request.method.lower()]
    declared_headers = {name.lower() for name in operation["responses"][str(response.status_code)]["headers"]}
    # Only a file of several pages produces Facespace-Pages.
    assert set(response.headers) - {"content-type", "content-length"} == declared_headers - {"facespace-pages"}
    assert response.is_success or response.json()["code"] in list_declared_codes(operation)


@pytest.mark.parametrize("route", IMAGE_ROUTES)
def test_headers_and_codes_of_image_route_are_declared(client, paths, astronaut, route):
    for image in (astronaut, Image.new("L", (64, 64)), b"text", encode_image(astronaut)[:999]):
        assert_response_is_declared(paths, post_image(client, route, image))
    assert_response_is_declared(paths, post_image(client, route, astronaut, model="unknown"))


@pytest.mark.parametrize("path", ["/healthz", "/v1/model", "/v1/admin/faces"])
def test_headers_of_route_without_body_are_declared(client, paths, path):
    assert_response_is_declared(paths, client.get(path))


def test_locate_declares_only_its_own_codes(paths):
    assert list_declared_codes(paths["/v1/locate"]["post"]) == {
        *("unauthorized", "unknown_model", "upload_stalled", "too_large", "too_many_pixels", "unsupported_format"),
        *("invalid_request", "missing_image", "invalid_base64", "unreadable_image", "search_too_large"),
        *("overloaded", "storage_unavailable", "no_landmarks"),
    }


def test_every_code_that_client_can_receive_is_declared_by_some_route(paths):
    operations = [operation for path_item in paths.values() for operation in path_item.values()]
    all_codes = set(" ".join(CODES_BY_STATUS.values()).split())
    assert set().union(*map(list_declared_codes, operations)) == all_codes - {"client_gone"}
