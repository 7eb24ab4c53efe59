"""The cases whose cost may depend on the gallery size. Their order matters, because some modify the gallery."""

import base64

from benchmarks.scale.cases import CommandCase, RouteCase, StartupCase, require_success
from benchmarks.scale.harness import Harness

_PURGED_MODEL_COUNT = 5


def _make_path_factory(**getters):
    """Return an input factory that computes each path parameter by calling its getter on the harness."""
    return lambda harness: {"path": {name: get_value(harness) for name, get_value in getters.items()}}


def _add_query(make_input, **query):
    return lambda harness: make_input(harness) | {"params": query}


def _make_upload_request(harness):
    return {"content": harness.make_face_image()}


def _make_enrol_request(harness):
    return _make_upload_request(harness) | {"params": {"person": harness.make_name()}}


def _encode_face(harness, **query):
    response = harness.server.client.post("/v1/encode", content=harness.make_face_image(), params=query)
    body = require_success(response).json()
    return body["faces"][0] | {"model": body["model"]}


def _make_coefficients_request(harness):
    face = _encode_face(harness)
    return {"json": {name: face[name] for name in ("model", "coefficients")}}


def _make_code_request(harness):
    return {"json": {"code": _encode_face(harness, code_bytes=120)["code"]}}


def _make_cursor_request(key):
    return {"params": {"cursor": base64.urlsafe_b64encode(key.encode()).decode()}}


def _prepare_model_update(harness):
    """Enrol a face that the active model has not been trained on, and return an empty input."""
    harness.enrol_face()
    return {}


def _make_assign_request(harness):
    return _make_face_request(harness) | {"json": {"person": _get_imported_person(harness)}}


def _make_rename_request(harness):
    return {"params": {"person": _get_imported_person(harness)}, "json": {"person": harness.make_name()}}


def _make_merge_request(harness):
    return {
        "params": {"person": _enrol_person(harness)},
        "json": {"person": _get_imported_person(harness), "merge": True},
    }


def _make_purge_request(harness):
    faces = [harness.enrol_and_update_model() for _ in range(_PURGED_MODEL_COUNT)]
    return {"params": {"person": faces[0]["person"], "models": "purge"}}


def _make_person_query_request(harness):
    return {"params": {"person": _enrol_person(harness)}}


def _make_image_arguments(harness):
    return [harness.write_file(harness.make_face_image())]


def _enrol_person(harness):
    return harness.enrol_face()["person"]


def _get_imported_face_id(harness):
    return harness.get_import_result()["face"]


def _get_imported_person(harness):
    return harness.get_import_result()["person"]


_make_face_request = _make_path_factory(id=_get_imported_face_id)
_make_active_model_request = _make_path_factory(id=Harness.get_active_model_id)
_make_inactive_model_request = _make_path_factory(id=Harness.create_inactive_model)
_make_import_job_request = _make_path_factory(id=Harness.get_import_job_id)

