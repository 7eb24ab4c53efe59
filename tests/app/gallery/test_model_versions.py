"""Tests of updating, activating, pinning, pruning, exporting and importing versions, and of startup models."""

import dataclasses
import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import text

from facespace.app.gallery.model_cache import MAX_CACHED_BYTES
from facespace.app.storage.database import Database
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.models.archive import Archive
from facespace.models.model_file import DEFAULT_MODEL_PATH, parse_model, serialise_model
from facespace.models.version import TrainingBatches, Version
from testbed.server import wait_until
from tests.helpers import parse_problem, post_image
from tests.support.admin_client import DOWNGRADE_TO_REVISION_2_SQL, build_zip

pytestmark = pytest.mark.slow


@pytest.fixture
def other_model_path(model, tmp_path):
    """The path of a model with a different locator and 32x32 px aligned crops."""
    locator = dataclasses.replace(model.locator, prefilter=None)
    eigenfaces = Eigenfaces.fit(np.random.default_rng(0).integers(0, 256, (12, 32, 32), np.uint8), 8)
    path = tmp_path / "other.npz"
    path.write_bytes(serialise_model(locator, eigenfaces, model.sources))
    return path


def test_update_trains_on_the_crops_that_align_returns(admin, model):
    assert admin.update_model() == model.id
    for index in range(3):
        admin.enrol_face(index)
    response = admin.request_json("POST", "models/update")
    assert admin.get_active_model_id() == admin.update_model() == response["model"] != model.id
    assert 0 < response["drift"] < 0.001
    assert not response["retrain_advised"]
    default_eigenfaces = model.eigenfaces
    updated_eigenfaces = admin.get_eigenfaces(response["model"])
    assert updated_eigenfaces.sample_count == default_eigenfaces.sample_count + 3
    assert updated_eigenfaces.component_count == default_eigenfaces.component_count
    crop_sum = admin.align_images(range(3)).sum(axis=0)
    pixel_sum = default_eigenfaces.sample_count * default_eigenfaces.mean.astype(float) + crop_sum
    # The tolerance is the float32 spacing at 255.
    np.testing.assert_allclose(updated_eigenfaces.mean, pixel_sum / updated_eigenfaces.sample_count, atol=2e-5)
    sources = admin.client.get("/v1/model").json()["learnt_from"]
    assert [source["photos"] for source in sources if source["role"] == "gallery"] == [3]


def test_previous_versions_remain_usable_and_support_rollback(admin, model):
    encoding = admin.encode_face()
    reconstruction = admin.client.post("/v1/decode", json=encoding).content
    updated_model_id = admin.enrol_and_update(1)
    assert admin.encode_face()["coefficients"] != encoding["coefficients"]
    assert admin.encode_face(model=model.id) == encoding
    assert admin.client.post("/v1/decode", json=encoding).content == reconstruction
    assert admin.request_json("POST", f"models/{model.id}/activate") == {"model": model.id}
    assert admin.encode_face() == encoding
    versions = admin.list_items("models", limit=1)
    expected = [(updated_model_id, False, 1), (model.id, True, 0)]
    assert [(version["id"], version["active"], version["faces"]) for version in versions] == expected
    assert admin.update_model() == updated_model_id


def test_concurrent_updates_on_two_workers_include_every_face(start_service, model):
    with start_service() as first_worker, start_service() as second_worker, ThreadPoolExecutor(4) as pool:
        model_ids = list(
            pool.map(lambda index: (first_worker, second_worker)[index % 2].enrol_and_update(index), range(8))
        )
        assert all(
            post_image(second_worker.client, "locate", first_worker.make_image(0), model=model_id).is_success
            for model_id in model_ids
        )
        (active_version,) = (version for version in first_worker.get_models().values() if version["active"])
        assert active_version["faces"] == 8
        assert first_worker.get_eigenfaces(active_version["id"]).sample_count == model.eigenfaces.sample_count + 8
        wait_until(
            lambda: first_worker.get_active_model_id() == second_worker.get_active_model_id() == active_version["id"]
        )


