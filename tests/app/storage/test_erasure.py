"""Tests for the erasure of faces, and of the models that were trained on them."""

import contextlib
import gc
import random
import re
import sqlite3
import threading
import weakref

import pytest

from facespace.app.storage import erasure, gallery
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Scope
from facespace.core.geometry.pose import Pose
from testbed.server import wait_until
from tests.helpers import parse_problem
from tests.support.admin_client import build_zip, dump_all_rows, read_directory_bytes

pytestmark = pytest.mark.slow

ERASED_NAME = "Wilhelmina Erased"


def sample_fragments(content):
    """Return 48-byte slices of `content`. They are short enough that most do not cross an SQLite page boundary."""
    return [content[offset : offset + 48] for offset in range(100, len(content) - 100, len(content) // 12)]


def test_erasing_training_face_requires_models_policy(admin, model):
    earlier_id = admin.enrol_and_update(0, "Bob")
    face_id = admin.enrol_face(1, "Ann")
    affected_ids = [admin.update_model(), admin.enrol_and_update(2, "Cy")]
    for path in (f"faces/{face_id}", "people?person=Ann"):
        response = admin.send_request("DELETE", path)
        assert parse_problem(response) == (409, "learnt_by_models")
        assert set(re.findall(r"[0-9a-f]{16}", response.json()["detail"])) == set(affected_ids)
    assert parse_problem(admin.send_request("DELETE", "people?person=Ann&models=all")) == (422, "invalid_request")
    assert "Ann" in admin.get_face_counts()

    result = admin.request_json("DELETE", "people?person=Ann&models=keep")
    assert result == {"person": "Ann", "faces": 1, "models": affected_ids[::-1], "job": None}
    assert parse_problem(admin.send_request("DELETE", "people?person=Ann")) == (404, "unknown_person")
    assert admin.get_active_model_id() == affected_ids[1]
    affected_ids.append(admin.enrol_and_update(3))
    retrained_id = admin.retrain_model()
    expected_flags = dict.fromkeys(affected_ids, True) | dict.fromkeys([model.id, earlier_id, retrained_id], False)
    assert {record["id"]: record["learnt_erased_faces"] for record in admin.get_models().values()} == expected_flags


def test_purge_activates_newest_unaffected_version_and_retrains(start_service, model):
    with start_service() as admin, start_service() as second_worker:
        unaffected_id = admin.enrol_and_update(0, "Bob")
        purged_ids = [admin.enrol_and_update(1, "Ann"), admin.enrol_and_update(2, "Cy")]
        admin.enrol_face(3, "Di")
        code = second_worker.encode_face(model=purged_ids[0])
        result = admin.request_json("DELETE", "people?person=Ann&models=purge")
        assert (result["models"], admin.get_active_model_id()) == (purged_ids[::-1], unaffected_id)
        assert parse_problem(admin.client.post("/v1/decode", json=code)) == (404, "unknown_model")
        wait_until(lambda: second_worker.client.post("/v1/decode", json=code).status_code == 404)
        retrained_id = admin.wait_for_success(result["job"])["model"]
        assert list(admin.get_models()) == [retrained_id, unaffected_id, model.id]
        assert (admin.get_active_model_id(), admin.get_models()[retrained_id]["faces"]) == (retrained_id, 2)


def test_purge_retrains_with_same_options(admin):
    for seed, name in enumerate(["Ann", "Bob", "Cy", "Di", "Ed"]):
        admin.enrol_face(seed, name)
    admin.retrain_model(source="gallery", components=2)
    retrained_id = admin.wait_for_success(admin.request_json("DELETE", "people?person=Ann&models=purge")["job"])[
        "model"
    ]
    assert admin.get_models()[retrained_id].items() >= {"source": "gallery", "components": 2, "faces": 4}.items()


def test_purge_preserves_rollback(admin, model):
    admin.enrol_face(0, "Bob")
    admin.enrol_and_update(1, "Ann")
    admin.request_json("POST", f"models/{model.id}/activate")
    assert (
        admin.wait_for_success(admin.request_json("DELETE", "people?person=Ann&models=purge")["job"])["model"]
        == model.id
    )
    assert list(admin.get_models()) == [model.id]


def test_reimported_model_retains_lineage(admin):
    trained_id = admin.enrol_and_update(0, "Ann")
    content = admin.export_model(trained_id)
    admin.enrol_and_update(1, "Bob")
    admin.request_json("DELETE", f"models/{trained_id}")
    admin.request_json("POST", "models", content=content)
    assert trained_id in admin.request_json("DELETE", "people?person=Ann&models=purge")["models"]
    admin.request_json("POST", "models", content=content)
    assert admin.get_models()[trained_id]["learnt_erased_faces"]


def test_purge_removes_data_from_rows_files_and_memory(admin, settings, make_image):
    files = {
        f"{ERASED_NAME}/1.png": make_image(1),
        f"{ERASED_NAME}/bad.png": make_image(3)[:99],
        f"__MACOSX/{ERASED_NAME}/._1.png": b"x",
        "Bob/1.png": make_image(0),
    }
    face_id = admin.import_zip(build_zip(files))[f"{ERASED_NAME}/1.png"]["face"]
    admin.request_json("PATCH", f"people?person={ERASED_NAME}", json={"person": "Renamed Erased"})
    trained_id = admin.update_model()
    fragments = [
        ERASED_NAME.encode(),
        b"Renamed Erased",
        *sample_fragments(admin.send_request("GET", f"faces/{face_id}/image").content),
        *sample_fragments(admin.align_images([1]).tobytes()),
        *sample_fragments(admin.get_eigenfaces(trained_id).basis.tobytes()),
    ]
    eigenfaces_ref = weakref.ref(admin.client.app_state["service"].model_cache.active_version.model.eigenfaces)
    bytes_before = dump_all_rows(settings)
    assert all(fragment in bytes_before for fragment in fragments)

    admin.request_json("DELETE", "people?person=Renamed Erased&models=purge")
    bytes_after = dump_all_rows(settings) + read_directory_bytes(settings.data_dir)
    assert [fragment for fragment in fragments if fragment in bytes_after] == []
    assert b"Bob/1.png" in bytes_after
    gc.collect()
    assert eigenfaces_ref() is None


def test_person_with_only_rejected_images_can_be_erased(admin, settings):
    admin.import_zip(build_zip({f"{ERASED_NAME}/1.png": b"\x89PNG\r\n\x1a\n"}))
    assert admin.request_json("DELETE", f"people?person={ERASED_NAME}")["faces"] == 0
    assert ERASED_NAME.encode() not in dump_all_rows(settings) + read_directory_bytes(settings.data_dir)


@pytest.mark.parametrize("database_url", [None])
def test_erasure_leaves_no_stale_copies_of_relocated_sqlite_rows(start_service, settings):
    with start_service():
        pass
    rng = random.Random(0)
    markers = [f"{rng.getrandbits(40):010x}" for _ in range(600)]
    with contextlib.closing(Database.from_settings(settings)) as database:
        with database.begin_write() as connection:
            for marker in markers:
                content = f"<{marker}>".encode() * rng.randrange(1, 500)
                face = gallery.NewFace(rng.randbytes(32), Pose(0, 0, 1, 0), "", content[:4096], content)
                gallery.enrol_face(Scope.for_default(connection), face, f"<{marker}>" + "x" * rng.randrange(200))
            names = [row.person for row in gallery.list_people(Scope.for_default(connection), "", len(markers))]
        rng.shuffle(names)
        with database.begin_write() as connection:
            for name in names[200:]:
                erasure.erase_person(Scope.for_default(connection), name, None)
        database.truncate_wal()
        remaining_markers = set(re.findall(rb"<[0-9a-f]{10}>", read_directory_bytes(settings.data_dir)))
    assert remaining_markers == {name[:12].encode() for name in names[:200]}


@pytest.mark.parametrize("database_url", [None])
def test_erasure_waits_for_open_read_transaction(admin, settings):
    admin.enrol_face(0, ERASED_NAME)
    reader = sqlite3.connect(settings.sqlite_file, isolation_level=None, check_same_thread=False)
    reader.execute("BEGIN")
    reader.execute("SELECT * FROM people").fetchall()
    close_timer = threading.Timer(0.7, reader.close)
    close_timer.start()
    admin.request_json("DELETE", f"people?person={ERASED_NAME}")
    assert ERASED_NAME.encode() not in read_directory_bytes(settings.data_dir)
    close_timer.join()
