"""One worker process with low limits, under overload and with slow or disconnected clients."""

import contextlib
import json
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from facespace.app.runtime.cgroups import count_cores
from testbed.server import Server, read_metric, wait_until
from tests.support.raw_http import (
    LINUX_ONLY,
    MB,
    build_request_head,
    is_closed,
    open_connection,
    pause_process,
    read_response,
    start_upload,
)

pytestmark = [pytest.mark.slow, LINUX_ONLY]
QUEUE_SIZE = 8
QUEUE_CAPACITY = QUEUE_SIZE + count_cores()


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    options = ("--queue", str(QUEUE_SIZE), "--upload-memory", "16", "--client-timeout", "2")
    with Server(tmp_path_factory.mktemp("server"), None, *options) as server:
        server.client.headers["Connection"] = "close"  # The short timeout would race with connection reuse.
        yield server


@pytest.fixture
def server(shared_server):
    """Yield the shared server, then check that the test left no queued jobs or reserved upload memory."""
    yield shared_server
    wait_until(
        lambda: (
            read_metric(shared_server.client, "queue_length") == read_metric(shared_server.client, "upload_bytes") == 0
        )
    )
    assert "Traceback" not in shared_server.log.read_text()


@pytest.fixture
def enter_context():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def read_search_count(server):
    return read_metric(server.client, "stage_duration_seconds_count", stage="locate")


def test_excess_requests_are_rejected_before_queued_requests_complete(server, large_png, enter_context):
    with pause_process(server.process.pid):  # The requests then arrive together, regardless of the system load.
        connections = [enter_context(start_upload(server, large_png)) for _ in range(10 * QUEUE_CAPACITY)]
        probe = enter_context(start_upload(server, b"", "/healthz", method="GET"))
    assert read_response(probe).status == 200
    wait_until(lambda: len(select.select(connections, [], [], 0)[0]) >= 8 * QUEUE_CAPACITY)
    pending = set(connections) - set(select.select(connections, [], [], 0)[0])
    assert pending  # This shows that neither the probe nor the rejections waited in the queue.
    responses = {connection: read_response(connection) for connection in connections}
    rejected = [response for response in responses.values() if response.status != 200]
    assert QUEUE_CAPACITY <= len(responses) - len(rejected) <= 2 * QUEUE_CAPACITY
    assert {
        (response.status, response.headers["Retry-After"], json.loads(response.body)["code"]) for response in rejected
    } == {(503, "1", "overloaded")}


def test_exhausted_upload_memory_rejects_large_upload_and_accepts_small_upload(server, small_jpeg, enter_context):
    enter_context(start_upload(server, bytes(11 * MB), content_length=12 * MB))
    wait_until(lambda: read_metric(server.client, "upload_bytes") >= 11 * MB)
    large_upload = enter_context(start_upload(server, b"", content_length=2 * MB))
    small_upload = enter_context(start_upload(server, small_jpeg.ljust(MB, b"\0")))
    assert (read_response(large_upload).status, read_response(small_upload).status) == (503, 200)


def test_slow_upload_reservation_expires(server, small_jpeg, enter_context):
    slow_upload = enter_context(start_upload(server, b"", content_length=11 * MB))
    wait_until(lambda: read_metric(server.client, "upload_bytes") == 11 * MB)
    assert read_response(enter_context(start_upload(server, b"", content_length=2 * MB))).status == 503
    wait_until(lambda: slow_upload.sendall(bytes(4096)) or 0 < read_metric(server.client, "upload_bytes") < 10 * MB)
    assert read_response(enter_context(start_upload(server, small_jpeg.ljust(2 * MB, b"\0")))).status == 200


def test_aborted_upload_releases_memory(server):
    initial_count = read_metric(server.client, "requests_total", status="499")
    with start_upload(server, bytes(MB), content_length=2 * MB):
        wait_until(lambda: read_metric(server.client, "upload_bytes") >= MB)
    wait_until(lambda: read_metric(server.client, "requests_total", status="499") == initial_count + 1)


def test_stalled_clients_time_out_and_client_above_minimum_rate_succeeds(server, small_jpeg, enter_context):
    silent = enter_context(open_connection(server))
    idle = enter_context(start_upload(server, small_jpeg))
    stalled = enter_context(start_upload(server, bytes(MB), content_length=2 * MB))
    below_min_rate = enter_context(start_upload(server, bytes(MB), content_length=2 * MB))
    slow_headers = enter_context(open_connection(server))
    rejected = enter_context(start_upload(server, b"", content_length=10**9))
    slow_headers.sendall(b"POST /v1/locate HTTP/1.1\r\nX-Slow: ")
    above_min_rate = enter_context(start_upload(server, small_jpeg, content_length=len(small_jpeg) + 40 * 4096))
    for _ in range(40):  # This loop lasts twice the client timeout.
        above_min_rate.sendall(bytes(4096))
        for connection in (below_min_rate, slow_headers, rejected):
            with contextlib.suppress(ConnectionError):
                connection.sendall(b"x")
        time.sleep(0.1)
    assert read_response(above_min_rate).status == 200
    assert json.loads(read_response(stalled).body)["code"] == "upload_stalled"

    def is_closed_after_send(connection):
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"x")
        return is_closed(connection)

    wait_until(
        lambda: all(
            [*map(is_closed_after_send, (below_min_rate, slow_headers, rejected)), *map(is_closed, (silent, idle))]
        )
    )


def test_client_that_never_reads_response_is_disconnected(server, model):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.client.base_url.port))
        connection.sendall(3 * build_request_head(0, f"/v1/admin/models/{model.id}/file", "GET"))
        wait_until(lambda: select.select([connection], [], [], 0)[0])
        wait_until(lambda: read_metric(server.client, "connections") == 1)


@pytest.mark.parametrize("terminator", [b"", b"\r\n\r\n"])
def test_oversized_headers_are_rejected(server, terminator):
    with open_connection(server) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"x" * 70_000 + terminator)
        response = read_response(connection)
        assert (response.status, response.body) == (400, b"The request's headers are over 64 kB.")


def test_batch_does_not_block_single_requests_and_stops_on_disconnect(server, small_jpeg, large_png):
    form = httpx2.Request("POST", "http://localhost", files=[("image", large_png)] * 100)
    initial_count = read_search_count(server)
    with start_upload(server, form.read(), "/v1/batch", **{"Content-Type": form.headers["Content-Type"]}) as batch:
        wait_until(lambda: read_metric(server.client, "queue_length"))
        with ThreadPoolExecutor(QUEUE_SIZE) as pool:
            responses = pool.map(lambda _: server.client.post("/v1/locate", content=small_jpeg), range(QUEUE_SIZE))
        assert {response.status_code for response in responses} == {200}
        assert not select.select([batch], [], [], 0)[0]
    wait_until(lambda: read_metric(server.client, "requests_total", route="/v1/batch", status="499"))
    assert read_search_count(server) - initial_count < QUEUE_SIZE + 100
