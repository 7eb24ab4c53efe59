"""Durability under SIGKILL at random times during enrolment, update, retraining and erasure.

FACESPACE_TEST_KILLS sets the number of rounds.
"""

import collections
import itertools
import os
import random
import threading
import time

import httpx2
import pytest

from facespace.models.model_file import parse_model
from testbed.server import Server, wait_for_job, wait_until
from tests.helpers import decode_image_response
from tests.support.admin_client import AdminClient, read_directory_bytes

ROUND_COUNT = int(os.environ.get("FACESPACE_TEST_KILLS", 4))
ACTIVE_STATES = ("queued", "running")


class RandomWorkload:
    """Sends random admin requests, and tracks the state that the service has acknowledged."""

    def __init__(self, rng):
        self.rng = rng
        self.image_seeds = itertools.count()
        self.names_by_face_id = {}
        self.job_ids = set()
        self.erased_names = set()
        self.purged_model_ids = set()
        self.latest_model_id = None
        self.in_flight_name = None  # The person whose enrolment or erasure may or may not have been committed.
        self.use_purge = False
        self.acknowledged_counts = collections.Counter()
        self.interrupted_counts = collections.Counter()

    def run_until_killed(self, admin, *, use_purge):
        """Send requests until the connection fails.

        A purge restarts any retrain, so a kill can reach its later steps only if `use_purge` is false.
        """
        self.use_purge = use_purge
        operations = [self.enrol_face] * 6 + [self.update_model] * 2 + [self.erase_face]
        try:
            for operation in itertools.chain([self.start_retrain], iter(lambda: self.rng.choice(operations), None)):
                operation(admin)
                self.acknowledged_counts[operation.__name__] += 1
                self.in_flight_name = None
        except httpx2.TransportError:
            self.interrupted_counts[operation.__name__] += 1

    def enrol_face(self, admin):
        seed = next(self.image_seeds)
        name = f"<person {seed}>"
        self.in_flight_name = name
        self.names_by_face_id[admin.enrol_face(seed, name)] = name

    def update_model(self, admin):
        self.latest_model_id = admin.update_model()

    def start_retrain(self, admin):
        self.job_ids.add(admin.start_retrain())

    def erase_face(self, admin):
        if not self.names_by_face_id:
            return
        face_id = self.rng.choice(list(self.names_by_face_id))
        name = self.names_by_face_id.pop(face_id)
        self.in_flight_name = name
        if self.use_purge:
            self.latest_model_id = None
        path, query = self.rng.choice([(f"faces/{face_id}", {}), ("people", {"person": name})])
        erasure = admin.request_json("DELETE", path, params=query | {"models": "purge" if self.use_purge else "keep"})
        self.erased_names.add(name)
        if self.use_purge:
            self.purged_model_ids.update(erasure["models"])

    def assert_consistent(self, admin, data_dir):
        stored_names = {face["id"]: face["person"] for face in admin.list_items("faces", limit=1000)}
        self.names_by_face_id |= {
            face_id: name for face_id, name in stored_names.items() if name == self.in_flight_name
        }
        assert stored_names == self.names_by_face_id
        assert admin.get_face_counts() == dict.fromkeys(stored_names.values(), 1)
        for face_id in list(stored_names)[-3:]:
            decode_image_response(admin.send_request("GET", f"faces/{face_id}/image")).load()
        assert self.job_ids <= {job["id"] for job in admin.list_items("jobs", limit=1000)}
        models = admin.get_models()
        assert not self.purged_model_ids & set(models)
        assert self.latest_model_id in (None, *models)

        (active_record,) = (record for record in models.values() if record["active"])
        model = parse_model(admin.export_model(active_record["id"]))
        assert model.id == active_record["id"]  # The id is a hash of the model's content, so this detects corruption.
        last_face_id = model.lineage.last_face_sequence if model.lineage else 0
        remaining_face_count = sum(int(face_id) <= last_face_id for face_id in stored_names)
        if active_record["learnt_erased_faces"]:
            assert active_record["faces"] > remaining_face_count
        else:
            assert active_record["faces"] == remaining_face_count
        assert admin.client.post("/v1/decode", json={"model": model.id, "coefficients": [1]}).is_success
        if self.erased_names:
            stored_bytes = read_directory_bytes(data_dir)
            assert not any(name.encode() in stored_bytes for name in self.erased_names)
            self.erased_names.clear()


def kill_after_delay(server, delay_s, wait_for_retrain, previous_job_ids):
    """Kill `server` after `delay_s` or, if `wait_for_retrain` is true, half that long after a new job makes progress.

    A retrain spends most of its time starting up, so a random kill would rarely reach its later steps.
    """

    def has_retrain_progress():
        newest_job = server.client.get("/v1/admin/jobs?limit=1").json()["items"][0]
        return newest_job["id"] not in previous_job_ids and newest_job["progress"] > 0

    try:
        if wait_for_retrain:
            wait_until(has_retrain_progress)
        time.sleep(delay_s * (0.5 if wait_for_retrain else 1))
    finally:
        server.kill()


@pytest.mark.slow
def test_acknowledged_writes_survive_sigkill(tmp_path, database_url, make_image):
    rng = random.Random(1)
    server = Server(tmp_path, database_url)
    workload = RandomWorkload(random.Random(2))
    for round_index in range(ROUND_COUNT + 1):
        with server:
            admin = AdminClient(server.client, make_image)
            active_jobs = [job for job in admin.list_items("jobs", limit=1000) if job["state"] in ACTIVE_STATES]
            workload.interrupted_counts["running job"] += any(job["state"] == "running" for job in active_jobs)
            # Resuming a job requires waiting for its lease to expire, so most rounds cancel all jobs instead.
            resume_oldest_job = round_index % 25 == 0 or round_index == ROUND_COUNT
            for job in active_jobs[:-1] if resume_oldest_job else active_jobs:
                admin.send_request("DELETE", f"jobs/{job['id']}")
            workload.assert_consistent(admin, server.data_dir)
            assert all(wait_for_job(server.client, job["id"])["state"] != "failed" for job in active_jobs[-1:])
            if round_index == ROUND_COUNT:
                print("jobs:", collections.Counter(job["state"] for job in admin.list_items("jobs", limit=1000)))
            else:
                previous_job_ids = [job["id"] for job in admin.request_json("GET", "jobs?limit=1")["items"]]
                kill_thread = threading.Thread(
                    target=kill_after_delay, args=(server, rng.random(), round_index % 4 == 1, previous_job_ids)
                )
                kill_thread.start()
                workload.run_until_killed(admin, use_purge=round_index % 2 == 0)
                kill_thread.join()
    print(
        f"{ROUND_COUNT} kills; acknowledged {dict(workload.acknowledged_counts)}; "
        f"interrupted {dict(workload.interrupted_counts)}"
    )