STARTUP_CASE = StartupCase("facespace serve", note="until ready", max_repeats=1)
ROUTE_CASES = (
    RouteCase("GET /healthz"),
    RouteCase("GET /readyz"),
    RouteCase("GET /metrics"),
    RouteCase("GET /"),
    RouteCase("GET /page/{name}", _make_path_factory(name=lambda _: "index.html")),
    RouteCase("GET /v1/model"),
    RouteCase("POST /v1/identify", _make_upload_request),
    RouteCase("POST /v1/admin/faces/search", _make_upload_request),
    RouteCase("POST /v1/decode", _make_coefficients_request, "coefficients"),
    RouteCase("POST /v1/decode", _make_code_request, "a code"),
    RouteCase("POST /v1/admin/models/retrain", note="until done", max_repeats=1, wait_for_job=True),
    RouteCase("POST /v1/admin/faces", _make_enrol_request),
    RouteCase("POST /v1/admin/models/update", _prepare_model_update, "one face"),
    RouteCase("GET /v1/admin/faces", note="first page"),
    RouteCase("GET /v1/admin/faces", lambda harness: _make_cursor_request(harness.enrol_face()["id"]), "last page"),
    RouteCase("GET /v1/admin/faces", _make_person_query_request, "filtered by person"),
    RouteCase("GET /v1/admin/faces/{id}", _make_face_request),
    RouteCase("GET /v1/admin/faces/{id}/image", _make_face_request),
    RouteCase("GET /v1/admin/people", note="first page"),
    RouteCase("GET /v1/admin/people", lambda _: _make_cursor_request("person e"), "a late page"),
    RouteCase("GET /v1/admin/people", lambda _: {"params": {"search": "no one"}}, "a search with no results"),
    RouteCase("PATCH /v1/admin/faces/{id}", _make_assign_request),
    RouteCase("PATCH /v1/admin/people", _make_rename_request),
    RouteCase("PATCH /v1/admin/people", _make_merge_request, "merging", max_repeats=3),
    RouteCase("GET /v1/admin/models"),
    RouteCase("GET /v1/admin/models/{id}", _make_active_model_request),
    RouteCase("GET /v1/admin/models/{id}/mean", _make_active_model_request),
    RouteCase(
        "GET /v1/admin/models/{id}/eigenfaces/{index}",
        _make_path_factory(id=Harness.get_active_model_id, index=lambda _: 0),
    ),
    RouteCase("GET /v1/admin/models/{id}/spectrum", _make_active_model_request),
    RouteCase("GET /v1/admin/models/{id}/file", _make_active_model_request),
    RouteCase("POST /v1/admin/models/{id}/activate", _make_inactive_model_request, max_repeats=1),
    RouteCase("DELETE /v1/admin/models/{id}", _make_inactive_model_request, max_repeats=1),
    RouteCase("POST /v1/admin/models", lambda harness: {"content": harness.make_model_file()}, max_repeats=1),
    RouteCase("GET /v1/admin/jobs"),
    RouteCase("GET /v1/admin/jobs/{id}", _make_import_job_request, "an import"),
    RouteCase("GET /v1/admin/jobs/{id}/results", _make_import_job_request),
    RouteCase("DELETE /v1/admin/jobs/{id}", _make_path_factory(id=Harness.start_retrain_job), max_repeats=1),
    RouteCase("DELETE /v1/admin/people", _make_purge_request, f"purging {_PURGED_MODEL_COUNT} models", max_repeats=1),
    RouteCase("DELETE /v1/admin/people", _make_person_query_request, max_repeats=3),
    RouteCase(
        "DELETE /v1/admin/people",
        lambda harness: {"params": {"person": _get_imported_person(harness), "models": "keep"}},
        "imported",
        max_repeats=1,
    ),
    RouteCase("DELETE /v1/admin/faces/{id}", _add_query(_make_face_request, models="keep"), "imported", max_repeats=1),
)
COMMAND_CASES = (
    CommandCase("facespace identify", _make_image_arguments, "without a service", calls_service=False),
    CommandCase("facespace gallery people", note="all pages"),
    CommandCase("facespace gallery search", _make_image_arguments),
    CommandCase(
        "facespace gallery faces", lambda harness: ["--person", _get_imported_person(harness)], "filtered by person"
    ),
    CommandCase("facespace gallery show", lambda harness: [_get_imported_face_id(harness)]),
    CommandCase(
        "facespace gallery assign", lambda harness: [_get_imported_face_id(harness), _get_imported_person(harness)]
    ),
    CommandCase("facespace gallery rename", lambda harness: [_get_imported_person(harness), harness.make_name()]),
    CommandCase("facespace gallery set-metadata", lambda harness: [_enrol_person(harness), '{"team": "a"}']),
    CommandCase("facespace gallery verify", lambda harness: [_enrol_person(harness), *_make_image_arguments(harness)]),
    CommandCase("facespace gallery erase-face", lambda harness: [harness.enrol_face()["id"], "--yes"]),
    CommandCase("facespace gallery erase-person", lambda harness: [_enrol_person(harness), "--yes"]),
    CommandCase("facespace gallery jobs list"),
    CommandCase("facespace gallery jobs show", lambda harness: [harness.get_import_job_id()]),
    CommandCase("facespace gallery jobs wait", lambda harness: [harness.get_import_job_id()], "a finished job"),
    CommandCase(
        "facespace gallery jobs results", lambda harness: [harness.get_import_job_id(), "--outcome", "refused"]
    ),
    CommandCase("facespace gallery jobs cancel", lambda harness: [harness.start_retrain_job()]),
    CommandCase("facespace model list"),
    CommandCase("facespace model show"),
    CommandCase("facespace model draw", lambda harness: [harness.make_path(".png")]),
    CommandCase("facespace model spectrum"),
    CommandCase("facespace model update", _prepare_model_update, "one face"),
    CommandCase("facespace model retrain", lambda _: ["--no-wait"], "without waiting"),
    CommandCase("facespace model activate", lambda harness: [harness.create_inactive_model()]),
    CommandCase("facespace model delete", lambda harness: [harness.create_inactive_model(), "--yes"]),
    CommandCase("facespace model export", lambda harness: [harness.make_path()]),
    CommandCase("facespace model import", lambda harness: [harness.write_file(harness.make_model_file())]),
)
BACKUP_CASES = (
    CommandCase(
        "facespace backup", lambda harness: [harness.directory / "backup.db", "--overwrite"], calls_service=False
    ),
    CommandCase(
        "facespace restore", lambda harness: [harness.directory / "backup.db", "--replace"], calls_service=False
    ),
)
