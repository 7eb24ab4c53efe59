"""Fuzzes every route with requests generated from the OpenAPI document. `--hypothesis-profile long` sends more."""

import json
import re
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

from testbed.server import ADMIN_KEY, POSTGRESQL_URL, Server
from tests.support.admin_client import AdminClient, build_zip

_SCHEMATHESIS_OPTIONS = [
    "--seed=1",
    "--phases=examples,coverage,fuzzing",
    "--exclude-checks=positive_data_acceptance",  # A schema cannot require an image that contains a face.
    "--generation-database=none",
    "--no-shrink",
    "--request-timeout=300",
    "--suppress-health-check=all",
    f"--header=Authorization: Bearer {ADMIN_KEY}",
]
_CONFIGURATION = """
[[operations]]
include-path = "/v1/batch"  # This route reports an invalid image inside a 200 response.
checks.negative_data_rejection.enabled = false
"""


# PostgreSQL is preferred, because it validates values more strictly than SQLite.
@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgresql" if POSTGRESQL_URL else "sqlite"], indirect=True)
def test_generated_requests_cause_no_server_error_or_schema_violation(tmp_path, database_url, make_image, model):
    with Server(tmp_path, database_url, "--workers", "1") as server:
        admin = AdminClient(server.client, make_image)
        zip_content = build_zip({"Bob/1.png": make_image(1), "notes.txt": "hello"})
        job_id = admin.wait_for_success(admin.start_import(zip_content))["id"]
        valid_ids = {"faces": admin.enrol_face(2, "Cat"), "people": "Bob", "jobs": job_id, "models": model.id}
        valid_ids["collections"] = admin.request_json("PUT", "collections/acme")["id"]
        (tmp_path / "schemathesis.toml").write_text(_CONFIGURATION)
        (tmp_path / "valid_ids.json").write_text(json.dumps(valid_ids))
        (tmp_path / "image.png").write_bytes(make_image(0))
        (tmp_path / "images.zip").write_bytes(zip_content)
        (tmp_path / "model.npz").write_bytes(admin.export_model(model.id))
        openapi_url = str(server.client.base_url.join("/openapi.json"))
        max_examples_option = f"--max-examples={hypothesis.settings().max_examples // 10}"
        result = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                "run",
                openapi_url,
                max_examples_option,
                *_SCHEMATHESIS_OPTIONS,
            ],
            cwd=tmp_path,
            env=server.environment | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("schemathesis_hooks.py"))},
            capture_output=True,
            text=True,
        )
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    selected_count, total_count, tested_count = re.search(
        r"Selected: (\d+)/(\d+)\s+Tested: (\d+)", result.stdout
    ).groups()
    assert selected_count == total_count == tested_count
