"""Tests of retraining jobs."""

import numpy as np
import pytest

from facespace.app.storage.jobs import MAX_QUEUED
from testbed.server import wait_for_job, wait_until
from tests.helpers import encode_image, parse_problem


@pytest.mark.slow
def test_gallery_only_retrain_matches_gallery_pca(admin):
    for index in range(6):
        admin.enrol_face(index)
    retrained_model_id = admin.retrain_model(source="gallery", components=6)
    assert admin.get_active_model_id() == retrained_model_id
    rows = admin.align_images(range(6)).reshape(6, -1).astype(float)
    singular_values = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(
        admin.get_eigenfaces(retrained_model_id).variances, singular_values[:5] ** 2 / 6, rtol=1e-5
    )
    assert len(admin.encode_face()["coefficients"]) == 5
    roles = [source["role"] for source in admin.client.get("/v1/model").json()["learnt_from"]]
    assert (roles.count("encoding"), roles.count("gallery")) == (0, 1)

    admin.enrol_face(6)
    # The basis is not truncated until it exceeds 6 components, so the drift is negligible.
    assert admin.request_json("POST", "models/update")["drift"] < 1e-4
    for index in range(7, 12):
        admin.enrol_face(index)
    response = admin.request_json("POST", "models/update")
    assert admin.get_eigenfaces(response["model"]).component_count == 6
    assert response["retrain_advised"]


@pytest.mark.slow
def test_retrain_with_three_faces_preserves_reconstruction_error(admin, model):
    assert admin.retrain_model() == model.id
    for index in (1, 3, 5):
        admin.enrol_and_update(index)
    retrained_model_id = admin.wait_for_success(admin.request_json("POST", "models/retrain")["job"])["model"]
    assert (
        admin.get_models()[retrained_model_id].items()
        >= {"origin": "retrain", "faces": 3, "drift": 0, "base": model.id}.items()
    )
    held_out_crops = admin.align_images([0])
    residuals = [
        eigenfaces.project(held_out_crops, 128)[1][0]
        for eigenfaces in (model.eigenfaces, admin.get_eigenfaces(retrained_model_id))
    ]
    assert residuals[1] == pytest.approx(residuals[0], rel=0.01)


def test_retrain_rejects_invalid_requests(admin):
    for body in (
        {"source": "web"},
        {"components": 0},
        {"components": 10**6},
        {"components": "9"},
        {"unknown_field": "all"},
        [],
    ):
        assert parse_problem(admin.send_request("POST", "models/retrain", json=body)) == (422, "invalid_request")
    admin.enrol_face(0)
    response = admin.send_request("POST", "models/retrain", json={"source": "gallery"})
    assert parse_problem(response) == (409, "cannot_learn")
    assert admin.list_items("jobs") == []


@pytest.mark.slow
def test_retrain_on_identical_faces_fails_with_a_reason(admin, model, astronaut):
    for compress_level in (1, 2):  # The two files have different bytes and identical pixels.
        admin.enrol_face(encode_image(astronaut.reduce(2), compress_level=compress_level) + bytes(compress_level))
    job = wait_for_job(admin.client, admin.start_retrain(source="gallery"))
    assert (job["state"], job["model"], admin.get_active_model_id()) == ("failed", None, model.id)
    assert "two different faces" in job["error"]
    assert parse_problem(admin.send_request("DELETE", f"jobs/{job['id']}")) == (409, "job_ended")


@pytest.mark.slow
def test_cancelled_job_creates_no_version(admin, model):
    admin.enrol_face(0)
    running_job_id, queued_job_id, last_job_id = (admin.start_retrain(components=count) for count in (10, 20, 30))
    wait_until(lambda: admin.request_json("GET", f"jobs/{running_job_id}")["state"] == "running")
    for job_id in (queued_job_id, running_job_id, running_job_id):
        assert admin.request_json("DELETE", f"jobs/{job_id}")["state"] == "cancelled"
    admin.wait_for_success(last_job_id)
    assert [version["components"] for version in admin.get_models().values()] == [30, model.eigenfaces.component_count]
    assert [job["state"] for job in admin.list_items("jobs", limit=2)] == ["done", "cancelled", "cancelled"]


@pytest.mark.slow
def test_full_job_queue_returns_too_many_jobs(admin):
    responses = [admin.send_request("POST", "models/retrain") for _ in range(MAX_QUEUED + 10)]
    assert (503, "too_many_jobs") in [parse_problem(response) for response in responses if not response.is_success]


@pytest.mark.slow
def test_job_interrupted_by_a_restart_is_resumed(start_service):
    with start_service() as admin:
        admin.enrol_face(0)
        job_id = admin.start_retrain()
        wait_until(lambda: admin.request_json("GET", f"jobs/{job_id}")["state"] == "running")
    with start_service() as admin:
        assert admin.wait_for_success(job_id)["model"] == admin.get_active_model_id()
