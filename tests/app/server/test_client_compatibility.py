"""Clients that request an HTTP/2 upgrade, or that read the response only after sending the complete request."""

import json
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest

from testbed.browser import CHROMIUM, launch_chromium
from testbed.server import ADMIN_HEADERS, ADMIN_KEY, Server, read_metric, wait_until
from tests.support.raw_http import MB, build_request_head, open_connection, read_response, start_upload

pytestmark = pytest.mark.slow

H2C_HEADERS = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQCAAAAAAIAAAAA"}
JAVA_SOURCE = """
import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.*;
import java.net.http.HttpRequest.BodyPublishers;

class Send {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        var image = System.in.readAllBytes();
        var chunked = BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(image));
        for (var body : java.util.List.of(BodyPublishers.ofByteArray(image), chunked)) {
            var request = HttpRequest.newBuilder(URI.create(args[0])).header("Authorization", "Bearer " + args[1]);
            System.out.println(client.send(request.POST(body).build(), HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"there is no `{program}` on PATH")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        server.client.headers["Connection"] = "close"
        yield server
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def expected_body(server, small_jpeg):
    body = server.client.post("/v1/locate", content=small_jpeg).json()
    assert len(body["faces"]) == 1
    return body


def build_url(server, path="/v1/locate"):
    return str(server.client.base_url.join(path))


@require_program("java")
def test_java_http_client_gets_expected_response(server, small_jpeg, expected_body, tmp_path):
    (tmp_path / "Send.java").write_text(JAVA_SOURCE)
    command = ["java", "-XX:TieredStopAtLevel=1", tmp_path / "Send.java", build_url(server), ADMIN_KEY]
    assert list(map(json.loads, subprocess.check_output(command, input=small_jpeg).splitlines())) == [expected_body] * 2


@require_program("curl")
@pytest.mark.parametrize("padded_mb", [0, 2], ids=["without 100 Continue", "after 100 Continue"])
def test_curl_with_h2c_upgrade_gets_expected_response(server, small_jpeg, expected_body, padded_mb):
    command = [
        "curl",
        "-s",
        "--noproxy",
        "*",
        "--http2",
        "--oauth2-bearer",
        ADMIN_KEY,
        "-F",
        "image=@-",
        build_url(server),
    ]
    assert json.loads(subprocess.check_output(command, input=small_jpeg.ljust(padded_mb * MB, b"\0"))) == expected_body


def test_upgrade_request_body_is_not_parsed_as_a_request(server, small_jpeg, expected_body):
    embedded_request = build_request_head(0, "/healthz", "GET")
    with start_upload(server, embedded_request, **H2C_HEADERS) as connection:
        assert read_response(connection).status == 415
        connection.sendall(build_request_head(len(small_jpeg), **H2C_HEADERS) + small_jpeg)
        assert json.loads(read_response(connection).body) == expected_body


def test_retrain_with_upgrade_header_keeps_body_options(server):
    with start_upload(server, b'{"source": "gallery"}', "/v1/admin/models/retrain", **H2C_HEADERS) as connection:
        assert json.loads(read_response(connection).body)["code"] == "cannot_learn"


def test_connect_method_is_rejected(server):
    with open_connection(server) as connection:
        connection.sendall(build_request_head(0, "/", "CONNECT"))
        assert read_response(connection).status == 400


@pytest.mark.parametrize(
    ("size_mb", "query", "headers", "expected_status"),
    [(8, "", {}, 401), (8, "?min_face=0", ADMIN_HEADERS, 422), (91, "", ADMIN_HEADERS, 413)],
)
def test_urllib_receives_error_sent_before_upload_completes(server, size_mb, query, headers, expected_status):
    request = urllib.request.Request(build_url(server) + query, bytes(size_mb * MB), headers)
    with pytest.raises(urllib.error.HTTPError) as error_info:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    with error_info.value as response:
        assert json.load(response)["status"] == expected_status
    wait_until(lambda: read_metric(server.client, "connections") == 1)


@pytest.mark.skipif(not CHROMIUM, reason="there is no `chromium` on PATH")
def test_docs_page_makes_no_external_requests(server):
    external_urls = []

    def block_external_request(route):
        if route.request.url.startswith(build_url(server, "/")):
            return route.continue_()
        external_urls.append(route.request.url)
        return route.abort()

    with launch_chromium() as browser:
        page = browser.new_page()
        page.route("**", block_external_request)
        page.goto(build_url(server, "/docs"))
        page.locator('[data-path="/v1/locate"]').wait_for()
    assert external_urls == []
