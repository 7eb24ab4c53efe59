"""Multiple worker processes that share one port."""

import contextlib
import json
import os
import re
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from facespace.app.server.processes import compute_default_worker_count
from testbed.server import ADMIN_KEY, Server, read_memory_mb, read_metric, wait_until
from tests.support.raw_http import (
    LINUX_ONLY,
    MB,
    connect_to_each_worker,
    open_connection,
    pause_process,
    read_response,
    start_upload,
)

pytestmark = [pytest.mark.slow, LINUX_ONLY]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), None, "--workers", "2", "--upload-memory", "256") as server:
        yield server
    assert "Traceback" not in server.log.read_text()


def read_log_entries(server):
    return [json.loads(line) for line in server.log.read_text().rpartition("\n")[0].splitlines()]


def get_worker_pid(server, response):
    request_id = response.headers["X-Request-ID"]
    return wait_until(
        lambda: [entry["pid"] for entry in read_log_entries(server) if entry.get("request_id") == request_id]
    )[0]


@pytest.fixture
def worker_clients(server):
    with connect_to_each_worker(server) as clients:
        yield clients


def test_readiness_implies_all_workers_completed_warm_up(server):
    assert read_metric(server.client, "workers") == 2
    worker_pids = set(server.list_child_pids())
    wait_until(
        lambda: (
            {entry["pid"] for entry in read_log_entries(server) if entry["message"].startswith("ready,")} == worker_pids
        )
    )


def test_json_log_has_one_entry_per_request(server):
    request_id = server.client.delete("/v1/admin/people?person=Secret&models=keep").headers["X-Request-ID"]
    (entry,) = wait_until(
        lambda: [entry for entry in read_log_entries(server) if entry.get("request_id") == request_id]
    )
    assert {
        "level": "info",
        "method": "DELETE",
        "route": "/v1/admin/people",
        "status": 404,
    }.items() <= entry.items()
    assert not re.search(f"Secret|keep|{ADMIN_KEY}", server.log.read_text())


def test_connections_are_rebalanced_across_workers(server):
    server.client.get("/healthz", headers={"Connection": "close"})
    with contextlib.ExitStack() as stack:
        options = {"base_url": server.client.base_url, "trust_env": False, "verify": False}
        clients = [stack.enter_context(httpx2.Client(**options)) for _ in range(8)]
        with pause_process(server.list_child_pids()[0]):
            for client in clients:
                client.get("/healthz")

        def is_balanced():
            responses = [client.get("/healthz") for client in clients]
            connection_counts = Counter(get_worker_pid(server, response) for response in responses)
            return list(connection_counts.values()) == [4, 4] and not any(
                "Connection" in response.headers for response in responses
            )

        wait_until(is_balanced)


def test_metrics_are_summed_over_workers_and_survive_worker_restart(server, worker_clients, small_jpeg):
    def read_request_counts(client):
        return [
            read_metric(client, "requests_total", method="POST", route="/v1/align", status="200"),
            read_metric(client, "request_duration_seconds_bucket", route="/v1/align", le="+Inf"),
        ]

    for client, request_count in zip(worker_clients, (2, 3), strict=True):
        for _ in range(request_count):
            client.post("/v1/align", content=small_jpeg).raise_for_status()
    wait_until(lambda: read_request_counts(worker_clients[0]) == read_request_counts(worker_clients[1]) == [5, 5])
    killed_pid, surviving_pid = server.list_child_pids()
    os.kill(killed_pid, signal.SIGKILL)
    wait_until(
        lambda: (
            set(server.list_child_pids()) - {killed_pid, surviving_pid} and read_metric(server.client, "workers") == 2
        )
    )
    server.client.get("/healthz", headers={"Connection": "close"})
    with pause_process(surviving_pid):
        server.client.post("/v1/align", content=small_jpeg).raise_for_status()
        assert read_request_counts(server.client) == [6, 6]


