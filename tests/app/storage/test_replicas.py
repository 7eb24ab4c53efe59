"""Tests of two replicas behind nginx that share PostgreSQL and an imports directory, as in docker-compose.yml."""

import contextlib
import json
import statistics
import sys
import time

import pytest

from facespace.app.jobs.supervisor import LEASE_S
from facespace.app.limits import MAX_ZIP_BYTES
from facespace.app.settings import Settings
from facespace.app.storage.database import Database
from testbed.server import ADMIN_KEY, Server, wait_until
from tests.helpers import parse_problem, post_image, request_faces
from tests.support.admin_client import AdminClient, build_person_path, build_zip
from tests.support.cluster import NGINX, PG_CTL, PostgreSQLServer, run_nginx

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (NGINX and PG_CTL and sys.platform == "linux"), reason="requires nginx, PostgreSQL and Linux"
    ),
]


@pytest.fixture(scope="module")
def postgresql():
    with PostgreSQLServer.run_temporary() as server:
        yield server


@pytest.fixture(scope="module")
def imports_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("imports")


@pytest.fixture(scope="module")
def servers(tmp_path_factory, postgresql, imports_directory):
    servers = [Server(tmp_path_factory.mktemp("replica"), postgresql.url, "--workers", "1") for _ in range(2)]
    for server in servers:
        server.data_dir.mkdir()
        (server.data_dir / "imports").symlink_to(imports_directory)
    with servers[0], servers[1]:
        yield servers


@pytest.fixture
def replicas(servers):
    """Return both servers, after restarting any that a previous test killed."""
    for server in servers:
        if server.process.poll() is not None:
            server.client.close()
            server.start()
    return servers


@pytest.fixture
def proxy(replicas, make_image, tmp_path):
    with run_nginx([replica.client.base_url.port for replica in replicas], tmp_path / "nginx.log") as client:
        yield AdminClient(client, make_image)


def identify_person(admin, seed):
    return request_faces(admin.client, admin.make_image(seed), "identify")[0]["person"]


def measure_switch_lag(writer, reader, switch_model):
    """Return the seconds until replica `reader` serves the model that `switch_model` activates on replica `writer`."""
    previous_id = reader.get_active_model_id()
    switch_model()
    start_time = time.monotonic()
    expected_id = writer.get_active_model_id()
    assert expected_id != previous_id
    wait_until(lambda: reader.get_active_model_id() == expected_id)
    return time.monotonic() - start_time


def assert_changes_propagate(writer, reader):
    """Assert that `reader` sees an enrolment and an erasure immediately, and return the lags of two model switches."""
    writer.enrol_face(0, "Ann")
    assert (reader.get_face_counts()["Ann"], identify_person(reader, 0)) == (1, "Ann")
    update_lag_s = measure_switch_lag(writer, reader, writer.update_model)
    code = reader.encode_face()
    purge_lag_s = measure_switch_lag(writer, reader, lambda: assert_purge_propagates(writer, reader))
    wait_until(lambda: reader.client.post("/v1/decode", json=code).status_code == 404)
    return update_lag_s, purge_lag_s


def assert_purge_propagates(writer, reader):
    job_id = writer.request_json("DELETE", "people?person=Ann&models=purge")["job"]
    assert "Ann" not in reader.get_face_counts()
    assert identify_person(reader, 0) != "Ann"
    reader.send_request("DELETE", f"jobs/{job_id}")


def test_changes_propagate_between_replicas_within_one_second(replicas, proxy, postgresql, make_image):
    writer, reader = (AdminClient(replica.client, make_image) for replica in replicas)
    lags_s = []
    for shutdown_mode in (None, "immediate", "fast"):  # The mode "immediate" simulates a database crash.
        if shutdown_mode:
            postgresql.run_pg_ctl("stop", f"--mode={shutdown_mode}")
            assert all(request_faces(proxy.client, make_image(0)) for _ in replicas)
            assert parse_problem(proxy.send_request("GET", "people")) == (503, "storage_unavailable")
            postgresql.run_pg_ctl("start", postgresql.options)
        lags_s.append(max(assert_changes_propagate(writer, reader)))
        writer, reader = reader, writer
    print("lags in seconds:", lags_s)
    assert statistics.median(lags_s) < 1  # The median tolerates one scheduling stall on the test host.


def wait_for_job_owner(proxy, replicas, job_id):
    """Wait until `job_id` has started, and return the replica that runs it."""
    wait_until(lambda: proxy.request_json("GET", f"jobs/{job_id}")["state"] != "queued")
    (owner,) = wait_until(lambda: [replica for replica in replicas if replica.list_child_pids()])
    return owner


