"""Tests for admin requests that arrive between the reads and the commit of a retrain or update.

The retrain job runs in the test's thread, on a database wrapper that sends the admin requests just before the job's
first write. At that point the job has read its first batch.
"""

import contextlib
import math

import pytest

from facespace.app.gallery.training import retrain_model
from facespace.app.jobs import supervisor
from facespace.app.storage import jobs
from facespace.app.storage.database import Database
from facespace.models.version import Version
from tests.helpers import parse_problem


@pytest.fixture
def run_interrupted_retrain(settings, monkeypatch):
    """Return a function that runs a retrain job, calls `callbacks` before its first write, and returns the job id."""
    monkeypatch.setattr(supervisor, "LEASE_S", math.inf)  # The job sends no heartbeats in these tests.

    def run_interrupted_retrain(*callbacks):
        pending_callbacks = list(callbacks)
        with contextlib.closing(Database.from_settings(settings)) as database:
            with database.begin_write() as connection:
                run = jobs.claim_job(connection, jobs.insert_job(connection, "retrain", {}))

            class InterruptingDatabase:
                begin_read = database.begin_read

                def begin_write(self):
                    while pending_callbacks:
                        pending_callbacks.pop(0)()
                    return database.begin_write()

            retrain_model(InterruptingDatabase(), run)
            return run.job_id

    return run_interrupted_retrain


@pytest.mark.slow
def test_retrain_includes_concurrent_update(admin, run_interrupted_retrain, model):
    admin.enrol_face(0)
    retrained_id = admin.wait_for_success(run_interrupted_retrain(lambda: admin.enrol_and_update(1)))["model"]
    assert admin.get_models()[retrained_id]["faces"] == 2
    assert admin.get_eigenfaces(retrained_id).sample_count == model.eigenfaces.sample_count + 2
    assert admin.update_model() == retrained_id


@pytest.mark.slow
def test_retrain_excludes_concurrently_erased_face(admin, run_interrupted_retrain):
    admin.enrol_face(0, "Ann")
    admin.enrol_face(1, "Bob")
    job_id = run_interrupted_retrain(lambda: admin.request_json("DELETE", "people?person=Ann"))
    retrained_id = admin.wait_for_success(job_id)["model"]
    assert admin.get_models()[retrained_id].items() >= {"faces": 1, "learnt_erased_faces": False}.items()


@pytest.mark.slow
def test_purge_requeues_running_retrain(admin, run_interrupted_retrain):
    admin.enrol_face(0, "Ann")
    admin.enrol_face(1, "Bob")
    with pytest.raises(jobs.JobSupersededError):
        run_interrupted_retrain(lambda: admin.request_json("DELETE", "people?person=Ann&models=purge"))
    retrained_id = admin.wait_for_success(admin.list_items("jobs")[-1]["id"])["model"]
    assert admin.get_models()[retrained_id]["faces"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_rollback", [True, False])
def test_activation_cancels_running_retrain(admin, run_interrupted_retrain, model, is_rollback):
    updated_id = admin.enrol_and_update(0)
    admin.enrol_face(1)
    selected_id = model.id if is_rollback else updated_id
    with pytest.raises(jobs.JobSupersededError):
        run_interrupted_retrain(lambda: admin.request_json("POST", f"models/{selected_id}/activate"))
    assert (admin.get_active_model_id(), admin.list_items("jobs")[0]["state"]) == (selected_id, "cancelled")
    assert set(admin.get_models()) == {model.id, updated_id}


@pytest.mark.slow
def test_rollback_supersedes_running_update(admin, model, monkeypatch):
    updated_id = admin.enrol_and_update(0)
    admin.enrol_face(1)
    original_update = Version.update_eigenfaces

    def roll_back_and_update(*args, **kwargs):
        monkeypatch.undo()
        admin.request_json("POST", f"models/{model.id}/activate")
        return original_update(*args, **kwargs)

    monkeypatch.setattr(Version, "update_eigenfaces", roll_back_and_update)
    assert parse_problem(admin.send_request("POST", "models/update")) == (409, "superseded")
    assert (admin.get_active_model_id(), set(admin.get_models())) == (model.id, {model.id, updated_id})


def test_retrain_waits_for_earlier_reencode_job(admin, settings, model):
    """Otherwise the activation at the end of the re-encode job would replace the retrained model."""
    with contextlib.closing(Database.from_settings(settings)) as database, database.begin_write() as connection:
        reencode_job_id = jobs.insert_job(connection, "reencode", {"model": model.id})
        retrain_job_id = jobs.insert_job(connection, "retrain", {})
        assert jobs.claim_job(connection, retrain_job_id) is None
        jobs.claim_job(connection, reencode_job_id).finish_job(connection)
        assert jobs.claim_job(connection, retrain_job_id)
