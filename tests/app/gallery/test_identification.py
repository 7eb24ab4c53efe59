"""Tests of `identify` and face search while the gallery and the active model change."""

import contextlib
import dataclasses
import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from sqlalchemy import select

from facespace.app.gallery import backup, reencoding
from facespace.app.gallery.identification import identify_templates
from facespace.app.storage import schema
from facespace.app.storage.database import Database
from facespace.core.match.index import TemplateIndex
from facespace.core.match.matcher import EMBEDDING_SCALE
from facespace.models.model_file import serialise_model
from testbed.server import CLIENT_KEY
from tests.helpers import parse_problem, post_image, request_faces
from tests.support.admin_client import build_person_path, build_zip, read_directory_bytes


def identify_people(admin, *image_indices, **options):
    """Return the identified person, or None, for each of the generated images at `image_indices`."""
    images = map(admin.make_image, image_indices)
    return [request_faces(admin.client, image, "identify", **options)[0]["person"] for image in images]


def read_stored_templates(settings):
    with contextlib.closing(Database.from_settings(settings)) as database, database.begin_read() as connection:
        return connection.scalars(select(schema.templates.c.template)).all()


@pytest.fixture(scope="module")
def incompatible_model(model):
    """The bytes of a model whose embedding space is incompatible with the default model's."""
    default_embedder = model.matcher.embedder
    embedder = dataclasses.replace(default_embedder, eigenvectors=np.roll(default_embedder.eigenvectors, 1, axis=1))
    matcher = dataclasses.replace(model.matcher, embedder=embedder)
    return serialise_model(model.locator, model.eigenfaces, model.sources, matcher=matcher)


@pytest.mark.slow
def test_gallery_changes_are_immediately_visible_on_another_worker(start_service):
    with start_service() as first_worker, start_service() as second_worker:
        (face,) = request_faces(second_worker.client, first_worker.make_image(2), "identify")
        assert (face["person"], face["similarity"], face["candidates"]) == (None, None, [])
        first_face_id = first_worker.enrol_face(0, "김민수/<b>")
        assert identify_people(second_worker, 2, 3) == ["김민수/<b>", None]
        second_face_id = first_worker.enrol_face(1)
        assert identify_people(second_worker, 3) == [None]
        first_worker.request_json("PATCH", f"faces/{second_face_id}", json={"person": "b"})
        first_worker.request_json("PATCH", build_person_path("김민수/<b>"), json={"person": "a"})
        assert identify_people(second_worker, 2, 3) == ["a", "b"]
        first_worker.request_json("PATCH", "people?person=b", json={"person": "a", "merge": True})
        assert identify_people(second_worker, 2, 3) == ["a", "a"]
        first_worker.request_json("PATCH", f"faces/{first_face_id}", json={"person": None})
        assert identify_people(second_worker, 2, 3) == [None, "a"]
        first_worker.request_json("DELETE", "people?person=a")
        assert identify_people(second_worker, 2, 3) == [None, None]


@pytest.mark.slow
def test_identify_labels_each_face_and_returns_no_faces_for_a_blank_image(admin, astronaut, hopper):
    admin.import_zip(build_zip({"a/0.png": admin.make_image(0), "b/1.png": admin.make_image(1)}))
    group_image = Image.new("RGB", (1024, 600))
    group_image.paste(astronaut.rotate(70))
    group_image.paste(hopper, (512, 0))
    assert [face["person"] for face in request_faces(admin.client, group_image, "identify")] == ["b", "a"]
    assert request_faces(admin.client, Image.new("L", (99, 99)), "identify") == []


def test_mirror_image_is_named_at_the_threshold_of_a_lower_rate(admin):
    admin.enrol_face(0, "a")
    face_image = Image.open(io.BytesIO(admin.make_image(0)))
    mirror_only = Image.new("L", (512, 128))
    mirror_only.paste(ImageOps.mirror(Image.open(io.BytesIO(admin.make_image(2)))), (384, 0))
    original_and_mirror = mirror_only.copy()
    original_and_mirror.paste(face_image)
    faces = request_faces(admin.client, original_and_mirror, "identify", false_match_rate=0.01)
    original, mirror = sorted(faces, key=lambda face: face["x"])
    (lenient,) = request_faces(admin.client, mirror_only, "identify", false_match_rate=0.01)
    (strict,) = request_faces(admin.client, mirror_only, "identify", false_match_rate=0.00001)
    assert (original["person"], mirror["person"]) == ("a", "a")
    assert mirror["threshold"] == pytest.approx(strict["threshold"], abs=0.005)  # The crops may differ by rounding.
    assert max(original["threshold"], lenient["threshold"]) < mirror["threshold"] - 0.02


