"""Tests of the bundled nginx configuration, and of proxies that decode or normalise URLs."""

import socket
import socketserver
import sys
import threading
from urllib.parse import quote

import pytest

from testbed.server import Server
from tests.helpers import parse_problem
from tests.support.admin_client import AdminClient, build_person_path
from tests.support.cluster import NGINX, run_nginx

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (NGINX and sys.platform == "linux"), reason="requires nginx and Linux"),
]

# Each key is a name that a proxy would turn into its value, by normalising or percent-decoding a path.
COLLIDING_NAMES = {
    "x/../Bea": "Bea",
    "/c": "c",
    "d//e": "d/e",
    "./f": "f",
    "h?": "h",
    "i#2": "i",
    "%6A": "j",
    "k ": "k",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("proxied")) as server:
        yield server


@pytest.mark.parametrize("target", ["/", "$uri$is_args$args"], ids=["re-encoded", "not re-encoded"])
def test_url_decoding_proxy_cannot_redirect_a_request_to_another_person(server, make_image, tmp_path, target):
    substitutions = {"try_files .*;": f"proxy_pass http://replicas{target};"}
    with run_nginx([server.client.base_url.port], tmp_path / "log", substitutions) as client:
        proxied_admin = AdminClient(client, make_image)
        for name, other_name in COLLIDING_NAMES.items():
            proxied_admin.enrol_face(0, other_name)
            removed_path = f"people/{quote(name, safe='')}"
            assert proxied_admin.send_request("PATCH", removed_path, json={"person": "moved"}).status_code == 404
            assert proxied_admin.send_request("DELETE", removed_path).status_code == 404
            assert parse_problem(proxied_admin.send_request("DELETE", build_person_path(name))) == (
                404,
                "unknown_person",
            )
            proxied_admin.enrol_face(1, name)
            assert proxied_admin.get_face_counts() == {name: 1, other_name: 1}
            assert proxied_admin.request_json("DELETE", "people", params={"person": name})["person"] == name
            assert proxied_admin.request_json("DELETE", build_person_path(other_name))["person"] == other_name


def test_query_with_unescaped_non_ascii_name_is_rejected(server):
    """curl sends raw UTF-8 bytes for such a URL, which the server would otherwise decode as Latin-1."""
    with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as connection:
        authorization = server.client.headers["Authorization"]
        connection.sendall(
            f"GET /v1/admin/faces?person=José HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\n\r\n".encode()
        )
        assert connection.recv(12) in (b"HTTP/1.1 400", b"HTTP/1.1 422")


def test_nginx_forwards_delete_query_and_body_unchanged(server, make_image, tmp_path):
    with run_nginx([server.client.base_url.port], tmp_path / "log") as client:
        proxied_admin = AdminClient(client, make_image)
        proxied_admin.enrol_face(0, "a//b")
        response = proxied_admin.send_request("DELETE", build_person_path("a//b"), data={"models": "purge"})
        assert parse_problem(response) == (422, "invalid_request")
        assert proxied_admin.request_json("DELETE", build_person_path("a//b"), json={})["person"] == "a//b"


@pytest.mark.parametrize("method", ["DELETE", "PATCH", "POST"])
def test_nginx_does_not_retry_a_write_on_another_replica(tmp_path, method):
    received_requests = []

    class DisconnectingHandler(socketserver.BaseRequestHandler):
        def handle(self):
            received_requests.append(self.request.recv(4096))

    with socketserver.TCPServer(("127.0.0.1", 0), DisconnectingHandler) as replica:
        threading.Thread(target=replica.serve_forever, args=(0.01,)).start()
        try:
            with run_nginx([replica.server_address[1]] * 2, tmp_path / "log") as client:
                assert parse_problem(client.request(method, "/v1/admin/faces/a%2Fb?x")) == (503, "replica_unavailable")
        finally:
            replica.shutdown()
    assert [request.split()[:2] for request in received_requests] == [[method.encode(), b"/v1/admin/faces/a%2Fb?x"]]


@pytest.mark.parametrize(("headers", "expected_origin"), [({"X-Forwarded-Proto": "https"}, "https://nginx"), ({}, "")])
def test_redirect_preserves_the_forwarded_scheme(server, tmp_path, headers, expected_origin):
    # In a container, the source address of nginx is not 127.0.0.1.
    substitutions = {r"proxy_http_version 1.1;": r"\g<0> proxy_bind 127.0.0.2;"}
    with run_nginx([server.client.base_url.port], tmp_path / "log", substitutions) as client:
        assert (
            client.get("/v1/model/?a=%2F", headers=headers).headers["Location"] == f"{expected_origin}/v1/model?a=%2F"
        )
