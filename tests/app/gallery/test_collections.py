"""Tests for collections, their keys, person metadata and verification against an enrolled person."""

import base64
import contextlib
import json

import pytest

from facespace.app.gallery.backup import create_backup, restore_backup
from facespace.app.jobs.supervisor import Supervisor
from facespace.app.storage import jobs, schema
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Access, Scope, open_scope
from facespace.core.errors import FacespaceError
from testbed.server import CLIENT_KEY, wait_until
from tests.helpers import parse_problem, post_image, request_faces
from tests.support.admin_client import (
    DOWNGRADE_TO_REVISION_4_SQL,
    build_zip,
    dump_all_rows,
    read_directory_bytes,
)

pytestmark = pytest.mark.slow


def identify_face(admin, seed, **options):
    return request_faces(admin.client, admin.make_image(seed), "identify", **options)[0]


def set_metadata(admin, person, metadata):
    return admin.send_request("PATCH", "people", params={"person": person}, json={"metadata": metadata})


def test_same_face_and_name_are_independent_in_each_collection(start_service):
    with start_service() as admin, start_service() as second_worker:
        statuses = [admin.send_request("PUT", "collections/acme").status_code for _ in range(2)]
        assert statuses == [201, 200]
        beta = admin.open_collection("beta")
        assert admin.post_face(0, "Ann", collection="acme").status_code == 201
        beta.enrol_face(0, "Bea")
        beta.enrol_face(1, "Ann")
        names = [identify_face(second_worker, 0, collection=name)["person"] for name in ("acme", "beta", "default")]
        assert names == ["Ann", "Bea", None]
        assert beta.request_json("DELETE", "people?person=Ann")["faces"] == 1
        assert identify_face(second_worker, 0, collection="acme")["person"] == "Ann"
        assert admin.list_items("collections", limit=2) == [
            {"id": "acme", "people": 1, "faces": 1, "keys": 0},
            {"id": "beta", "people": 1, "faces": 1, "keys": 1},
            {"id": "default", "people": 0, "faces": 0, "keys": 0},
        ]
        assert parse_problem(admin.post_face(0, "Ann", collection="typo")) == (404, "unknown_collection")
        for name in ("Acme", "a" * 65, "a%0A", "%C3%A9"):
            assert parse_problem(admin.send_request("PUT", f"collections/{name}")) == (422, "invalid_request")
            assert parse_problem(admin.send_request("GET", f"faces?collection={name}")) == (422, "invalid_request")


def test_key_is_stored_as_hash_and_revoked_on_every_worker(start_service, settings):
    with start_service() as admin, start_service() as second_worker:
        issued = admin.create_key("acme", "client")
        caller = second_worker.with_key(issued["key"])
        assert "candidates" not in identify_face(caller, 0)
        assert "candidates" in identify_face(admin.open_collection("acme"), 0)
        assert issued["key"].encode() not in dump_all_rows(settings) + read_directory_bytes(settings.data_dir)
        assert [key["role"] for key in admin.list_items("collections/acme/keys", limit=1)] == ["client", "admin"]
        response = admin.send_request("DELETE", f"collections/default/keys/{issued['id']}")
        assert parse_problem(response) == (404, "unknown_key")
        admin.request_json("DELETE", f"collections/acme/keys/{issued['id']}")
        assert parse_problem(caller.client.get("/v1/model")) == (401, "unauthorized")


def test_models_are_trained_on_default_and_a_key_gets_their_base(admin, model):
    acme = admin.open_collection("acme")
    acme.enrol_face(0, "Ann")
    assert admin.update_model() == model.id
    admin.enrol_face(1, "Bob")
    acme.enrol_face(2, "Cy")
    trained_ids = [admin.update_model(), admin.retrain_model(components=20)]
    assert [admin.get_models()[model_id]["faces"] for model_id in trained_ids] == [1, 1]
    assert acme.get_active_model_id() == acme.encode_face(model=trained_ids[0])["model"] == model.id
    assert acme.encode_face() == admin.encode_face(model=model.id)
    assert acme.request_json("DELETE", "people?person=Ann") == {"person": "Ann", "faces": 1, "models": [], "job": None}
    assert acme.request_json("DELETE", "people?person=Cy&models=purge")["models"] == []
    assert not any(record["learnt_erased_faces"] for record in admin.get_models().values())
    assert admin.get_active_model_id() == trained_ids[1]

    assert parse_problem(admin.send_request("DELETE", "collections/default")) == (409, "learnt_by_models")
    assert admin.request_json("DELETE", "collections/default?models=keep")["models"] == trained_ids[::-1]
    assert admin.list_items("collections")[-1] == {"id": "default", "people": 0, "faces": 0, "keys": 0}


