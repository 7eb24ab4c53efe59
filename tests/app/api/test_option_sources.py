"""Options are accepted in the query, a form or JSON, and unknown options are rejected in all three."""

import base64
import re

import pytest

from tests.helpers import decode_image_response, encode_image, parse_problem
from tests.support.service import create_test_client

OPTION_SOURCES = ["query", "form", "json"]


@pytest.fixture(scope="module")
def admin_client(tmp_path_factory):
    headers = {"Authorization": "Bearer secret"}
    with create_test_client(tmp_path_factory.mktemp("data"), headers, admin_key="secret") as client:
        yield client


@pytest.fixture(scope="module")
def two_face_jpeg(astronaut):
    image = astronaut.crop((130, 20, 530, 220))
    image.paste(image.crop((0, 0, 200, 200)), (200, 0))
    return encode_image(image, "JPEG")


def post_with_options(client, option_source, route, content, **options):
    """Post the image file `content` to `route`, with `options` in `option_source`."""
    if option_source == "json":
        base64_text = base64.b64encode(content).decode()
        image_fields = {"images": [base64_text]} if route == "batch" else {"image": base64_text}
        return client.post(f"/v1/{route}", json=image_fields | options)
    files = dict.fromkeys(("image", "other") if route == "verify" else ("image",), content)
    return client.post(f"/v1/{route}", files=files, **{"params" if option_source == "query" else "data": options})


@pytest.mark.parametrize("option_source", OPTION_SOURCES)
def test_known_option_is_applied(admin_client, two_face_jpeg, option_source):
    def post_request(route, content=two_face_jpeg, **options):
        return post_with_options(admin_client, option_source, route, content, **options)

    assert len(post_request("locate").json()["faces"]) == 2
    assert len(post_request("locate", max_faces=1).json()["faces"]) == 1
    assert len(post_request("identify", max_faces=1).json()["faces"]) == 1
    (result,) = post_request("batch", two_face_jpeg.ljust(300_000, b"\0"), max_faces=1, components=3).json()["results"]
    assert [len(face["coefficients"]) for face in result["faces"]] == [3]
    crop = decode_image_response(post_request("crop", width=33, format="webp"))
    assert (crop.format, crop.size) == ("WEBP", (33, 33))
    assert parse_problem(post_request("locate", model="0" * 16)) == (404, "unknown_model")
    assert "max_faces" in post_request("locate", max_faces=0).json()["detail"]


def test_false_match_rate_in_form_raises_threshold(admin_client, two_face_jpeg):
    def request_threshold(option_source, **options):
        response = post_with_options(admin_client, option_source, "verify", two_face_jpeg, max_faces=1, **options)
        return response.json()["threshold"]

    strict_threshold = request_threshold("form", false_match_rate=1e-9)
    assert request_threshold("form") < strict_threshold == request_threshold("query", false_match_rate=1e-9)


def test_query_and_form_options_merge_and_empty_field_is_ignored(admin_client, two_face_jpeg):
    form_fields = {"components": 2, "max_faces": ""}
    response = admin_client.post("/v1/encode?max_faces=1", files={"image": two_face_jpeg}, data=form_fields)
    assert [len(face["coefficients"]) for face in response.json()["faces"]] == [2]


@pytest.mark.parametrize("option_source", OPTION_SOURCES)
@pytest.mark.parametrize("route", ["locate", "batch", "identify", "admin/faces"])
def test_unknown_option_error_suggests_closest_name(admin_client, two_face_jpeg, option_source, route):
    response = post_with_options(admin_client, option_source, route, two_face_jpeg, maxFaces=1)
    assert parse_problem(response) == (422, "invalid_request")
    assert response.json()["detail"] == "`maxFaces` is an unknown option; did you mean `max_faces`?"


@pytest.mark.parametrize(
    ("method", "path", "request_options", "expected_detail"),
    [
        ("POST", "decode", {"json": {"model": "a", "coefficients": [1.0], "clustr": 1}}, "`cluster`?"),
        ("POST", "admin/models/retrain", {"json": {"sorce": "gallery"}}, "`source`?"),
        ("POST", "admin/models/retrain?source=gallery", {}, "`source` is an unknown"),
        ("POST", "admin/faces/import", {"files": {"file": b"x"}, "data": {"personfrom": "none"}}, "`person_from`?"),
        ("POST", "admin/models", {"files": {"file": b"x"}, "data": {"activate": "1"}}, "`activate` is an unknown"),
        ("POST", "locate", {"files": {"image": b"x", "second": b"y"}}, "min_face, max_angle"),
        ("DELETE", "admin/people?person=Ann&name=Bob", {}, "`name` is an unknown"),
        ("DELETE", "admin/people?person=Ann", {"json": {"models": "purge"}}, "in the query"),
    ],
)
def test_unrecognised_input_is_rejected(admin_client, method, path, request_options, expected_detail):
    response = admin_client.request(method, f"/v1/{path}", **request_options)
    assert parse_problem(response) == (422, "invalid_request")
    assert expected_detail in response.json()["detail"]


def test_empty_json_body_and_probe_query_are_accepted(admin_client):
    assert admin_client.request("GET", "/v1/admin/people", json={}).status_code == 200
    assert admin_client.get("/healthz?_=1").status_code == 200


def test_every_route_accepts_only_its_documented_options(admin_client):
    all_paths = admin_client.get("/openapi.json").json()["paths"]
    api_paths = {path: operations for path, operations in all_paths.items() if path.startswith("/v1")}
    assert len(api_paths) > 20
    for path, operations in api_paths.items():
        for method, operation in operations.items():
            parameters = operation.get("parameters", ())
            query = {parameter["name"]: "1" for parameter in parameters if parameter["in"] == "query"}
            response = admin_client.request(method, re.sub(r"{\w+}", "1", path), params=query | {"zzz": "1"})
            assert response.json()["detail"].startswith("`zzz` is an unknown option"), (method, path)


def test_tiff_output_has_the_pixels_of_png_and_no_metadata(client, two_face_jpeg):
    tiff, png = (
        decode_image_response(client.post("/v1/crop", content=two_face_jpeg, params={"format": output_format}))
        for output_format in ("tiff", "png")
    )
    assert (tiff.format, tiff.tobytes()) == ("TIFF", png.tobytes())
    assert max(tiff.tag_v2) <= 284  # the last of the tags that describe the pixels
