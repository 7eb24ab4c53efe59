"""The `batch` route, which processes many images in one request."""

import base64

import pytest
from PIL import Image

from facespace.app.api.routes.batch import BatchReply
from testbed.server import CLIENT_KEY
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS, AnnotatedImage, encode_image, parse_problem, post_image

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=edge"}
IMAGE_PART = b'--edge\r\ncontent-disposition: form-data; name="image"\r\n\r\nphoto\r\n'


@pytest.fixture(scope="module")
def annotated_images(astronaut, hopper):
    return [
        AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head(),
        AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head().rotate(120),
    ]


@pytest.fixture(scope="module")
def image_files(annotated_images):
    first_jpeg, second_jpeg = (encode_image(annotated.image, "JPEG") for annotated in annotated_images)
    return [first_jpeg, b"text", second_jpeg, b"", encode_image(Image.new("L", (40, 30))), first_jpeg[:300], first_jpeg]


def build_form_body(image_files, field_name="image"):
    return {"files": [(field_name, content) for content in image_files]}


def build_json_body(image_files):
    data_urls = ["data:image/jpeg;base64," + base64.b64encode(content).decode() for content in image_files]
    return {"json": {"images": data_urls}}


@pytest.mark.parametrize(
    "build_body", [build_form_body, lambda image_files: build_form_body(image_files, "images"), build_json_body]
)
def test_batch_returns_result_or_error_per_image_in_order(client, annotated_images, image_files, build_body):
    results = client.post("/v1/batch", **build_body(image_files)).json()["results"]
    outcomes = [result["error"]["code"] if "error" in result else len(result["faces"]) for result in results]
    assert outcomes == [1, "unsupported_format", 1, "missing_image", 0, "unreadable_image", 1]
    annotated_images[0].assert_face(results[0]["faces"][0])
    annotated_images[1].assert_face(results[2]["faces"][0])


@pytest.mark.parametrize(
    ("route", "options"),
    [
        ("locate", {}),
        ("locate", {"max_angle": 30}),
        ("encode", {"encode": True}),
        ("encode", {"components": 5}),
        ("encode", {"code_bytes": 60, "cluster": True}),
    ],
)
def test_batch_results_match_single_requests_and_schema(client, image_files, route, options):
    body = client.post("/v1/batch", params=options, **build_form_body(image_files)).json()
    results = [result.get("error") or {"model": body["model"]} | result for result in body["results"]]
    single_options = {name: value for name, value in options.items() if name != "encode"}
    assert results == [post_image(client, route, content, **single_options).json() for content in image_files]
    assert BatchReply.model_validate(body).model_dump(mode="json", exclude_unset=True) == body


def test_batch_embeds_and_identifies_as_single_requests_do(admin):
    admin.enrol_face(0, "Ann")
    image_files = [admin.make_image(2), b"text", admin.make_image(1)]
    for routes in (["embed"], ["identify"], ["encode", "embed", "identify"]):
        body = admin.client.post("/v1/batch", params=dict.fromkeys(routes, True), **build_form_body(image_files)).json()
        assert body["results"][1]["error"]["code"] == "unsupported_format"
        for content, result in zip(image_files[::2], body["results"][::2], strict=True):
            responses = [post_image(admin.client, route, content).json() for route in routes]
            assert result["faces"] == [{key: value for item in responses for key, value in item["faces"][0].items()}]
        assert ("space" in body) == ("embed" in routes)
    assert [result["faces"][0]["person"] for result in body["results"][::2]] == ["Ann", None]


def test_batch_identify_needs_a_key_and_limits_a_client_key(client, admin):
    admin.enrol_face(0, "Ann")
    body = build_form_body([admin.make_image(2)])
    assert parse_problem(client.post("/v1/batch?identify=true", **body)) == (401, "unauthorized")
    body["headers"] = {"Authorization": f"Bearer {CLIENT_KEY}"}
    (face,) = admin.client.post("/v1/batch?identify=true", **body).json()["results"][0]["faces"]
    assert (face["person"], "candidates" in face) == ("Ann", False)
    assert parse_problem(admin.client.post("/v1/batch?identify=1&false_match_rate=0.4", **body)) == (403, "forbidden")
    assert parse_problem(admin.client.post("/v1/batch?false_match_rate=0.01", **body)) == (422, "invalid_request")


def test_invalid_base64_fails_only_that_image(client, image_files):
    images = ["https://photos.invalid/a.jpg", base64.b64encode(image_files[0]).decode()]
    invalid_result, valid_result = client.post("/v1/batch", json={"images": images}).json()["results"]
    assert invalid_result["error"]["code"] == "invalid_base64"
    assert len(valid_result["faces"]) == 1


@pytest.mark.parametrize("build_body", [build_form_body, build_json_body])
def test_batch_accepts_at_most_256_images(client, build_body):
    assert len(client.post("/v1/batch", **build_body([b"x"] * 256)).json()["results"]) == 256
    response = client.post("/v1/batch", **build_body([b"x"] * 257))
    assert parse_problem(response) == (422, "invalid_request")
    assert "256" in response.json()["detail"]


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_code"),
    [
        ({}, 422, "missing_image"),
        ({"content": b"\xff\xd8 a raw body"}, 422, "missing_image"),
        (build_form_body([b"x"], "file"), 422, "missing_image"),
        ({"json": {"images": []}}, 422, "invalid_request"),
        ({"json": {"images": [1]}}, 422, "invalid_request"),
        ({"content": 2 * IMAGE_PART, "headers": FORM_HEADERS}, 422, "invalid_request"),
        ({"content": IMAGE_PART + b"--edge\r\ncontent-disp", "headers": FORM_HEADERS}, 422, "invalid_request"),
        ({"headers": FORM_HEADERS | {"Content-Length": str(65 << 20)}}, 413, "too_large"),
        (build_form_body([b"x"]) | {"params": {"components": 10**6}}, 422, "wrong_component_count"),
        (build_form_body([b"x"]) | {"params": {"model": "missing"}}, 404, "unknown_model"),
        (build_form_body([b"x"]) | {"params": {"min_face": "nan"}}, 422, "invalid_request"),
    ],
)
def test_request_level_error_rejects_entire_batch(client, request_options, expected_status, expected_code):
    assert parse_problem(client.post("/v1/batch", **request_options)) == (expected_status, expected_code)