def test_pruning_retains_pinned_versions_and_twenty_unpinned(start_service, model):
    with start_service() as admin:
        admin.enrol_and_update(0)
        encoding = admin.encode_face()
    with start_service() as admin:
        model_cache = admin.client.app_state["service"].model_cache
        unpinned_ids = []
        for index in range(1, 24):
            unpinned_ids.append(admin.enrol_and_update(index))
            assert model_cache.get_cached_version(encoding["model"])  # A recently used version stays in the cache.
        assert set(admin.get_models()) == {model.id, encoding["model"], *unpinned_ids[-20:]}
        assert admin.client.post("/v1/decode", json=encoding).status_code == 200
        response = post_image(admin.client, "encode", admin.make_image(0), model=unpinned_ids[0])
        assert parse_problem(response) == (404, "unknown_model")
        cached_count = sum(model_cache.get_cached_version(model_id) is not None for model_id in unpinned_ids)
        assert 1 < cached_count <= 1 + MAX_CACHED_BYTES / model.eigenfaces.basis.nbytes


def test_only_unused_versions_can_be_deleted(admin, model):
    first_id = admin.enrol_and_update(0)
    second_id = admin.enrol_and_update(1)
    encoding = admin.encode_face(model=first_id)
    assert {model_id for model_id, version in admin.get_models().items() if version["in_use"]} == {second_id, model.id}
    for in_use_id in (second_id, model.id):
        assert parse_problem(admin.send_request("DELETE", f"models/{in_use_id}")) == (409, "model_in_use")
    admin.request_json("DELETE", f"models/{first_id}")
    assert parse_problem(admin.client.post("/v1/decode", json=encoding)) == (404, "unknown_model")
    assert parse_model(admin.export_model(second_id)).id == second_id


def test_exported_model_yields_the_same_coefficients_on_another_service(start_service, tmp_path, model):
    with start_service() as admin:
        assert parse_model(admin.export_model(model.id)).id == model.id
        content = admin.export_model(admin.enrol_and_update(1))
        encoding = admin.encode_face()
    with start_service(data_dir=tmp_path / "elsewhere", database_url=None) as admin:
        responses = [
            admin.send_request("POST", "models", content=content),
            admin.send_request("POST", "models", files={"file": content}),
        ]
        assert [(response.status_code, response.json()["model"]) for response in responses] == [
            (201, encoding["model"]),
            (200, encoding["model"]),
        ]
        assert admin.get_active_model_id() == model.id
        assert admin.encode_face(model=encoding["model"]) == encoding
        admin.request_json("POST", f"models/{encoding['model']}/activate")
        assert admin.get_eigenfaces(admin.enrol_and_update(2)).sample_count == model.eigenfaces.sample_count + 2


def test_invalid_model_file_is_rejected_without_side_effects(admin, model):
    content = DEFAULT_MODEL_PATH.read_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(entries["manifest.json"])
    non_orthonormal_basis = io.BytesIO()
    np.save(non_orthonormal_basis, 2 * model.eigenfaces.basis)
    lineage = {
        "gallery": "g",
        "last_face": 2**70,
        "base": "a",
        "on_base": True,
        "most_components": 9,
        "missed_when_fitted": 0,
    }
    manifest_overrides = [
        {"format": 5},
        {"lineage": lineage},
        {"sources": [{"name": "\ud800", "role": "faces", "photos": 1}]},
        {"sources": [{"name": "a", "role": "gallery", "photos": 10**30}]},
        {"eigenfaces": manifest["eigenfaces"] | {"count": 10**400}},
    ]
    for invalid_content in (
        b"",
        content[:-100],
        content[:5_000_000] + b"flipped" + content[5_000_007:],
        build_zip(entries | {"eigenfaces/basis.npy": non_orthonormal_basis.getvalue()}),
        build_zip({"manifest.json": b"{}"}, zipfile.ZIP_BZIP2),
        *(build_zip(entries | {"manifest.json": json.dumps(manifest | override)}) for override in manifest_overrides),
    ):
        assert parse_problem(admin.send_request("POST", "models", content=invalid_content)) == (422, "invalid_model")
    response = admin.send_request("POST", "models", content=b"", headers={"Content-Length": str(1 << 30)})
    assert parse_problem(response) == (413, "too_large")
    assert list(admin.get_models()) == [admin.get_active_model_id()] == [model.id]


