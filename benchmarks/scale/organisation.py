"""The cases of collections, their keys, image ids and groups. They run on each gallery size."""

from benchmarks.scale.cases import CommandCase, RouteCase
from testbed.server import wait_until

_GROUP_SIZE = 4


def _create_collection(harness):
    """Create a collection with one face, and return its id."""
    collection_id = harness.make_name()
    harness.send_admin_request("PUT", f"collections/{collection_id}")
    harness.send_admin_request("POST", "faces", content=harness.make_face_image(), params={"collection": collection_id})
    return collection_id


def _create_key(harness):
    """Return the ids of a new collection and of its key."""
    collection_id = _create_collection(harness)
    key = harness.send_admin_request("POST", f"collections/{collection_id}/keys", json={"role": "client"})
    return collection_id, key["id"]


def _enrol_unlabelled_image(harness):
    """Enrol one face without a person, and return its image id."""
    image_id = harness.make_name()
    harness.send_admin_request("POST", "faces", content=harness.make_face_image(), params={"image_id": image_id})
    return image_id


def _create_group(harness):
    """Enrol and group several unlabelled faces of one person, and return the group's id."""
    for _ in range(_GROUP_SIZE):
        _enrol_unlabelled_image(harness)
    job_id = harness.send_admin_request("POST", "faces/group")["job"]
    wait_until(lambda: harness.send_admin_request("GET", f"jobs/{job_id}")["state"] == "done", timeout=600)
    return harness.list_items("groups", limit=1)[0]["id"]


def _make_collection_request(harness):
    return {"path": {"id": _create_collection(harness)}}


def _make_key_request(harness):
    return {"path": dict(zip(("id", "key_id"), _create_key(harness), strict=True))}


def _make_group_request(harness):
    return {"params": {"group": _create_group(harness)}, "json": {"person": harness.make_name()}}


ROUTE_CASES = (
    RouteCase("PUT /v1/admin/collections/{id}", lambda harness: {"path": {"id": harness.make_name()}}),
    RouteCase("GET /v1/admin/collections"),
    RouteCase("DELETE /v1/admin/collections/{id}", _make_collection_request, "one face", max_repeats=3),
    RouteCase(
        "POST /v1/admin/collections/{id}/keys",
        lambda harness: _make_collection_request(harness) | {"json": {"role": "client"}},
    ),
    RouteCase("GET /v1/admin/collections/{id}/keys", _make_collection_request),
    RouteCase("DELETE /v1/admin/collections/{id}/keys/{key_id}", _make_key_request),
    RouteCase(
        "DELETE /v1/admin/faces",
        lambda harness: {"params": {"image_id": _enrol_unlabelled_image(harness)}},
        "one image",
        max_repeats=3,
    ),
    RouteCase("PATCH /v1/admin/faces", _make_group_request, "naming a group", max_repeats=1),
    RouteCase("POST /v1/admin/faces/group", note="until done", max_repeats=1, wait_for_job=True),
    RouteCase("GET /v1/admin/groups"),
)
COMMAND_CASES = (
    CommandCase("facespace gallery collections create", lambda harness: [harness.make_name()]),
    CommandCase("facespace gallery collections list"),
    CommandCase("facespace gallery collections erase", lambda harness: [_create_collection(harness), "--yes"]),
    CommandCase(
        "facespace gallery collections add-key", lambda harness: [_create_collection(harness), "--role", "client"]
    ),
    CommandCase("facespace gallery collections keys", lambda harness: [_create_collection(harness)]),
    CommandCase("facespace gallery collections revoke-key", _create_key),
    CommandCase("facespace gallery erase-image", lambda harness: [_enrol_unlabelled_image(harness), "--yes"]),
    CommandCase("facespace gallery groups update"),
    CommandCase("facespace gallery groups list"),
    CommandCase("facespace gallery groups name", lambda harness: [_create_group(harness), harness.make_name()]),
    CommandCase("facespace gallery groups merge", lambda harness: [_create_group(harness)] * 2, "into itself"),
    CommandCase("facespace gallery groups move-face", lambda harness: [harness.enrol_face()["id"]]),
)
