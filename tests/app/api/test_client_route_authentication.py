"""Authentication on the client routes. Every request goes to an in-process application."""

import os

import pytest

from tests.helpers import parse_problem
from tests.support.service import create_test_client


def build_bearer_header(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def protected_client(tmp_path_factory):
    """A client without credentials, for a service that has a client key and an admin key."""
    with create_test_client(tmp_path_factory.mktemp("data"), api_key="client-key", admin_key="admin-key") as client:
        yield client


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_host_requires_no_key(client, host):
    assert client.get("/v1/model", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        *(
            {"Host": host}
            for host in ("faces.invalid", "localhost.faces.invalid", "127.0.0.1.invalid", "192.0.2.1", "")
        ),
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
    ],
)
def test_forwarded_request_or_non_loopback_host_requires_key(client, headers):
    assert parse_problem(client.get("/v1/model", headers=headers)) == (401, "unauthorized")


@pytest.mark.parametrize(
    "route", ["locate", "encode", "batch", "align", "crop", "thumbnail", "redact", "annotate", "decode"]
)
def test_every_route_requires_configured_client_key(protected_client, route):
    response = protected_client.post(f"/v1/{route}")
    assert parse_problem(response) == (401, "unauthorized")
    assert response.headers["WWW-Authenticate"] == "Bearer"
    assert protected_client.post(f"/v1/{route}", headers=build_bearer_header("client-key")).status_code == 422


@pytest.mark.parametrize("authorization", [b"Bearer client-key", b"bearer client-key", b"Bearer admin-key"])
def test_client_routes_accept_client_or_admin_key(protected_client, authorization):
    assert protected_client.get("/v1/model", headers={"Authorization": authorization}).status_code == 200


@pytest.mark.parametrize(
    "authorization", [b"", b"Bearer", b"Bearer client", b"Basic client-key", "Bearer clé".encode()]
)
def test_client_routes_reject_invalid_key(protected_client, authorization):
    response = protected_client.get("/v1/model", headers={"Authorization": authorization})
    assert parse_problem(response) == (401, "unauthorized")


def test_health_probes_require_no_key(protected_client):
    assert protected_client.get("/healthz").status_code == 200
    assert protected_client.get("/readyz").status_code in (200, 503)


def test_non_loopback_service_generates_and_persists_private_keys(tmp_path):
    with create_test_client(tmp_path, host="0.0.0.0") as client:
        assert parse_problem(client.get("/v1/model")) == (401, "unauthorized")
    key_paths = [tmp_path / "api.key", tmp_path / "admin.key"]
    keys = {path.read_text().strip() for path in key_paths}
    assert len(keys) == 2
    assert min(map(len, keys)) >= 32
    assert os.name != "posix" or not any(path.stat().st_mode & 0o077 for path in key_paths)
    with create_test_client(tmp_path, host="0.0.0.0") as client:
        assert [client.get("/v1/model", headers=build_bearer_header(key)).status_code for key in keys] == [200, 200]
