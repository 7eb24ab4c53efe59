"""Tests of compressed face codes and clusters across model versions."""

import numpy as np
import pytest

from tests.helpers import decode_image_response, parse_problem, post_image, request_faces, to_grey_array
from tests.support.admin_client import build_zip


def request_code(admin):
    return {"code": request_faces(admin.client, admin.make_image(100), "encode", code_bytes=60)[0]["code"]}


def decode_code(admin, body):
    return to_grey_array(decode_image_response(admin.client.post("/v1/decode", json=body)))


def get_cluster_sizes(admin):
    return sorted(admin.client.get("/v1/model").json()["clusters"])


@pytest.mark.slow
def test_code_decodes_after_updates_and_restarts_until_its_model_is_deleted(start_service):
    with start_service() as admin:
        model_id = admin.enrol_and_update(0)
        code = request_code(admin)
        expected = decode_code(admin, code)
        admin.enrol_and_update(1)
    with start_service() as admin:
        assert np.array_equal(decode_code(admin, code), expected)
        admin.request_json("DELETE", f"models/{model_id}")
        assert parse_problem(admin.client.post("/v1/decode", json=code)) == (404, "unknown_model")


@pytest.mark.slow
def test_decoding_a_code_of_a_gallery_trained_model_requires_a_key(start_service, settings):
    with start_service(**{} if settings.database_url else {"api_key": None}) as admin:
        admin.enrol_and_update(0)
        response = admin.client.post("/v1/decode", json=request_code(admin), headers={"Authorization": ""})
        assert parse_problem(response) == (401, "unauthorized")


@pytest.mark.slow
def test_retrain_clusters_the_gallery_and_update_and_purge_preserve_clusters(admin):
    assert parse_problem(admin.send_request("POST", "models/retrain", json={"clusters": 2})) == (409, "cannot_learn")
    admin.import_zip(build_zip({f"{'ab'[index % 2]}/{index}.png": admin.make_image(index) for index in range(24)}))
    admin.retrain_model(clusters=2, min_cluster_size=5, cluster_start="leader")
    assert get_cluster_sizes(admin) == [12, 12]
    cluster_indices = [
        request_faces(admin.client, admin.make_image(index), "encode", cluster=True)[0]["cluster"]
        for index in range(50, 54)
    ]
    assert cluster_indices in ([0, 1, 0, 1], [1, 0, 1, 0])
    admin.enrol_and_update(30, "c")
    assert get_cluster_sizes(admin) == [12, 13]
    assert np.abs(decode_code(admin, request_code(admin)) - admin.align_images([100])[0]).mean() < 10
    admin.wait_for_success(admin.request_json("DELETE", "people?person=c&models=purge")["job"])
    assert get_cluster_sizes(admin) == [12, 12]
    admin.retrain_model(source="gallery", clusters="auto", min_cluster_size=20)
    assert parse_problem(post_image(admin.client, "encode", admin.make_image(0), cluster=True)) == (409, "no_clusters")


def test_retrain_rejects_invalid_cluster_options(admin):
    for options in ({"clusters": 0}, {"clusters": 33}, {"clusters": "many"}, {"min_cluster_size": 1}):
        assert parse_problem(admin.send_request("POST", "models/retrain", json=options)) == (422, "invalid_request")
