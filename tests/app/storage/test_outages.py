"""Tests of real servers under load, with killed job processes, a full disk or an unreachable database."""

import contextlib
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url

from testbed.server import (
    ADMIN_KEY,
    POSTGRESQL_URL,
    Server,
    create_temp_database,
    execute_on_postgresql,
    wait_for_job,
    wait_until,
)
from tests.helpers import parse_problem, post_image
from tests.support.admin_client import AdminClient, build_person_path, build_zip

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="requires Linux's /proc and prlimit"),
]


@contextlib.contextmanager
def block_connections(database_url):
    database_name = make_url(database_url).database
    execute_on_postgresql(
        f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS false",
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{database_name}'",
    )
    yield
    execute_on_postgresql(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS true")


def assert_only_writes_fail(admin, active_id):
    assert post_image(admin.client, "locate", admin.make_image(0)).json()["faces"]
    assert admin.encode_face()["model"] == active_id
    assert admin.client.get("/readyz").status_code == 200
    for response in (
        admin.post_face(9, "Secret Name"),
        admin.send_request("POST", "models/update"),
        admin.send_request("DELETE", "people?person=Ann&models=purge"),
    ):
        assert parse_problem(response) == (503, "storage_unavailable")
        assert response.headers["Retry-After"]


def assert_service_recovers(admin, server, active_id):
    # The model encoded a face during the outage, so its pin must be stored afterwards.
    wait_until(lambda: admin.send_request("GET", f"models/{active_id}").json().get("kept"))
    admin.enrol_and_update(9, "Secret Name")
    assert admin.get_face_counts() == {"Ann": 2, "Secret Name": 1}
    admin.request_json("DELETE", f"{build_person_path('Secret Name')}&models=purge")
    # The access log line is written after the response is sent.
    wait_until(lambda: "DELETE /v1/admin/people 200" in server.log.read_text())
    log_text = server.log.read_text()
    assert not any(text in log_text for text in ("Secret", ADMIN_KEY, "Traceback"))


def test_client_requests_succeed_during_retrains_and_activations(tmp_path, database_url, make_image, model):
    with Server(tmp_path, database_url, "--workers", "2") as server, ThreadPoolExecutor(3) as executor:
        admin = AdminClient(server.client, make_image)
        stop_event = threading.Event()

        def run_client():
            client_codes = []
            while not stop_event.wait(0.02):
                code = admin.encode_face()
                client_codes.append(code)
                assert server.client.post("/v1/decode", json=code).status_code == 200
            return client_codes

        futures = [executor.submit(run_client) for _ in range(3)]
        try:
            for seed in range(5):
                admin.enrol_and_update(seed)
            for model_id in (admin.retrain_model(), model.id, admin.retrain_model(source="gallery")):
                admin.request_json("POST", f"models/{model_id}/activate")
                wait_until(lambda model_id=model_id: admin.get_active_model_id() == model_id)
        finally:
            stop_event.set()
        codes = [code for future in futures for code in future.result()]
    print(f"{2 * len(codes)} requests, none failed")
    codes_by_model = {code["model"]: code for code in codes}
    assert len(codes_by_model) > 2
    assert all(code == codes_by_model[code["model"]] for code in codes)


def test_crashed_job_is_retried_and_fails_after_three_crashes(tmp_path, database_url, make_image):
    with Server(tmp_path, database_url) as server:
        admin = AdminClient(server.client, make_image)
        killed_pids = set()

        def kill_next_job_process():
            (pid,) = wait_until(lambda: set(server.list_child_pids()) - killed_pids)
            os.kill(pid, signal.SIGKILL)
            killed_pids.add(pid)

        admin.enrol_face(0)
        failing_job_id = admin.start_retrain()
        for _ in range(3):
            kill_next_job_process()
        job = wait_for_job(server.client, failing_job_id)
        assert (job["state"], "crashed 3 times" in job["error"]) == ("failed", True)
        retried_job_id = admin.start_retrain()
        kill_next_job_process()
        admin.wait_for_success(retried_job_id)


@pytest.mark.parametrize("database_url", [None])
def test_service_recovers_from_full_disk(tmp_path, database_url, make_image):
    with Server(tmp_path) as server:
        admin = AdminClient(server.client, make_image)
        active_id = admin.enrol_and_update(0, "Ann")
        admin.enrol_face(1, "Ann")
        original_limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        # A file size limit of 4096 bytes is too small for one frame of the write-ahead log.
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, original_limits[1]))
        assert_only_writes_fail(admin, active_id)
        response = admin.send_request("POST", "faces/import", content=build_zip({"a": bytes(99_999)}))
        assert parse_problem(response) == (503, "storage_full")
        assert not list(server.data_dir.rglob("*.zip"))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, original_limits)
        assert_service_recovers(admin, server, active_id)


@pytest.mark.skipif(not POSTGRESQL_URL, reason="FACESPACE_TEST_POSTGRESQL is not set")
def test_service_recovers_from_database_outage(tmp_path, make_image, model):
    with create_temp_database() as url:
        with Server(tmp_path, url) as server:
            admin = AdminClient(server.client, make_image)
            active_id = admin.enrol_and_update(0, "Ann")
            admin.enrol_face(1, "Ann")
            with block_connections(url):
                assert_only_writes_fail(admin, active_id)
            assert_service_recovers(admin, server, active_id)
            active_id = admin.retrain_model()
        with contextlib.ExitStack() as stack:
            with block_connections(url):
                admin = AdminClient(server.start("/healthz").client, make_image)
                stack.push(server)
                assert post_image(admin.client, "locate", make_image(0)).json()["model"] == model.id
                assert parse_problem(admin.send_request("GET", "people")) == (503, "storage_unavailable")
                assert admin.client.get("/readyz").status_code == 503
            wait_until(lambda: admin.client.get("/readyz").is_success)
            assert admin.get_active_model_id() == active_id
