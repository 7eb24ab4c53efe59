"""Connections and proxies of `Client`, tested against stub servers on loopback."""

import http.server
import json
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

import facespace
from facespace.app.client import transport
from facespace.app.limits import SERVER_KEEP_ALIVE_S

EMPTY_RESULT = {"model": "a", "image": {"width": 1, "height": 1, "min_face": 20, "rotation": None}, "faces": []}


class StubHandler(http.server.BaseHTTPRequestHandler):
    """Respond as a service or a forward proxy, and record each request in `server.requests`."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append({"target": self.path, "peer": self.client_address, **self.headers})
        content = json.dumps(EMPTY_RESULT).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StubHandler) as server:
        server.requests = []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def set_proxy_variables(server, monkeypatch):
    """A function that sets environment variables, in which {} is the address of `server`. Loopback may be proxied."""
    monkeypatch.setattr(transport, "is_loopback", lambda host: False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(server.address))

    return set_variables


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "localhost,[::1],::1/128"}, True),
        ({"HTTP_PROXY": "{}", "ALL_PROXY": "socks5://{}"}, True),
        ({"ALL_PROXY": "http://{}"}, True),
        ({"HTTPS_PROXY": "socks4://{}"}, False),
        ({"ALL_PROXY": "socks5://{}", "NO_PROXY": "[::1], 127.0.0.1"}, False),
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "{}"}, False),
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "*"}, False),
    ],
)
def test_only_applicable_proxy_variable_is_used(server, set_proxy_variables, variables, is_proxied):
    set_proxy_variables(variables)
    with facespace.Client(server.address) as client:
        assert client.locate(b"image") == []
    assert server.requests[0]["target"] == (f"http://{server.address}" if is_proxied else "") + "/v1/locate"


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"ALL_PROXY": "socks5://user:secret@{}"}, "ALL_PROXY specifies a SOCKS proxy"),
        ({"HTTPS_PROXY": "socks4://user:secret@{}"}, "HTTPS_PROXY or ALL_PROXY is not a valid"),
        ({"HTTPS_PROXY": "http://user:secret"}, "HTTPS_PROXY or ALL_PROXY is not a valid"),
        ({"SSL_CERT_FILE": "missing.pem"}, "SSL_CERT_FILE"),
    ],
)
def test_unusable_variable_is_named_in_error(server, set_proxy_variables, monkeypatch, variables, expected_message):
    monkeypatch.setitem(sys.modules, "socksio", None)
    set_proxy_variables(variables)
    with pytest.raises(facespace.FacespaceError, match=expected_message) as error_info:
        facespace.Client(f"https://{server.address}")
    assert "secret" not in str(error_info.value)


def test_idle_connection_expires_before_server_closes_it(server, monkeypatch):
    clock_s = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: clock_s)
    with facespace.Client(server.address) as client:
        for idle_s in (0, 1, SERVER_KEEP_ALIVE_S - 2):
            clock_s += idle_s
            client.locate(b"image")
    first_peer, second_peer, third_peer = (request["peer"] for request in server.requests)
    assert first_peer == second_peer != third_peer


@pytest.mark.slow
def test_used_client_works_in_process_pool(server):
    with facespace.Client(server.address, "key") as client:
        client.locate(b"image")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            assert executor.submit(client.locate, b"image").result().model == "a"
    assert [request["Authorization"] for request in server.requests] == ["Bearer key"] * 2
