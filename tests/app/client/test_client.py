"""Behaviour that is specific to `Client`, tested against a mock transport."""

import json

import httpx
import pytest
from PIL import Image

import facespace
from facespace.app.client import connection
from tests.helpers import encode_image

PROBLEM_HEADERS = {"Content-Type": "application/problem+json"}
OVERLOADED_RESPONSE = httpx.Response(
    503, headers=PROBLEM_HEADERS | {"Retry-After": "0"}, json={"code": "overloaded", "detail": "busy"}
)


def make_faces_response(model_id):
    image_fields = {"width": 1, "height": 1, "min_face": 20, "rotation": None}
    return httpx.Response(200, json={"model": model_id, "image": image_fields, "faces": []})


def create_mock_client(outcomes, **client_options):
    """Return a client and the list that records its requests.

    Each request consumes the first item of `outcomes`, which is a response to return or an exception to raise.
    """
    requests = []

    def handle_request(request):
        requests.append(request)
        outcome = outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    transport = httpx.MockTransport(handle_request)
    return facespace.Client("http://localhost/faces/", transport=transport, **client_options), requests


def test_identify_sends_key_and_only_specified_options():
    client, requests = create_mock_client([make_faces_response("a")], key="secret\n")
    assert client.identify(b"image", false_match_rate=0.01, max_faces=None) == []
    assert str(requests[0].url) == "http://localhost/faces/v1/identify?false_match_rate=0.01"
    assert (requests[0].headers["Authorization"], requests[0].content) == ("Bearer secret", b"image")


def test_overloaded_response_is_retried_until_timeout():
    reported_errors = []
    outcomes = [OVERLOADED_RESPONSE, make_faces_response("a"), *[OVERLOADED_RESPONSE] * 99]
    client, requests = create_mock_client(outcomes, patience=0.35, on_wait=reported_errors.append)
    assert client.locate(b"image").model == "a"
    with pytest.raises(facespace.FacespaceError, match="busy"):
        client.locate(b"image")
    assert [error.code for error in reported_errors] == ["overloaded"]
    assert len(requests) < 9


def test_connection_errors_are_retried_unless_request_may_run_twice(monkeypatch):
    monkeypatch.setattr(connection, "_DEFAULT_RETRY_DELAY_S", 0.01)
    success = make_faces_response("a")
    read_error = httpx.ReadError("reset")
    connect_error = httpx.ConnectError("refused")
    outcomes = [success, read_error, connect_error, httpx.Response(502), success, connect_error, read_error, success]
    client, _ = create_mock_client(outcomes)
    assert client.locate(b"1") == client.locate(b"2") == []
    with pytest.raises(facespace.FacespaceError, match=r"no response from .*: reset"):
        client.connection.send_request("DELETE", "admin/faces/1")
    assert outcomes == [success]


def test_decode_uses_model_that_encoded_coefficients():
    png_content = encode_image(Image.new("L", (8, 8)))
    png_response = httpx.Response(200, headers={"Content-Type": "image/png"}, content=png_content)
    client, requests = create_mock_client(
        [make_faces_response("old"), make_faces_response("new"), png_response, make_faces_response("new"), png_response]
    )
    client.encode(b"image")
    client.locate(b"image")
    client.decode([1])
    client.encode(b"image")
    with pytest.raises(facespace.FacespaceError, match="several models"):
        client.decode([1])
    client.decode([1], model="new")
    assert [json.loads(requests[index].content)["model"] for index in (2, 4)] == ["old", "new"]


@pytest.mark.parametrize("method_name", ["locate", "align"])
def test_response_from_other_server_is_rejected(method_name):
    client, _ = create_mock_client([httpx.Response(200, json={"hello": "world"})])
    with pytest.raises(facespace.FacespaceError, match="not from facespace"):
        getattr(client, method_name)(b"image")


@pytest.mark.parametrize("error_code", ["replica_unavailable", "storage_unavailable", None])
def test_non_idempotent_request_is_retried_only_if_unprocessed(monkeypatch, error_code):
    monkeypatch.setattr(connection, "_DEFAULT_RETRY_DELAY_S", 0.01)
    if error_code:
        failure = httpx.Response(503, headers=PROBLEM_HEADERS, json={"code": error_code, "detail": "unavailable"})
    else:
        failure = httpx.Response(503)
    outcomes = [failure, make_faces_response("a"), OVERLOADED_RESPONSE, failure, OVERLOADED_RESPONSE]
    client, _ = create_mock_client(outcomes)
    assert client.locate(b"image") == []
    with pytest.raises(facespace.FacespaceError, match="may have been made"):
        client.connection.send_request("POST", "admin/models/retrain")
    assert outcomes == [OVERLOADED_RESPONSE]


@pytest.mark.parametrize(
    ("status_code", "content", "expected_code", "expected_message"),
    [
        (403, b'{"code": "denied", "title": "Blocked by policy"}', "not_facespace", "403 Forbidden: Blocked by policy"),
        (429, b'{"code": 429, "detail": "10 a minute"}', "http_429", "429 Too Many Requests: 10 a minute"),
        (429, b"<p>Slow down", "http_429", "proxy returned 429 Too Many Requests$"),
        (407, b"", "http_407", "Proxy Authentication Required"),
        (502, b"[]", "unreachable", "502 Bad Gateway"),
        (503, b'{"code": "down", "detail": {}}', "unreachable", "503 Service Unavailable"),
    ],
)
def test_gateway_error_names_its_cause(status_code, content, expected_code, expected_message):
    client, _ = create_mock_client([httpx.Response(status_code, headers=PROBLEM_HEADERS, content=content)], patience=0)
    with pytest.raises(facespace.FacespaceError, match=expected_message) as error_info:
        client.locate(b"image")
    assert error_info.value.code == expected_code


def test_malformed_json_response_is_rejected():
    client, _ = create_mock_client([httpx.Response(200, headers={"Content-Type": "application/json"}, content=b"{")])
    with pytest.raises(facespace.FacespaceError, match="not from facespace"):
        client.describe()


def test_rejected_proxy_tunnel_is_not_reported_as_possible_change():
    client, _ = create_mock_client([httpx.ProxyError("429 Too Many Requests")])
    with pytest.raises(facespace.FacespaceError, match=r"the proxy returned 429 Too Many Requests$"):
        client.connection.send_request("DELETE", "admin/faces/1")