def test_erasing_collection_removes_it_from_rows_files_and_memory(start_service, settings, make_image):
    with start_service() as admin, start_service() as second_worker:
        erased = admin.open_collection("erased-customer")
        results = erased.import_zip(build_zip({"Erased Name/1.png": make_image(0)}))
        crop = erased.send_request("GET", f"faces/{results['Erased Name/1.png']['face']}/image").content
        set_metadata(erased, "Erased Name", {"note": "erased-metadata"}).raise_for_status()
        admin.enrol_face(1, "Bob")
        assert identify_face(second_worker, 0, collection="erased-customer")["person"] == "Erased Name"
        assert [job["collection"] for job in admin.list_items("jobs")] == ["erased-customer"]
        assert admin.list_items("jobs", collection="default") == []
        fragments = [b"erased-customer", b"Erased Name", b"erased-metadata", crop[200:248]]
        assert all(fragment in dump_all_rows(settings) for fragment in fragments)
        erased.start_import(build_zip({"Erased Name/2.png": make_image(2)}))

        assert admin.request_json("DELETE", "collections/erased-customer")["faces"] >= 1
        content = dump_all_rows(settings) + read_directory_bytes(settings.data_dir)
        assert [fragment for fragment in fragments if fragment in content] == []
        template_cache = second_worker.client.app_state["service"].template_cache
        wait_until(lambda: list(template_cache._collections) == [schema.DEFAULT_COLLECTION_ID])
        admin.request_json("PUT", "collections/erased-customer")
        assert parse_problem(erased.send_request("GET", "faces")) == (401, "unauthorized")
        assert identify_face(second_worker, 0, collection="erased-customer")["similarity"] is None
        assert admin.get_face_counts() == {"Bob": 1}


def test_metadata_is_returned_replaced_merged_and_erased(admin, settings):
    metadata = {"id": 2**70, "tags": ["é", None, 1.5], "text": "\0<b>", "marker": "first-metadata"}
    admin.enrol_face(0, "Ann")
    face_id = admin.enrol_face(1, "Bob")
    assert set_metadata(admin, "Ann", metadata).json() == {"person": "Ann", "faces": 1, "metadata": metadata}
    assert [person.get("metadata") for person in admin.list_items("people")] == [metadata, None]
    assert identify_face(admin.with_key(CLIENT_KEY), 0)["metadata"] == metadata
    assert "metadata" not in identify_face(admin, 1)
    assert set_metadata(admin, "Bob", {"a": "x" * 4088}).status_code == 200  # 4,096 bytes
    deep_object = json.loads('{"a":' * 40 + "1" + "}" * 40)
    for invalid in ({"a": "é" * 2045}, [1], "text", deep_object):
        assert parse_problem(set_metadata(admin, "Bob", invalid)) == (422, "invalid_request")
    for body in ("{}", '{"metadata": {"a": NaN}}'):
        assert parse_problem(admin.send_request("PATCH", "people?person=Bob", content=body)) == (422, "invalid_request")
    assert parse_problem(set_metadata(admin, "Cy", {})) == (404, "unknown_person")
    assert set_metadata(admin, "Bob", None).json() == {"person": "Bob", "faces": 1}

    merged = admin.request_json("PATCH", "people?person=Ann", json={"person": "Bob", "merge": True})
    assert merged == {"person": "Bob", "faces": 2, "metadata": metadata}
    admin.request_json("DELETE", f"faces/{face_id}")
    assert b"first-metadata" in dump_all_rows(settings)
    admin.request_json("DELETE", f"faces/{admin.list_items('faces')[0]['id']}")
    assert b"first-metadata" not in dump_all_rows(settings) + read_directory_bytes(settings.data_dir)


