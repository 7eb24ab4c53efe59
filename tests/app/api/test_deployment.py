"""Deployment features: metrics, logs, request ids, CORS and the root path behind a reverse proxy."""

import re

import pytest
from fastapi.testclient import TestClient
from PIL import Image
from pydantic import ValidationError

from facespace.app.cli.commands.serve import run_server
from facespace.app.settings import Settings
from testbed.server import ADMIN_HEADERS, ADMIN_KEY, Server, read_metric, wait_until
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage, encode_image, parse_problem
from tests.support.service import create_test_app

ORIGIN = "https://app.invalid"
OTHER_ORIGIN = "https://other.invalid"


@pytest.fixture(scope="module")
def small_jpeg(astronaut):
    return encode_image(AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head().image, "JPEG")


def create_test_client(data_dir, **settings):
    app = create_test_app(data_dir=data_dir, admin_key=ADMIN_KEY, **settings)
    return TestClient(app, "http://localhost", raise_server_exceptions=False, follow_redirects=False)


@pytest.mark.slow
def test_metrics_report_requests_stages_gallery_and_model_without_person_names(tmp_path, small_jpeg, model):
    with create_test_client(tmp_path) as client:
        for content in (small_jpeg, small_jpeg, b"text"):
            client.post("/v1/locate", content=content)
        server_timing = client.post("/v1/encode", content=small_jpeg).headers["Server-Timing"]
        assert read_metric(client, "requests_total", method="POST", route="/v1/locate", status="200") == 2
        assert read_metric(client, "requests_total", route="/v1/locate", status="415") == 1
        stage_counts = [
            read_metric(client, "stage_duration_seconds_count", stage=stage) for stage in ("queue", "decode", "locate")
        ]
        assert stage_counts == [4, 3, 3]
        total_locate_ms = 1000 * read_metric(client, "stage_duration_seconds_sum", stage="locate")
        assert float(re.search(r"locate;dur=([\d.]+)", server_timing)[1]) < total_locate_ms
        assert total_locate_ms < 1000 * read_metric(client, "request_duration_seconds_sum", method="POST")
        client.post("/v1/admin/faces?person=Secret", content=small_jpeg, headers=ADMIN_HEADERS).raise_for_status()
        client.patch("/v1/admin/people?person=Secret", json={"person": "Secret Two"}, headers=ADMIN_HEADERS)
        client.request("PURGE", "/Secret")
        assert [read_metric(client, name) for name in ("gallery_faces", "gallery_people", "database_up")] == [1, 1, 1]
        assert read_metric(client, "model_info", id=model.id) == 1
        assert not re.search("Secret|PURGE", client.get("/metrics").text)


def test_metrics_key_authorises_only_metrics_and_client_key_does_not(tmp_path):
    with create_test_client(tmp_path, api_key="client", metrics_key="scraper") as client:

        def get_status_codes(path):
            keys = ("wrong", "client", "scraper", ADMIN_KEY)
            return [client.get(path, headers={"Authorization": f"Bearer {key}"}).status_code for key in keys]

        assert parse_problem(client.get("/metrics")) == (401, "unauthorized")
        assert get_status_codes("/metrics") == [401, 403, 200, 200]
        assert get_status_codes("/v1/model") == [401, 200, 401, 200]
        assert get_status_codes("/v1/admin/people") == [401, 403, 401, 200]


@pytest.mark.slow
def test_text_log_has_one_line_per_request_with_request_id(tmp_path):
    with Server(tmp_path, None, "--log-format", "TEXT") as server:
        server.client.delete("/v1/admin/people?person=Secret&models=keep", headers={"X-Request-ID": "from-the-proxy"})
        wait_until(lambda: "from-the-proxy" in server.log.read_text())
        log = server.log.read_text()
    assert not re.search(f"Secret|keep|{ADMIN_KEY}", log)
    assert re.search(r"INFO DELETE /v1/admin/people 404 [\d.]+ ms \[from-the-proxy\]\n", log)


@pytest.mark.parametrize("supplied_id", ["", "two words", '"quoted"', "x" * 129])
def test_invalid_request_id_is_replaced(client, supplied_id):
    first_id, second_id = (
        client.get("/nothing", headers={"X-Request-ID": supplied_id}).headers["X-Request-ID"] for _ in range(2)
    )
    assert re.fullmatch("[0-9a-f]{16}", first_id)
    assert first_id != second_id