@pytest.mark.parametrize(
    ("is_usable", "expected_people"), [([True, True], [None, 7]), ([True, False], [7, None])], ids=["usable", "blurred"]
)
def test_weak_match_is_named_only_without_a_stronger_one(model, is_usable, expected_people):
    matcher = model.matcher
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(matcher.template_length - 1, 2)))[0].T

    def make_template(cosine):
        embedding = cosine * axes[0] + np.sqrt(1 - cosine**2) * axes[1]
        return np.append(np.rint(EMBEDDING_SCALE * embedding).clip(-127, 127), 0).astype(np.int8)

    index = TemplateIndex(matcher)
    index.upsert(np.array([1]), np.array([7]), make_template(1)[None])
    weakest_match = next(
        template for template in map(make_template, np.linspace(0, 1, 101)) if index.identify(template, 0.005).person
    )
    identifications = identify_templates(index, np.stack([weakest_match, make_template(1)]), is_usable, 0.005)
    assert [identification.person for identification in identifications] == expected_people


@pytest.mark.slow
def test_search_returns_nearest_faces_including_unlabelled_ones(start_service):
    with start_service() as first_worker, start_service() as second_worker:

        def search_faces(image_index, **options):
            content = first_worker.make_image(image_index)
            return second_worker.request_json("POST", "faces/search", content=content, params=options)["items"]

        assert search_faces(0) == []
        mated_id = first_worker.enrol_face(2, "a")
        impostor_id = first_worker.enrol_face(1, "b")
        unlabelled_id = first_worker.enrol_face(0)
        results = search_faces(0)
        expected = [(unlabelled_id, None, True), (mated_id, "a", True), (impostor_id, "b", False)]
        assert [(face["id"], face["person"], face["same_person"]) for face in results] == expected
        verification = first_worker.client.post(
            "/v1/verify", files={"image": first_worker.make_image(0), "other": first_worker.make_image(2)}
        ).json()
        assert [face["similarity"] for face in results[:2]] == [1, verification["similarity"]]
        assert search_faces(0, limit=1) == results[:1]
        first_worker.request_json("DELETE", f"faces/{unlabelled_id}")
        first_worker.request_json("PATCH", f"faces/{mated_id}", json={"person": None})
        assert [(face["id"], face["person"]) for face in search_faces(0)] == [(mated_id, None), (impostor_id, "b")]
    with start_service() as admin:
        assert admin.request_json("POST", "faces/search", content=admin.make_image(0))["items"][0]["id"] == mated_id
        response = post_image(admin.client, "admin/faces/search", Image.new("L", (99, 99)))
        assert parse_problem(response) == (422, "no_face")
        response = admin.send_request("POST", "faces/search", content=admin.make_image(0), params={"limit": 0})
        assert parse_problem(response)[0] == 422
        client_headers = {"Authorization": f"Bearer {CLIENT_KEY}"}
        response = admin.send_request("POST", "faces/search", content=admin.make_image(0), headers=client_headers)
        assert parse_problem(response)[0] == 403


def test_identify_requires_a_key_and_hides_candidates_from_the_client_key(admin, client):
    admin.enrol_face(0, "the first")
    candidates = request_faces(admin.client, admin.make_image(1), "identify")[0]["candidates"]
    assert [candidate["person"] for candidate in candidates] == ["the first"]
    response = admin.client.post(
        "/v1/identify", content=admin.make_image(1), headers={"Authorization": f"Bearer {CLIENT_KEY}"}
    )
    assert "candidates" not in response.json()["faces"][0]
    assert "the first" not in response.text
    assert parse_problem(post_image(client, "identify", admin.make_image(0))) == (401, "unauthorized")


def test_threshold_follows_the_requested_false_match_rate(admin):
    admin.enrol_face(0, "a")
    low_threshold, default_threshold, high_threshold = (
        request_faces(admin.client, admin.make_image(2), "identify", **options)[0]["threshold"]
        for options in ({"false_match_rate": 0.1}, {}, {"false_match_rate": 1e-9})
    )
    assert low_threshold < default_threshold < high_threshold
    for rate in (0, 1, "nan"):
        response = post_image(admin.client, "identify", admin.make_image(2), false_match_rate=rate)
        assert parse_problem(response) == (422, "invalid_request")