def test_retrain_runs_once_if_writes_block_for_longer_than_lease(replicas, proxy, postgresql):
    proxy.enrol_face(1, "Bob")
    wait_until(lambda: not any(replica.list_child_pids() for replica in replicas))
    previous_model_ids = set(proxy.get_models())
    job_id = proxy.start_retrain()
    job_pids = set(wait_for_job_owner(proxy, replicas, job_id).list_child_pids())
    with (
        contextlib.closing(Database.from_settings(Settings(database_url=postgresql.url))) as database,
        database.begin_write(),
    ):
        time.sleep(LEASE_S + 1.5)

    def is_job_finished():
        job_pids.update(pid for replica in replicas for pid in replica.list_child_pids())
        return proxy.request_json("GET", f"jobs/{job_id}")["state"] not in ("queued", "running")

    wait_until(is_job_finished)
    assert set(proxy.get_models()) - previous_model_ids == {proxy.wait_for_success(job_id)["model"]}
    assert len(job_pids) == 1


def test_retrain_survives_database_crash_and_replica_crash(replicas, proxy, postgresql):
    face_id = proxy.enrol_face(3, "Cat")
    previous_model_ids = set(proxy.get_models())
    job_id = proxy.start_retrain()
    wait_for_job_owner(proxy, replicas, job_id)
    postgresql.run_pg_ctl("restart", "--mode=immediate")
    wait_for_job_owner(proxy, replicas, job_id).kill()
    model_id = proxy.wait_for_success(job_id)["model"]
    assert set(proxy.get_models()) - previous_model_ids == {model_id}
    assert proxy.get_active_model_id() == model_id
    assert proxy.request_json("GET", f"faces/{face_id}")["person"] == "Cat"


def test_import_survives_replica_crash(replicas, proxy, make_image, imports_directory):
    files = {f"Guest {seed}/1.png": make_image(seed) for seed in range(100, 228)}
    job_id = proxy.start_import(build_zip(files))
    owner = wait_for_job_owner(proxy, replicas, job_id)
    wait_until(lambda: proxy.request_json("GET", f"jobs/{job_id}")["progress"] > 0)
    owner.kill()
    assert proxy.request_json("GET", f"jobs/{job_id}")["state"] == "running"
    assert all(request_faces(proxy.client, make_image(0)) for _ in range(6))
    assert proxy.wait_for_success(job_id)["outcomes"] == {"enrolled": len(files)}
    expected_counts = dict.fromkeys((name.partition("/")[0] for name in files), 1)
    assert expected_counts.items() <= proxy.get_face_counts().items()
    assert not list(imports_directory.iterdir())


def test_nginx_streams_maximum_size_import_and_forwards_errors(proxy, imports_directory):
    class UploadAbortedError(Exception):
        pass

    def generate_partial_body():
        yield bytes(8 << 20)
        wait_until(lambda: any(path.stat().st_size > 4 << 20 for path in imports_directory.iterdir()))
        raise UploadAbortedError

    headers = {"Content-Length": str(MAX_ZIP_BYTES)}
    with pytest.raises(UploadAbortedError):
        proxy.send_request("POST", "faces/import", content=generate_partial_body(), headers=headers)
    wait_until(lambda: not list(imports_directory.iterdir()))
    response = proxy.send_request("POST", "faces/import", content=iter([bytes(2 << 20)] * 2))
    assert parse_problem(response) == (415, "not_a_zip")
    response = proxy.client.post("/v1/locate", content=bytes(70 << 20), headers={"Content-Type": "image/png"})
    assert parse_problem(response) == (413, "too_large")


def test_nginx_forwards_names_unmodified_and_does_not_log_them(replicas, proxy, make_image, tmp_path):
    name = "Secret//Name?%2F é"
    proxy.enrol_face(5, name)
    assert len(proxy.list_items("faces", person=name)) == 1
    assert proxy.request_json("DELETE", build_person_path(name))["faces"] == 1
    for replica in replicas:
        replica.kill()
    for response in (
        proxy.send_request("GET", "faces?person=Secret"),
        post_image(proxy.client, "locate", make_image(0), model="Secret"),
    ):
        assert parse_problem(response) == (503, "replica_unavailable")
        assert response.headers["Retry-After"]
    log_path = tmp_path / "nginx.log"

    def read_access_log():
        entries = (json.loads(line) for line in log_path.read_text().splitlines() if line[0] == "{")
        return [(entry["method"], entry["status"]) for entry in entries]

    wait_until(lambda: len(read_access_log()) == 5)
    expected_entries = [("DELETE", "200"), ("GET", "200"), ("GET", "503"), ("POST", "201"), ("POST", "503")]
    assert sorted(read_access_log()) == expected_entries
    assert not any(text in log_path.read_text() for text in ("Secret", "/v1", ADMIN_KEY))
