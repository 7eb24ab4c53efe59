"""Tests of authentication and authorisation with the admin key and the client key."""

import re

import pytest

from facespace.app.settings import Settings
from facespace.core.errors import FacespaceError
from testbed.server import ADMIN_KEY, CLIENT_KEY
from tests.helpers import parse_problem, post_image
from tests.support.admin_client import AdminClient
from tests.support.service import create_test_client

_REQUIRED_PARAMS = {"/v1/thumbnail": {"width": 8, "height": 8}}


@pytest.fixture
def default_service(tmp_path, make_image):
    """A client without a key, and the Authorization header for each key that the service generated."""
    with create_test_client(tmp_path) as client:
        auth_headers = {}
        for key_name in ("admin", "api"):
            key = (tmp_path / f"{key_name}.key").read_text().strip()
            auth_headers[key_name] = {"Authorization": f"Bearer {key}"}
        yield client, auth_headers


def test_admin_routes_reject_missing_key_and_client_key(default_service):
    client, auth_headers = default_service
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "admin" in path]
    assert len(routes) == 36
    for method, path in routes:
        assert paths[path][method]["security"] == [{"admin": []}]
        url = re.sub(r"\{\w+\}", "1", path)
        request_options = {"content": b"{", "params": {"limit": "x"}}
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}):
            response = client.request(method, url, headers=headers, **request_options)
            assert parse_problem(response) == (401, "unauthorized")
            assert response.headers["WWW-Authenticate"] == "Bearer"
        response = client.request(method, url, headers=auth_headers["api"], **request_options)
        assert parse_problem(response) == (403, "forbidden")
        assert client.request(method, url, headers=auth_headers["admin"], **request_options).status_code in (
            200,
            404,
            415,
            422,
        )


@pytest.mark.slow
def test_gallery_trained_model_requires_a_key_on_every_route(default_service, make_image, model):
    """The model's `residual` is enough to reveal whether an image was enrolled."""
    client, auth_headers = default_service
    client.headers.update(auth_headers["admin"])
    updated_model_id = AdminClient(client, make_image).enrol_and_update(1)
    code = post_image(client, "encode", make_image(0), code_bytes=64).json()["faces"][0]["code"]
    del client.headers["Authorization"]
    paths = client.get("/openapi.json").json()["paths"]
    routes = {path for path in paths if "post" in paths[path] and "admin" not in path} - {"/v1/decode"}
    assert {"/v1/encode", "/v1/batch", "/v1/verify"} < routes
    for path in routes:
        for query in ({}, {"model": updated_model_id}):
            files = dict.fromkeys(("image", "other") if path == "/v1/verify" else ("image",), make_image(0))
            response = client.post(path, files=files, params=query | _REQUIRED_PARAMS.get(path, {}))
            assert parse_problem(response) == (401, "unauthorized")
    assert parse_problem(client.get("/v1/model")) == (401, "unauthorized")
    for request_body in ({"coefficients": [0], "model": updated_model_id}, {"code": code}):
        assert parse_problem(client.post("/v1/decode", json=request_body)) == (401, "unauthorized")
        assert client.post("/v1/decode", json=request_body, headers=auth_headers["api"]).status_code == 200
    assert (
        client.post("/v1/encode", content=make_image(0), headers=auth_headers["api"]).json()["model"]
        == updated_model_id
    )
    assert post_image(client, "encode", make_image(0), model=model.id).status_code == 200
    assert client.get("/metrics").status_code == 200


def test_high_false_match_rate_requires_the_admin_key(default_service, make_image):
    client, auth_headers = default_service

    def get_identify_status(key_name, rate):
        url = f"/v1/identify?false_match_rate={rate}"
        return client.post(url, content=make_image(0), headers=auth_headers[key_name]).status_code

    assert [get_identify_status("api", rate) for rate in (0.01, 0.011, 0.5)] == [200, 403, 403]
    assert get_identify_status("admin", 0.5) == 200


def test_data_files_have_owner_only_permissions(default_service, tmp_path):
    client, auth_headers = default_service
    client.post("/v1/admin/faces/import", content=b"no zip", headers=auth_headers["admin"])
    modes = {path.name: path.stat().st_mode & 0o077 for path in tmp_path.iterdir()}
    assert {"facespace.db", "facespace.db-wal", "admin.key", "imports"} <= set(modes)
    assert set(modes.values()) == {0}


@pytest.mark.parametrize("keys", [{}, {"admin_key": ADMIN_KEY}, {"api_key": CLIENT_KEY}])
def test_postgresql_requires_both_keys(tmp_path, keys):
    with pytest.raises(FacespaceError, match="replicas agree"):
        create_test_client(tmp_path, database_url="postgresql:///unused", **keys)


def test_identical_admin_and_client_keys_are_rejected(tmp_path):
    with pytest.raises(FacespaceError, match="the same"):
        create_test_client(tmp_path, admin_key="one", api_key="one")


@pytest.mark.parametrize("url", ["mysql://ann:secret@db.invalid/x", "secret", "postgresql://ann:secret@db.invalid:x/x"])
def test_invalid_database_url_error_omits_the_password(url):
    with pytest.raises(ValueError, match="postgresql://USER") as exc_info:
        Settings(database_url=url)
    assert "secret" not in str(exc_info.value)