def test_model_changes_reach_all_workers_before_admin_response(worker_clients, small_jpeg, model):
    admin, client = worker_clients
    admin.post("/v1/admin/faces", content=small_jpeg).raise_for_status()
    updated_id = admin.post("/v1/admin/models/update").json()["model"]
    for active_id in (updated_id, model.id) * 3:
        admin.post(f"/v1/admin/models/{active_id}/activate").raise_for_status()
        assert client.post("/v1/locate", content=small_jpeg).json()["model"] == active_id
    admin.delete(f"/v1/admin/models/{updated_id}").raise_for_status()
    assert client.post("/v1/decode", json={"model": updated_id, "coefficients": [1]}).status_code == 404


def test_total_memory_is_bounded_under_maximum_size_uploads(server, small_jpeg):
    image = small_jpeg.ljust(64 * MB, b"\0")
    worker_pids = server.list_child_pids()

    def send_upload(_):
        with start_upload(server, b"", content_length=len(image)) as connection:
            connection.sendall(image)
            return read_response(connection).status

    initial_rss_mb = sum(read_memory_mb(pid, "VmRSS") for pid in worker_pids)
    with ThreadPoolExecutor(20) as pool:  # The uploads total 1,280 MB.
        assert set(pool.map(send_upload, range(20))) == {200, 503}
    # The bound is twice the limit, because the two workers may reach their peaks at different times.
    assert sum(read_memory_mb(pid, "VmHWM") for pid in worker_pids) - initial_rss_mb < 2 * 256
    assert sum(read_memory_mb(pid, "VmRSS") for pid in worker_pids) - initial_rss_mb < 128


def test_upload_memory_limit_is_shared_between_workers(server):
    first_pid, second_pid = server.list_child_pids()
    with contextlib.ExitStack() as stack:
        server.client.get("/healthz", headers={"Connection": "close"})
        with pause_process(second_pid):
            for _ in range(3):
                stack.enter_context(start_upload(server, bytes(50 * MB), content_length=51 * MB))
            wait_until(lambda: read_metric(server.client, "upload_bytes") >= 150 * MB)
        with pause_process(first_pid):
            assert read_response(stack.enter_context(start_upload(server, b"", content_length=50 * MB))).status == 503


@pytest.mark.parametrize("pinned", [False, True])
def test_default_is_one_worker_per_core_and_sigterm_drains_requests(tmp_path, large_png, pinned):
    server = Server(tmp_path)
    allowed_cpus = os.sched_getaffinity(0)
    del server.environment["FACESPACE_WORKERS"]
    with contextlib.ExitStack() as stack:
        os.sched_setaffinity(0, sorted(allowed_cpus)[: 1 if pinned else 2])
        stack.callback(os.sched_setaffinity, 0, allowed_cpus)
        worker_count = compute_default_worker_count()
        stack.enter_context(server)
        assert read_metric(server.client, "workers") == (1 if pinned else worker_count)
        assert len(server.list_child_pids()) == (0 if worker_count == 1 else 2)
        stack.enter_context(open_connection(server))  # An idle connection must not delay the shutdown.
        partial_upload = stack.enter_context(start_upload(server, large_png[:-1], content_length=len(large_png)))
        queued_uploads = [stack.enter_context(start_upload(server, large_png)) for _ in range(4)]
        wait_until(
            lambda: (
                read_metric(server.client, "stage_duration_seconds_count")
                and read_metric(server.client, "connections") >= 3
            )
        )
        server.process.terminate()
        wait_until(lambda: is_connection_refused(server))
        partial_upload.sendall(large_png[-1:])
        assert [read_response(connection).status for connection in (partial_upload, *queued_uploads)] == [200] * 5
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log.read_text()


def is_connection_refused(server):
    try:
        open_connection(server).close()
    except ConnectionError:
        return True
    return False


def test_workers_exit_when_supervisor_is_killed(server):
    """This test must run last, because it kills the module-scoped server."""
    server.process.kill()
    wait_until(lambda: is_connection_refused(server))