@pytest.mark.slow
def test_update_and_retrain_do_not_change_identify_results(admin):
    admin.enrol_face(0, "a")
    admin.enrol_face(1, "b")
    default_model_id = admin.get_active_model_id()
    expected = request_faces(admin.client, admin.make_image(2), "identify")
    for train_model in (admin.update_model, lambda: admin.retrain_model(source="gallery")):
        assert train_model() != default_model_id
        assert request_faces(admin.client, admin.make_image(2), "identify") == expected
        assert request_faces(admin.client, admin.make_image(2), "identify", model=default_model_id) == expected


@pytest.mark.slow
def test_small_gallery_is_reencoded_synchronously_on_activation(admin, incompatible_model, settings):
    admin.enrol_face(0, "a")
    admin.enrol_face(1, "b")
    default_model_id = admin.get_active_model_id()
    other_model_id = admin.request_json("POST", "models", content=incompatible_model)["model"]
    response = post_image(admin.client, "identify", admin.make_image(2), model=other_model_id)
    assert parse_problem(response) == (409, "other_matching_space")
    assert admin.request_json("POST", f"models/{other_model_id}/activate") == {"model": other_model_id}
    assert (admin.get_active_model_id(), identify_people(admin, 2, 3)) == (other_model_id, ["a", "b"])
    admin.request_json("POST", f"models/{default_model_id}/activate")
    admin.request_json("DELETE", f"models/{other_model_id}")
    assert (identify_people(admin, 2, 3), len(read_stored_templates(settings))) == (["a", "b"], 2)


@pytest.mark.slow
def test_large_gallery_keeps_the_old_model_until_the_reencode_job_ends(admin, incompatible_model):
    admin.import_zip(
        build_zip({f"a/{index}.png": admin.make_image(2 * index) for index in range(reencoding.BATCH_SIZE + 1)})
    )
    default_model_id = admin.get_active_model_id()
    other_model_id = admin.request_json("POST", "models", content=incompatible_model)["model"]
    response = admin.send_request("POST", f"models/{other_model_id}/activate")
    assert (response.status_code, admin.get_active_model_id()) == (202, default_model_id)
    admin.enrol_face(1, "b")
    assert identify_people(admin, 1000, 3) == ["a", "b"]
    assert admin.wait_for_success(response.json()["job"])["model"] == admin.get_active_model_id() == other_model_id
    assert identify_people(admin, 1000, 3) == ["a", "b"]


def test_missing_template_is_recomputed_from_the_stored_crop(start_service, settings):
    with start_service() as admin:
        admin.enrol_face(0, "a")
    with contextlib.closing(Database.from_settings(settings)) as database, database.begin_write() as connection:
        connection.execute(schema.templates.delete())
    with start_service() as admin:
        assert identify_people(admin, 2, 3) == ["a", None]


@pytest.mark.slow
def test_model_without_a_matcher_returns_model_cannot_match(admin, model):
    admin.enrol_face(0, "a")
    matcherless_model_id = admin.request_json(
        "POST", "models", content=serialise_model(model.locator, model.eigenfaces, ())
    )["model"]
    admin.request_json("POST", f"models/{matcherless_model_id}/activate")
    admin.enrol_face(1, "b")
    assert parse_problem(post_image(admin.client, "identify", admin.make_image(2))) == (409, "model_cannot_match")
    files = {"image": admin.make_image(0), "other": admin.make_image(2)}
    assert parse_problem(admin.client.post("/v1/verify", files=files)) == (409, "model_cannot_match")
    admin.request_json("POST", f"models/{model.id}/activate")
    assert identify_people(admin, 2, 3) == ["a", "b"]


@pytest.mark.slow
def test_erasure_removes_the_template_from_all_files(admin, settings):
    admin.enrol_face(0, "a")
    (template,) = read_stored_templates(settings)
    admin.enrol_face(1, "b")
    assert settings.database_url or template[:64] in read_directory_bytes(settings.data_dir)
    admin.request_json("DELETE", "people?person=a")
    assert template not in read_stored_templates(settings)
    assert template[:64] not in read_directory_bytes(settings.data_dir)


@pytest.mark.slow
def test_running_worker_reflects_a_restored_backup(admin, settings, tmp_path):
    admin.enrol_face(0, "a")
    with contextlib.closing(Database.from_settings(settings)) as database:
        backup.create_backup(database, tmp_path / "backup", tmp_path)
        admin.request_json("DELETE", "people?person=a")
        admin.enrol_face(1, "b")
        assert identify_people(admin, 2, 3) == [None, "b"]
        backup.restore_backup(database, tmp_path / "backup", tmp_path, replace=True)
    assert identify_people(admin, 2, 3) == ["a", None]