def test_verify_compares_with_an_enrolled_person(start_service, make_image):
    with start_service(api_key=None, database_url=None) as admin:
        issued = admin.create_key("acme", "client")
        admin.post_face(0, "Zo\u00eb", collection="acme").raise_for_status()
        client = admin.with_key(issued["key"]).client
        for seed, is_same_person in ((2, True), (1, False)):
            result = post_image(client, "verify", make_image(seed), person="Zoe\u0308").json()
            expected = client.post("/v1/verify", files={"image": make_image(seed), "other": make_image(0)}).json()
            assert result == pytest.approx(expected, abs=1e-3)
            assert result["same_person"] is is_same_person
        image = make_image(2)
        body = {"image": base64.b64encode(image).decode(), "person": "Zoë", "collection": "acme"}
        assert admin.client.post("/v1/verify", json=body).json()["same_person"]
        for response, expected_problem in (
            (post_image(admin.client, "verify", image, person="Zoë"), (404, "unknown_person")),
            (admin.with_key("none").client.post("/v1/verify", json=body), (401, "unauthorized")),
            (post_image(client, "verify", image, person="Zoë", false_match_rate=0.5), (403, "forbidden")),
            (client.post("/v1/verify", json=body | {"other": body["image"]}), (422, "invalid_request")),
            (client.get("/metrics"), (403, "forbidden")),  # A local caller needs no key for this route.
        ):
            assert parse_problem(response) == expected_problem


def test_backup_restores_collections_keys_and_metadata(admin, settings, tmp_path):
    acme = admin.open_collection("acme")
    acme.enrol_face(0, "Ann")
    set_metadata(acme, "Ann", {"id": 7}).raise_for_status()
    with contextlib.closing(Database.from_settings(settings)) as database:
        create_backup(database, tmp_path / "backup", settings.data_dir)
        admin.request_json("DELETE", "collections/acme")
        admin.request_json("PUT", "collections/beta")
        with pytest.raises(FacespaceError, match="--replace"):
            restore_backup(database, tmp_path / "backup", settings.data_dir, replace=False)
        restore_backup(database, tmp_path / "backup", settings.data_dir, replace=True)
    assert [collection["id"] for collection in admin.list_items("collections")] == ["acme", "default"]
    assert identify_face(acme, 0).items() >= {"person": "Ann", "metadata": {"id": 7}}.items()


def test_released_database_and_backup_migrate_into_default(start_service, settings, tmp_path):
    with start_service() as admin:
        admin.enrol_face(0, "Ann")
        expected_faces = admin.list_items("faces")
    backup_path = tmp_path / "backup"
    with contextlib.closing(Database.from_settings(settings)) as database:
        create_backup(database, backup_path, settings.data_dir)
        for old_database in (database, Database.from_sqlite_file(backup_path)):
            with contextlib.closing(old_database), old_database.begin_write() as connection:
                for statement in DOWNGRADE_TO_REVISION_4_SQL:
                    connection.exec_driver_sql(statement)
    with start_service() as admin:
        assert admin.list_items("faces", collection="default") == expected_faces
        admin.open_collection("acme").enrol_face(0, "Ann")
        restore_backup(admin.client.app_state["service"].database, backup_path, settings.data_dir, replace=True)
        assert admin.list_items("collections") == [{"id": "default", "people": 1, "faces": 1, "keys": 0}]
        assert identify_face(admin, 0)["person"] == "Ann"


def test_full_job_queue_neither_blocks_nor_starves_another_collection(start_service, settings, monkeypatch):
    with start_service() as admin:
        admin.request_json("PUT", "collections/acme")
    settings.imports_dir.mkdir(parents=True, exist_ok=True)
    (settings.imports_dir / "a.zip").touch()
    with contextlib.closing(Database.from_settings(settings)) as database:
        with database.begin_write() as connection:
            default_scope = Scope.for_default(connection)
            job_ids = [jobs.submit_job(default_scope, "import", {"zip": "a.zip"}) for _ in range(jobs.MAX_QUEUED)]
            with pytest.raises(FacespaceError, match="jobs are waiting"):
                jobs.submit_job(default_scope, "import", {"zip": "a.zip"})
            acme_job_id = jobs.submit_job(open_scope(connection, Access("acme")), "import", {"zip": "a.zip"})
            run = jobs.claim_job(connection, job_ids[0])
        supervisor = Supervisor(database, settings, None)
        started_ids = []
        monkeypatch.setattr(supervisor, "_start_job", started_ids.append)
        supervisor.poll()
        with database.begin_write() as connection:
            run.finish_job(connection)
        supervisor.poll()
    assert started_ids == [acme_job_id]
