"""Image uploads as a raw body, a multipart form or JSON, and their limits."""

import asyncio
import base64
import json
import struct
import zlib

import pytest
from PIL import Image

from tests.helpers import encode_image, parse_problem, post_image

MB = 1 << 20
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=edge"}


@pytest.fixture(scope="module")
def jpeg(astronaut):
    return encode_image(astronaut.crop((130, 20, 330, 220)), "JPEG")


@pytest.fixture(scope="module")
def expected(client, jpeg):
    body = post_image(client, "locate", jpeg).json()
    assert len(body["faces"]) == 1
    return body


def post_locate(client, **request_options):
    return client.post("/v1/locate", **request_options)


def build_form_part(field_name, content):
    return b'--edge\r\ncontent-disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (field_name, content)


@pytest.mark.parametrize(
    "content_type", ["image/jpeg", "image/png", "text/plain", "application/json", "application/x-www-form-urlencoded"]
)
def test_raw_body_is_accepted_with_any_content_type(client, jpeg, expected, content_type):
    assert post_locate(client, content=jpeg, headers={"Content-Type": content_type}).json() == expected


def test_chunked_body_is_accepted(client, jpeg, expected):
    assert post_locate(client, content=iter([jpeg[:100], jpeg[100:]])).json() == expected


@pytest.mark.parametrize("filename", ["photo.jpg", "notes.txt", "../김민수; a.png", None])
def test_form_is_accepted_with_any_filename(client, jpeg, expected, filename):
    assert post_locate(client, files={"image": (filename, jpeg, "text/plain")}).json() == expected


def test_form_image_may_contain_boundary_prefix(client, jpeg, expected):
    comment = b"\r\n--edg\r\n--edgy\r\n"
    content = jpeg[:2] + b"\xff\xfe" + struct.pack(">H", len(comment) + 2) + comment + jpeg[2:]
    body = build_form_part(b"image", content) + b"--edge--\r\n"
    assert post_locate(client, content=body, headers=FORM_HEADERS).json() == expected


@pytest.mark.parametrize("prefix", ["", "data:image/jpeg;base64,", "DATA:;base64,"])
@pytest.mark.parametrize(
    "encode_base64",
    [base64.b64encode, base64.encodebytes, lambda content: base64.urlsafe_b64encode(content).rstrip(b"=")],
)
def test_json_accepts_common_base64_variants(client, jpeg, expected, prefix, encode_base64):
    assert post_locate(client, json={"image": prefix + encode_base64(jpeg).decode()}).json() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_is_accepted_without_content_type(client, jpeg, expected, encoding):
    json_text = "\n" + json.dumps({"image": base64.b64encode(jpeg).decode()}, indent=2)
    assert post_locate(client, content=json_text.encode(encoding)).json() == expected


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_code", "expected_detail"),
    [
        ({}, 422, "missing_image", "empty"),
        ({"files": {"image": b""}}, 422, "missing_image", "empty"),
        ({"json": {"image": ""}}, 422, "missing_image", "empty"),
        ({"files": {"file": b"x"}}, 422, "missing_image", "`image`"),
        (
            {"content": build_form_part(b"image", b"truncated"), "headers": FORM_HEADERS},
            422,
            "missing_image",
            "complete",
        ),
        ({"files": [("image", b"x"), ("image", b"y")]}, 422, "invalid_request", "2 fields"),
        ({"files": {f"field{index}": b"x" for index in range(99)}}, 422, "invalid_request", "parts"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 422, "invalid_request", "boundary"),
        ({"content": b"--edge\r\n\0", "headers": FORM_HEADERS}, 422, "invalid_request", "malformed"),
        ({"content": b'{"image": "abc'}, 422, "invalid_request", "JSON"),
        ({"json": {"photo": "abcd"}}, 422, "invalid_request", "image"),
        ({"json": {"image": None}}, 422, "invalid_request", "image"),
        ({"json": {"image": {"type": "Buffer", "data": [255] * 5000}}}, 422, "invalid_request", "base64"),
        ({"json": {"image": "https://photos.invalid/a.jpg"}}, 422, "invalid_base64", "URL"),
        ({"json": {"image": "photos/a.jpg"}}, 422, "invalid_base64", "paths"),
        ({"json": {"image": "ééé="}}, 422, "invalid_base64", "base64"),
        ({"files": {"image": (None, "photo.jpg")}}, 415, "unsupported_format", "name"),
        ({"content": b"<html>Not found</html>"}, 415, "unsupported_format", "JPEG"),
        ({"content": b"\0"}, 415, "unsupported_format", "JPEG"),
    ],
)
def test_invalid_upload_error_names_cause(client, request_options, expected_status, expected_code, expected_detail):
    response = post_locate(client, **request_options)
    assert parse_problem(response) == (expected_status, expected_code)
    assert expected_detail in response.json()["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("body_type", ["raw", "form", "json"])
def test_upload_limit_is_exactly_64_mb(client, jpeg, expected, body_type):
    def upload_image(content):
        if body_type == "json":
            return post_locate(client, content=b'{"image": "%s"}' % base64.b64encode(content))
        return post_locate(client, **({"content": content} if body_type == "raw" else {"files": {"image": content}}))

    assert upload_image(jpeg.ljust(64 * MB, b"\0")).json() == expected
    assert parse_problem(upload_image(jpeg.ljust(64 * MB + 1, b"\0"))) == (413, "too_large")


@pytest.mark.parametrize(
    ("headers", "max_read_mb"),
    [({"content-length": str(10**10)}, 0), ({"content-type": "image/jpeg"}, 65), ({}, 91)],
    ids=["declared length", "chunked", "chunked and possibly base64"],
)
def test_unbounded_upload_is_rejected_at_size_limit(client, headers, max_read_mb):
    """Call the ASGI application directly, because the test client buffers the entire body before sending it."""
    chunk_sizes = []
    response_messages = []

    async def receive_message():
        await asyncio.sleep(0)
        chunk_sizes.append(MB)
        return {"type": "http.request", "body": bytes(MB), "more_body": True}

    async def send_message(message):
        response_messages.append(message)

    raw_headers = [(name.encode(), value.encode()) for name, value in (headers | {"host": "localhost"}).items()]
    scope = {"type": "http", "method": "POST", "path": "/v1/locate", "query_string": b"", "headers": raw_headers}
    client.portal.call(client.app, scope | {"state": client.app_state.copy()}, receive_message, send_message)
    assert response_messages[0]["status"] == 413
    assert len(chunk_sizes) <= max_read_mb


def make_png_with_declared_size(width, height):
    """Return a PNG that declares `width` x `height` but has one pixel, so decoding it raises `unreadable_image`."""
    content = encode_image(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("size", [(20_000, 12_501), (2**31 - 1, 2**31 - 1)])
def test_image_over_250_megapixels_is_rejected_before_decoding(client, size):
    assert parse_problem(post_image(client, "locate", make_png_with_declared_size(*size))) == (413, "too_many_pixels")


def test_excessive_search_cost_is_rejected_before_decoding(client):
    response = post_image(client, "locate", make_png_with_declared_size(20_000, 12_500), min_face=24)
    assert parse_problem(response) == (422, "search_too_large")
    assert "min_face=" in response.json()["detail"]