def test_faces_are_realigned_for_a_model_with_another_locator(admin, other_model_path):
    for index in range(4):
        admin.enrol_face(index)
    other_model_id = admin.request_json("POST", "models", content=other_model_path.read_bytes())["model"]
    admin.request_json("POST", f"models/{other_model_id}/activate")
    updated_model_id = admin.update_model()
    old_eigenfaces = admin.get_eigenfaces(other_model_id)
    new_eigenfaces = admin.get_eigenfaces(updated_model_id)
    trained_mean = (
        new_eigenfaces.sample_count * new_eigenfaces.mean - old_eigenfaces.sample_count * old_eigenfaces.mean
    ) / 4
    aligned_mean = admin.align_images(range(4)).mean(axis=0)
    one_pixel_shift_error = abs(np.diff(aligned_mean)).mean()
    # The tolerance allows for the face being located again in a resampled crop.
    assert abs(trained_mean - aligned_mean).mean() < one_pixel_shift_error
    admin.request_json("POST", f"models/{other_model_id}/activate")
    assert admin.update_model() == updated_model_id
    assert "retraining needs it" in admin.send_request("DELETE", f"models/{other_model_id}").json()["detail"]


def test_startup_model_is_activated_once_and_pins_the_previous_version(start_service, other_model_path):
    with start_service() as admin:
        previous_model_id = admin.enrol_and_update(0)
    with start_service(model=other_model_path) as admin:
        assert admin.get_active_model_id() == parse_model(other_model_path.read_bytes()).id
        assert admin.get_models()[previous_model_id]["kept"]
        updated_model_id = admin.update_model()
    with start_service(model=other_model_path) as admin:
        assert admin.get_active_model_id() == updated_model_id


@pytest.mark.parametrize("admin_updated", [False, True])
def test_new_default_model_is_activated_unless_the_admin_updated_the_model(
    start_service, other_model_path, model, admin_updated
):
    with start_service(model=other_model_path) as admin:  # This simulates the previous release's default model.
        encoding = admin.encode_face()
        expected = admin.enrol_and_update(1) if admin_updated else model.id
    other_model_path.unlink()
    with start_service() as admin:
        assert admin.get_active_model_id() == expected
        assert model.id in admin.get_models()
        assert admin.encode_face(model=encoding["model"]) == encoding


def test_retrained_version_id_is_stable_across_serialisation():
    default_version = Version.parse(DEFAULT_MODEL_PATH.read_bytes())
    # The residual energy of a full basis is rounding noise, which can have either sign.
    for face_count in range(2, 10):
        crops = np.random.default_rng(0).integers(0, 255, (face_count, 64, 64), np.uint8)
        retrained_version = default_version.retrain_eigenfaces(
            TrainingBatches("gallery", face_count, [crops]), includes_base=False, components=None
        )
        archive = Archive.from_bytes(retrained_version.serialise_locator(), retrained_version.serialise_encoding())
        assert archive.compute_id() == retrained_version.id


def test_migration_corrects_a_version_id_from_the_first_release(start_service, settings):
    with start_service() as admin:
        for index in range(3):
            admin.enrol_face(index)
        correct_id = admin.retrain_model(source="gallery")

        def encode_with_retrained_model():
            encoding = admin.encode_face()
            return encoding if encoding["model"] == correct_id else None

        encoding = wait_until(encode_with_retrained_model)
    with closing(Database.from_settings(settings)) as database, database.begin_write() as connection:
        for statement in (
            "INSERT INTO parts SELECT :wrong_id, filler, content FROM parts WHERE id = :correct_id",
            "UPDATE versions SET id = :wrong_id, kept = FALSE WHERE id = :correct_id",
            "UPDATE state SET active = :wrong_id",
            "DELETE FROM parts WHERE id = :correct_id",
            *DOWNGRADE_TO_REVISION_2_SQL,
            "UPDATE alembic_version SET version_num = '0001'",
        ):
            connection.execute(text(statement), {"correct_id": correct_id, "wrong_id": "0" * 16})
    with start_service() as admin:
        version = admin.request_json("GET", f"models/{correct_id}")
        assert (version["active"], version["kept"]) == (True, True)
        assert admin.client.post("/v1/decode", json=encoding).status_code == 200
        assert admin.send_request("GET", f"models/{'0' * 16}").status_code == 404
