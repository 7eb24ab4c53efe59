"""Request bodies that HTTP libraries produce, and combinations of options that conflict."""

import base64
import gzip

import pytest

import facespace
from tests.helpers import encode_image, parse_problem, post_image, request_faces


@pytest.fixture(scope="module")
def jpeg(astronaut):
    return encode_image(astronaut, "JPEG")


def test_charset_field_is_ignored(client, jpeg):
    response = client.post("/v1/locate", files={"image": jpeg}, data={"_charset_": "UTF-8"})
    assert response.json() == client.post("/v1/locate", content=jpeg).json()


@pytest.mark.parametrize("route", ["locate", "batch", "decode"])
def test_compressed_body_is_named_in_error(client, jpeg, route):
    response = client.post(f"/v1/{route}", content=gzip.compress(jpeg), headers={"Content-Encoding": "gzip"})
    assert parse_problem(response) == (415, "unsupported_format")
    assert "Content-Encoding: gzip" in response.json()["detail"]


def test_verify_gives_same_result_for_json_and_form(client, jpeg, hopper):
    files = {"image": jpeg, "other": encode_image(hopper)}
    fields = {name: base64.b64encode(content).decode() for name, content in files.items()}
    result = client.post("/v1/verify", json=fields | {"false_match_rate": 0.01}).raise_for_status().json()
    assert result == client.post("/v1/verify?false_match_rate=0.01", files=files).json()
    response = client.post("/v1/verify", json=fields | {"other": "https://example.com/a.jpg"})
    assert parse_problem(response) == (422, "invalid_base64")
    assert "`other`" in response.json()["detail"]


def test_default_margin_conflicts_with_head_height(client, jpeg):
    response = post_image(client, "crop", jpeg, margin=0.25, head_height=0.7)
    assert parse_problem(response) == (422, "invalid_request")
    assert "not both" in response.json()["detail"]


@pytest.mark.parametrize("option_name", ["model", "cluster"])
def test_code_conflicts_with_model_and_cluster(client, model, jpeg, option_name):
    code = request_faces(client, jpeg, "encode", code_bytes=60)[0]["code"]
    option = {option_name: {"model": model.id, "cluster": 0}[option_name]}
    assert parse_problem(client.post("/v1/decode", json={"code": code} | option)) == (422, "invalid_request")
    with pytest.raises(facespace.FacespaceError, match="omit `model` and `cluster`"):
        facespace.LocalModel(model).decode(code, **option)