def test_unhandled_exception_returns_problem_with_request_id_and_is_counted(tmp_path, small_jpeg, monkeypatch):
    with create_test_client(tmp_path) as client:
        monkeypatch.setattr(Image, "fromarray", lambda *arguments: 1 / 0)
        decode_body = {"model": client.get("/v1/model").json()["id"], "coefficients": [1]}
        for response in (client.post("/v1/align", content=small_jpeg), client.post("/v1/decode", json=decode_body)):
            assert parse_problem(response) == (500, "internal_error")
            assert response.headers["X-Request-ID"]
        assert read_metric(client, "requests_total", status="500") == 2


def send_preflight(client, origin):
    preflight_headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    return client.options("/v1/locate", headers={"Origin": origin} | preflight_headers).headers.get(
        "Access-Control-Allow-Origin"
    )


def post_from_origin(client, origin, image, **headers):
    """Post `image` from `origin`, and return the status code and the Access-Control-Allow-Origin header."""
    response = client.post("/v1/locate", content=image, headers={"Origin": origin} | headers)
    return response.status_code, response.headers.get("Access-Control-Allow-Origin")


@pytest.mark.parametrize("origin", [ORIGIN, "null", "http://localhost:3000", "http://localhost.invalid"])
def test_only_same_origin_is_trusted_by_default(client, small_jpeg, origin):
    assert post_from_origin(client, "http://localhost", small_jpeg) == (200, None)
    assert post_from_origin(client, origin, small_jpeg) == (401, None)
    assert send_preflight(client, origin) is None


def test_only_configured_cors_origins_are_allowed(tmp_path, small_jpeg):
    with create_test_client(tmp_path, cors_origins=f"{ORIGIN.upper()}:443/, http://localhost:3000") as client:
        assert (send_preflight(client, ORIGIN), send_preflight(client, OTHER_ORIGIN)) == (ORIGIN, None)
        assert post_from_origin(client, ORIGIN, small_jpeg) == (200, ORIGIN)
        assert post_from_origin(client, ORIGIN, b"text") == (415, ORIGIN)
        assert post_from_origin(client, OTHER_ORIGIN, small_jpeg) == (401, None)
        assert (
            "Retry-After" in client.get("/readyz", headers={"Origin": ORIGIN}).headers["Access-Control-Expose-Headers"]
        )


def test_wildcard_cors_origin_requires_key(tmp_path, small_jpeg):
    with create_test_client(tmp_path, cors_origins="*") as client:
        assert post_from_origin(client, ORIGIN, small_jpeg) == post_from_origin(client, "*", small_jpeg) == (401, "*")
        assert client.get("/metrics", headers={"Origin": ORIGIN}).status_code == 401
        assert post_from_origin(client, ORIGIN, small_jpeg, **ADMIN_HEADERS) == (200, "*")


@pytest.mark.slow
@pytest.mark.parametrize("path_prefix", ["", "/faces"])
def test_root_path_works_with_or_without_prefix_stripping(tmp_path, small_jpeg, path_prefix):
    with create_test_client(tmp_path, root_path="faces/") as client:
        assert parse_problem(client.post(f"{path_prefix}/v1/locate", content=small_jpeg)) == (401, "unauthorized")
        assert client.post(f"{path_prefix}/v1/locate", content=small_jpeg, headers=ADMIN_HEADERS).json()["faces"]
        assert client.get(f"{path_prefix}/openapi.json").json()["servers"] == [{"url": "/faces"}]
        assert "'/faces/openapi.json'" in client.get(f"{path_prefix}/docs").text
        assert client.get(f"{path_prefix}/healthz/").headers["Location"] == "http://localhost/faces/healthz"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("CORS_ORIGINS", value) for value in ("app.invalid", f"{ORIGIN}/page", "null", "https://*.invalid")),
        *(("ROOT_PATH", value) for value in (f"{ORIGIN}/faces", "/a b", "/..", "/v1")),
        ("LOG_FORMAT", "xml"),
        ("CLIENT_TIMEOUT", "0"),
    ],
)
def test_invalid_environment_variable_is_rejected(monkeypatch, name, value):
    monkeypatch.setenv(f"FACESPACE_{name}", value)
    with pytest.raises(ValidationError, match=name.lower()):
        Settings()


def test_every_serve_option_has_a_setting():
    assert {option.name for option in run_server.params} <= set(Settings.model_fields)
