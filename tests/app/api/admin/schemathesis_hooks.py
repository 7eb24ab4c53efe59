"""Schemathesis hooks. Random bytes and ids fail validation, so every second request gets valid ones instead."""

import collections
import json
from pathlib import Path

import httpx2
import schemathesis

# test_schemathesis.py writes these files to the working directory.
_VALID_IDS = json.loads(Path("valid_ids.json").read_text())
_UPLOAD_FILE_BY_PATH = {"/v1/admin/faces/import": "images.zip", "/v1/admin/models": "model.npz"}
_request_counts = collections.Counter()


@schemathesis.hook
def before_call(context, case, kwargs):
    _request_counts[case.operation.label] += 1
    if _request_counts[case.operation.label] % 2:
        return
    if case.path_parameters:
        case.path_parameters = dict.fromkeys(case.path_parameters, _VALID_IDS[case.path.split("/")[3]])
    body = case.meta.components.get("body")
    if body and body.mode.is_positive:  # The body of a negative test case must stay invalid.
        content = Path(_UPLOAD_FILE_BY_PATH.get(case.path, "image.png")).read_bytes()
        if case.media_type == "multipart/form-data":
            kwargs["files"] = dict.fromkeys(case.body.keys() & {"image", "other", "file"}, content)
        elif case.media_type != "application/json":
            kwargs["data"] = content


@schemathesis.hook
def after_call(context, case, response):
    """Cancel each job that a request starts, because jobs would consume CPU time and eventually fill the queue."""
    if response.status_code == 202:
        job_url = f"{case.operation.base_url.rstrip('/')}/v1/admin/jobs/{response.json()['job']}"
        httpx2.delete(job_url, headers={"Authorization": response.request.headers["Authorization"]}, trust_env=False)
