"""Tests that a change made through one worker process holds in the other, on PostgreSQL."""

import contextlib
import os
import signal
import sys

import httpx2
import pytest

from testbed.server import ADMIN_HEADERS, POSTGRESQL_URL, Server, create_temp_database
from tests.helpers import parse_problem, request_faces
from tests.support.admin_client import AdminClient

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (POSTGRESQL_URL and sys.platform == "linux"), reason="requires PostgreSQL and Linux"),
]


@pytest.fixture
def connect_to_worker(tmp_path, make_image):
    """Return a context manager that yields a client of the worker at an index, while the other worker is suspended.

    A suspended worker accepts no connection and does not poll the database, so it has stale caches when it resumes.
    """
    with create_temp_database() as url, Server(tmp_path, url, "--workers", "2") as server:
        worker_pids = server.list_child_pids()
        assert len(worker_pids) == 2

        @contextlib.contextmanager
        def connect_to_worker(index):
            os.kill(worker_pids[1 - index], signal.SIGSTOP)
            os.kill(worker_pids[index], signal.SIGCONT)
            base_url = server.client.base_url
            with httpx2.Client(base_url=base_url, headers=ADMIN_HEADERS, timeout=120, trust_env=False) as client:
                yield AdminClient(client, make_image)

        yield connect_to_worker


def identify_person(admin, seed):
    return request_faces(admin.client, admin.make_image(seed), "identify")[0]["person"]


def test_model_switch_and_erasure_hold_in_the_other_worker(connect_to_worker, model):
    with connect_to_worker(0) as admin:
        admin.enrol_face(0, "Ann")
        admin.enrol_face(1, "Grace")
        trained_id = admin.update_model()
        assert trained_id != model.id
    with connect_to_worker(1) as admin:
        decode_body = admin.encode_face()
        assert (decode_body["model"], identify_person(admin, 2)) == (trained_id, "Ann")
        admin.request_json("POST", f"models/{model.id}/activate")
    with connect_to_worker(0) as admin:
        assert admin.get_active_model_id() == model.id
        assert admin.request_json("DELETE", "people?person=Ann&models=purge")["models"] == [trained_id]
    with connect_to_worker(1) as admin:
        assert parse_problem(admin.client.post("/v1/decode", json=decode_body)) == (404, "unknown_model")
        (face,) = request_faces(admin.client, admin.make_image(0), "identify")
        assert (face["person"], [candidate["person"] for candidate in face["candidates"]]) == (None, ["Grace"])
        assert (admin.get_face_counts(), identify_person(admin, 3)) == ({"Grace": 1}, "Grace")
