"""Tests of switching between the built-in matcher and SFace, using a stub SFace network."""

import contextlib
import sys

import pytest
from sqlalchemy import select

from facespace.app.gallery import activation, backup
from facespace.app.jobs.supervisor import Supervisor
from facespace.app.library.matchers import load_sface_weights
from facespace.app.storage import jobs, schema
from facespace.app.storage.database import Database, read_state_row
from facespace.models.model_file import serialise_model
from facespace.models.version import Version
from testbed.server import wait_until
from tests.helpers import parse_problem, post_image, request_faces
from tests.support.admin_client import build_zip

pytestmark = pytest.mark.slow


def identify_people(admin):
    return [request_faces(admin.client, admin.make_image(index), "identify")[0]["person"] for index in (0, 1)]


def get_model_info(admin):
    return admin.client.get("/v1/model").json()


def get_embedding_space(admin):
    return post_image(admin.client, "embed", admin.make_image(0)).json()["space"]


def wait_for_matcher(matcher, *admins):
    for admin in admins:
        wait_until(lambda admin=admin: get_model_info(admin)["matcher"] == matcher)


@pytest.fixture
def database(settings):
    with contextlib.closing(Database.from_settings(settings)) as database:
        yield database


@pytest.fixture
def paused_jobs(monkeypatch):
    """Keep jobs queued until `monkeypatch.undo()`."""
    monkeypatch.setattr(Supervisor, "_start_job", lambda self, job_id: None)


@pytest.mark.usefixtures("paused_jobs")
def test_replicas_switch_matcher_in_both_directions_after_reencoding(
    start_service, stub_sface_file, monkeypatch, database, model
):
    with start_service() as old_replica:
        updated_model_id = old_replica.enrol_and_update(0, "a")
        builtin_space = get_embedding_space(old_replica)
        with start_service(matcher=stub_sface_file) as new_replica:
            new_replica.enrol_face(1, "b")
            for replica in (old_replica, new_replica):
                assert get_embedding_space(replica) == builtin_space
                assert identify_people(replica) == ["a", "b"]
            monkeypatch.undo()
            wait_for_matcher("sface", old_replica, new_replica)
            for replica in (old_replica, new_replica):
                assert get_embedding_space(replica) == get_model_info(new_replica)["space"]
                assert identify_people(replica) == ["a", "b"]
            assert get_embedding_space(old_replica) != builtin_space
            assert get_model_info(old_replica)["dimensions"] == 128
            assert old_replica.get_active_model_id() == updated_model_id
            old_replica.request_json("DELETE", "people?person=b")
            old_replica.import_zip(build_zip({"c/1.png": old_replica.make_image(1)}))
            assert identify_people(new_replica) == ["a", "c"]
            updated_model_id = new_replica.update_model()
    with start_service() as admin:
        assert get_model_info(admin)["matcher"] == "sface"
        assert identify_people(admin) == ["a", "c"]
        assert {job["state"] for job in admin.list_items("jobs")} == {"done"}
    with start_service(matcher="eigen") as admin:
        wait_for_matcher("eigen", admin)
        assert get_embedding_space(admin) == builtin_space
        assert identify_people(admin) == ["a", "c"]
        assert admin.get_active_model_id() == updated_model_id
    with start_service(matcher="eigen"), database.begin_read() as connection:
        assert set(connection.scalars(select(schema.templates.c.space))) == {model.matcher.space_name}
        assert not connection.scalar(select(schema.matchers.c.space))


def test_model_activation_with_sface_needs_no_reencoding(start_service, stub_sface_file, model):
    with start_service(matcher=stub_sface_file) as admin:
        admin.enrol_face(0, "a")
        original_space = get_embedding_space(admin)
        content = serialise_model(model.locator, model.eigenfaces, ())
        model_id = admin.request_json("POST", "models", content=content)["model"]
        assert admin.request_json("POST", f"models/{model_id}/activate") == {"model": model_id}
        assert (get_embedding_space(admin), identify_people(admin)) == (original_space, ["a", None])
        assert request_faces(admin.client, admin.make_image(0), "identify", model=model.id)[0]["person"] == "a"
        assert admin.list_items("jobs") == []


def test_latest_startup_matcher_applies_and_pending_model_is_preserved(start_service, stub_sface_file, model, database):
    with start_service() as admin:
        admin.enrol_face(0, "a")
    sface_weights = load_sface_weights(stub_sface_file)
    other_version = Version.parse(serialise_model(model.locator, model.eigenfaces, (), matcher=model.matcher))
    with database.begin_write() as connection:

        def list_pending_model_ids():
            return [job.options["model"] for job in jobs.list_active_jobs(connection)]

        activation.register_startup_matcher(connection, sface_weights)
        (first_job,) = jobs.list_active_jobs(connection)
        activation.register_startup_matcher(connection, sface_weights)
        assert jobs.list_active_jobs(connection) == [first_job]
        jobs.terminate_job(connection, first_job.id, "cancelled")
        activation.register_startup_matcher(connection, sface_weights)
        assert list_pending_model_ids() == [None]
        activation.register_startup_matcher(connection, None)
        assert (list_pending_model_ids(), read_state_row(connection).matcher) == ([], None)
        activation.register_startup_matcher(connection, sface_weights)
        activation.register_startup_model(connection, other_version, "file")
        assert list_pending_model_ids() == [other_version.id]
        activation.register_startup_matcher(connection, None)
        assert other_version.id in (*list_pending_model_ids(), read_state_row(connection).active)


def test_replica_without_onnxruntime_returns_matcher_unavailable(start_service, stub_sface_file, monkeypatch):
    with start_service() as replica_without_sface, start_service(matcher=stub_sface_file) as admin:
        admin.enrol_face(0, "a")
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
        wait_for_matcher("sface", replica_without_sface)
        for route in ("identify", "embed", "admin/faces"):
            response = post_image(replica_without_sface.client, route, replica_without_sface.make_image(0))
            assert parse_problem(response) == (503, "matcher_unavailable")
        assert len(request_faces(replica_without_sface.client, replica_without_sface.make_image(0))) == 1
        assert replica_without_sface.request_json("DELETE", "people?person=a")["faces"] == 1


def test_restore_preserves_the_startup_matcher(start_service, stub_sface_file, database, tmp_path):
    with start_service(data_dir=tmp_path / "other", database_url=None) as admin:
        admin.enrol_face(0, "a")
    with contextlib.closing(Database.from_sqlite_file(tmp_path / "other" / "facespace.db")) as source:
        backup.create_backup(source, tmp_path / "backup", tmp_path)
    with start_service(matcher=stub_sface_file) as admin:
        backup.restore_backup(database, tmp_path / "backup", tmp_path, replace=True)
        admin.wait_for_success(admin.list_items("jobs")[0]["id"])
        wait_for_matcher("sface", admin)
        assert identify_people(admin) == ["a", None]
        backup.create_backup(database, tmp_path / "with-sface", tmp_path)
    with (
        contextlib.closing(Database.from_sqlite_file(tmp_path / "with-sface")) as backup_database,
        backup_database.begin_read() as connection,
    ):
        assert connection.scalar(select(schema.matchers.c.space)) == read_state_row(connection).matcher is not None
