"""Sends every route of the OpenAPI document with one collection's keys, aimed at the data of other collections."""

import itertools
import json
import re

import pytest

from facespace.app.storage import schema
from tests.helpers import parse_problem, post_image
from tests.support.admin_client import build_zip

pytestmark = pytest.mark.slow

SECRET_NAME = "Secret Name"
SECRET_IMAGE_ID = f"{SECRET_NAME}/secret-file.png"
SECRET_GROUP_ID = 987654321987
UNKNOWN_ID = "1"
SERVICE_ROUTE_PATTERN = re.compile(r"/v1/admin/(models|collections)|/metrics")
JSON_BODIES = {  # Maps the title of each JSON request schema that has no image to a valid body.
    "Reassignment": {"person": "Intruder"},
    "Renaming": {"person": "Intruder", "metadata": {"by": "intruder"}},
    "Retraining": {},
    "KeyRequest": {"role": "admin"},
}


def take_snapshot(admin, collection):
    (job,) = admin.list_items("jobs", collection=collection)
    paths = ("people", "faces", "groups", "jobs", f"jobs/{job['id']}/results")
    return [admin.list_items(path, collection=collection) for path in paths]


def populate_collection(admin, collection):
    """Import one person with metadata into `collection`, and return the ids of its job and its face."""
    job_id = admin.start_import(build_zip({SECRET_IMAGE_ID: admin.make_image(0)}), collection=collection)
    admin.wait_for_success(job_id)
    query = {"person": SECRET_NAME, "collection": collection}
    admin.request_json("PATCH", "people", params=query, json={"metadata": {"account": "secret-metadata"}})
    return [job_id, admin.list_items("faces", collection=collection)[0]["id"]]


def build_request(operation, image, model_id):
    """Return the keywords of a valid request body for `operation`, which shows the other collections' person."""
    content = operation.get("requestBody", {}).get("content", {})
    if "application/zip" in content:
        return {"files": {"file": build_zip({})}}
    if form := content.get("multipart/form-data"):
        return {"files": dict.fromkeys(form["schema"]["required"], image)}
    if "application/json" not in content:
        return {}
    title = content["application/json"]["schema"]["title"]
    bodies = JSON_BODIES | {"DecodeRequest": {"model": model_id, "coefficients": [1]}}
    return {"json": bodies.get(title, JSON_BODIES["Reassignment"])}


def list_queries(operation, model_id):
    """Return queries that use each option of `operation` that can select stored data."""
    values = {"person": SECRET_NAME, "keep_person": SECRET_NAME, "search": "Secret", "image_id": SECRET_IMAGE_ID}
    values |= {"model": model_id, "identify": True, "group": SECRET_GROUP_ID}
    names = {parameter["name"] for parameter in operation.get("parameters", ()) if parameter["in"] == "query"}
    if "min_face" in names:
        del values["search"]  # This is the locator's option of the same name.
    return [{}, *({name: values[name]} for name in sorted(names & values.keys()))]


@pytest.mark.parametrize("database_url", [None])
def test_no_route_lets_a_collection_key_reach_another_collection(admin, make_image, model):
    rival_key = admin.create_key("rival", "admin")
    secret_ids = [rival_key["id"], *populate_collection(admin, "rival"), *populate_collection(admin, "default")]
    with admin.client.app_state["service"].database.begin_write() as connection:
        connection.execute(schema.faces.update().values(group_id=SECRET_GROUP_ID))
    trained_id = admin.update_model()
    secret_ids += [trained_id, str(SECRET_GROUP_ID)]
    gallery_id = admin.client.get("/v1/model").json()["learnt_from"][-1]["name"]
    secrets = [SECRET_NAME, "secret-file", "secret-metadata", "rival", gallery_id, *secret_ids]
    admin.open_collection("acme").enrol_face(1, "Ann")
    callers = {role: admin.open_collection("acme", role).client for role in ("client", "admin")}

    def take_snapshots():
        keys = admin.list_items("collections/rival/keys")
        return take_snapshot(admin, "rival"), take_snapshot(admin, "default"), keys, admin.get_models()

    snapshots = take_snapshots()
    assert all(secret in json.dumps(snapshots) for secret in secrets if secret != gallery_id)
    image = make_image(0)
    paths = admin.client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "security" in paths[path][method]]
    assert set(paths) - {path for _, path in routes} == {"/healthz", "/readyz"}
    # Enrolment is last, because it stores `SECRET_NAME` in the caller's collection.
    routes.sort(key=lambda route: route == ("post", "/v1/admin/faces"))
    for (method, path), (role, caller) in itertools.product(routes, callers.items()):
        operation = paths[path][method]
        request = build_request(operation, image, trained_id)
        is_forbidden = SERVICE_ROUTE_PATTERN.match(path) or (role == "client" and "/admin/" in path)
        unknown_url = re.sub(r"\{\w+\}", UNKNOWN_ID, path)
        for collection in ("rival", "default", "missing"):
            response = caller.request(method, unknown_url, params={"collection": collection}, **request)
            assert parse_problem(response) == (403, "forbidden"), (method, path)
        if "{" in path:
            expected = caller.request(method, unknown_url, **request)
            assert expected.status_code == (403 if is_forbidden else 404), (method, path)
            for secret_id in (*secret_ids, "rival"):
                response = caller.request(method, re.sub(r"\{\w+\}", secret_id, path), **request)
                assert response.json() == expected.json(), (method, path)
            continue
        option_names = {parameter["name"] for parameter in operation.get("parameters", ())}
        for query in list_queries(operation, trained_id):
            response = caller.request(method, path, params=query, **request)
            assert (response.status_code == 403) == bool(is_forbidden), (method, path, response.text)
            assert response.status_code < 500
            if (method, path) != ("post", "/v1/admin/faces"):
                text = response.content.decode("latin-1") + str(response.headers)
                assert [secret for secret in secrets if secret in text] == [], (method, path, query)
            if (
                "files" in request
                and "collection" in option_names
                and query.keys() & {"person", "keep_person", "identify"}
            ):
                response = caller.request(method, path, params=query, data={"collection": "rival"}, **request)
                assert parse_problem(response) == (403, "forbidden"), (method, path)
        if path in ("/v1/identify", "/v1/admin/faces/search", "/v1/admin/faces/import"):
            response = caller.request(method, path, data={"collection": "rival"}, **request)
            assert parse_problem(response) == (403, "forbidden"), path
    assert take_snapshots() == snapshots
    assert post_image(callers["client"], "encode", image).json()["model"] == model.id
