"""Tests of the routes that serve the page's files and a model's mean face, eigenfaces and spectrum."""

from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

from facespace.app import api
from testbed.server import wait_for_job
from tests.helpers import decode_image_response, encode_image, parse_problem, post_image, to_grey_array
from tests.support.page_driver import enrol_people, update_model
from tests.support.service import create_test_app


@pytest.mark.slow
def test_static_files_are_served_with_content_type_and_csp(client):
    media_types = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
    media_types[".jpg"] = "image/jpeg"
    files = {f"/page/{path.name}": path for path in Path(api.__file__).with_name("page").iterdir()}
    for url, path in (files | {"/": files["/page/index.html"]}).items():
        response = client.get(url)
        assert response.content == path.read_bytes()
        assert response.headers["Content-Type"].startswith(media_types[path.suffix])
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert "unsafe" not in response.headers["Content-Security-Policy"]
        assert client.get(url, headers={"If-None-Match": response.headers["ETag"]}).status_code == 304


@pytest.mark.parametrize("name", ["nothing.js", "..%2Froutes.py", "%2E%2E", "%00", "x" * 5000], ids=range(5))
def test_unknown_static_file_returns_404(client, name):
    assert parse_problem(client.get(f"/page/{name}")) == (404, "not_found")


@pytest.mark.slow
def test_two_face_model_has_their_mean_and_their_difference_as_eigenface(api_client, astronaut_crop, hopper_crop):
    aligned_crops = []
    for annotated_image in (astronaut_crop, hopper_crop):
        enrol_people(api_client, annotated_image, "someone")
        aligned_crops.append(
            to_grey_array(decode_image_response(post_image(api_client, "align", encode_image(annotated_image.image))))
        )
    job_id = api_client.post("/v1/admin/models/retrain", json={"source": "gallery"}).json()["job"]
    path = f"/v1/admin/models/{wait_for_job(api_client, job_id)['model']}"
    half_difference = (aligned_crops[0] - aligned_crops[1]) / 2

    mean_face = to_grey_array(decode_image_response(api_client.get(f"{path}/mean")))
    assert abs(mean_face - np.mean(aligned_crops, axis=0)).max() <= 0.5
    eigenface = to_grey_array(decode_image_response(api_client.get(f"{path}/eigenfaces/0"))) / 127.5 - 1
    expected = half_difference / abs(half_difference).max()
    assert min(abs(eigenface - sign * expected).max() for sign in (1, -1)) < 0.005  # The image is quantised to 8 bits.
    spectrum = api_client.get(f"{path}/spectrum").json()
    expected_variance = pytest.approx(np.square(half_difference).sum(), rel=1e-4)
    assert (spectrum["variances"], spectrum["total_variance"]) == ([expected_variance], expected_variance)
    assert parse_problem(api_client.get(f"{path}/eigenfaces/1")) == (422, "no_such_eigenface")
    assert parse_problem(api_client.get(f"{path}/eigenfaces/-1")) == (422, "invalid_request")


@pytest.mark.slow
@pytest.mark.parametrize("resource", ["mean", "eigenfaces/0"])
def test_model_images_are_not_cached_and_are_deleted_with_the_model(api_client, model, astronaut_crop, resource):
    enrol_people(api_client, astronaut_crop, "someone")
    path = f"/v1/admin/models/{update_model(api_client)}"
    assert api_client.get(f"{path}/{resource}").headers["Cache-Control"] == "no-store"
    api_client.post(f"/v1/admin/models/{model.id}/activate")
    api_client.delete(path)
    assert parse_problem(api_client.get(f"{path}/{resource}")) == (404, "unknown_model")


@pytest.mark.parametrize("path", ["/", "/page/main.js", "/faces/", "/faces/page/main.js"])
def test_page_is_served_under_root_path_with_or_without_prefix_stripping(tmp_path, path):
    client = TestClient(create_test_app(data_dir=tmp_path, root_path="/faces"))
    assert "Content-Security-Policy" in client.get(path).raise_for_status().headers
