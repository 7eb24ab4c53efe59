"""Health probes, the model description, response headers, error codes and the OpenAPI document."""

import dataclasses
import json
import re
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from facespace import FacespaceError, app
from facespace.app.api.problems import CODES_BY_STATUS
from facespace.app.library.options import DecodeRequest
from facespace.app.library.results import EncodeReply, LocateReply
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage, parse_problem, post_image

IMAGE_ROUTES = ["locate", "encode", "align", "crop", "thumbnail", "redact", "annotate"]


@pytest.fixture(scope="module")
def openapi(client):
    return client.get("/openapi.json").json()


def test_probes_report_liveness_and_readiness(client):
    assert client.get("/healthz").status_code == 200
    while (response := client.get("/readyz")).status_code != 200:
        assert parse_problem(response) == (503, "warming_up")
        assert response.headers["Retry-After"]
    assert response.json() == {"status": "ok"}


def test_model_route_describes_active_model(client, model):
    description = client.get("/v1/model").json()
    eigenfaces = model.eigenfaces
    assert (description["id"], description["components"]) == (model.id, len(eigenfaces.basis))
    assert (description["window"]["height"], description["window"]["width"]) == eigenfaces.mean.shape
    assert 0.9 < description["variance_explained"] < 1
    assert description["learnt_from"] == [dataclasses.asdict(source) for source in model.sources] != []


@pytest.mark.parametrize("route", IMAGE_ROUTES)
def test_response_includes_model_id_and_stage_timings(client, model, astronaut, route):
    response = post_image(client, route, astronaut)
    assert (response.headers.get("Facespace-Model") or response.json()["model"]) == model.id
    timings = response.headers["Server-Timing"].split(", ")
    assert [re.fullmatch(r"(\w+);dur=\d+\.\d+", timing)[1] for timing in timings] == ["decode", "locate", "reply"]


def test_unknown_path_and_method_return_problem_documents(client):
    assert parse_problem(client.get("/v1/nothing")) == (404, "not_found")
    response = client.get("/v1/locate")
    assert parse_problem(response) == (405, "method_not_allowed")
    assert response.headers["Allow"] == "POST"


@pytest.mark.parametrize("route", IMAGE_ROUTES)
def test_openapi_documents_content_types_search_options_and_statuses(openapi, route):
    operation = openapi["paths"][f"/v1/{route}"]["post"]
    content_types = set(operation["requestBody"]["content"])
    assert content_types == {"multipart/form-data", "application/octet-stream", "application/json"}
    parameter_names = {parameter["name"] for parameter in operation["parameters"]}
    assert {"min_face", "max_angle", "max_faces", "min_confidence"} <= parameter_names
    assert {"200", "401", "413", "415", "422", "503"} <= set(operation["responses"])


def test_every_openapi_reference_resolves(openapi):
    references = set(re.findall(r'"\$ref": "([^"]*)"', json.dumps(openapi)))
    assert references
    assert references <= {f"#/components/schemas/{name}" for name in openapi["components"]["schemas"]}


def assert_matches_schema(document, schema):
    """Assert that `document` is valid for `schema`, and has no additional field."""
    parsed = TypeAdapter(schema).validate_json(json.dumps(document), strict=True)
    assert parsed.model_dump(exclude_unset=True) == document


def test_openapi_field_examples_form_valid_response_for_astronaut(openapi, astronaut):
    def build_example(schema):
        if "examples" in schema:
            return schema["examples"][0]
        if "$ref" in schema:
            component = openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
            return {name: build_example(component["properties"][name]) for name in component["required"]}
        return [build_example(schema["items"])] if schema["type"] == "array" else {"boolean": True}[schema["type"]]

    success_response = openapi["paths"]["/v1/encode"]["post"]["responses"]["200"]
    example = build_example(success_response["content"]["application/json"]["schema"])
    assert_matches_schema(example, EncodeReply)
    AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).assert_face(example["faces"][0])


def test_every_service_error_code_has_http_status():
    source_code = "".join(path.read_text() for path in Path(app.__file__).parent.rglob("*.py"))
    raised_codes = set(re.findall(r'(?:RequestError|__init__)\(\s*"(\w+)"', source_code))
    raised_codes |= {error_class.code for error_class in FacespaceError.__subclasses__()}
    import_and_cli_codes = {"system_file", "unreadable_entry", "unreadable_file", "output_exists", "unwritable_output"}
    client_codes = {"unreachable", "not_facespace"}
    assert raised_codes - import_and_cli_codes - client_codes == set(" ".join(CODES_BY_STATUS.values()).split())


def test_openapi_decode_example_is_valid_for_active_model(client, openapi, model):
    example = openapi["paths"]["/v1/decode"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert_matches_schema(example, DecodeRequest)
    assert client.post("/v1/decode", json=example | {"model": model.id}).status_code == 200


@pytest.mark.parametrize(
    ("path", "expected_methods"),
    [("faces", "DELETE, GET, HEAD, PATCH, POST"), ("faces/import", "POST"), ("jobs/1", "DELETE, GET, HEAD")],
)
def test_allow_header_lists_all_supported_methods(client, path, expected_methods):
    assert client.put(f"/v1/admin/{path}").headers["Allow"] == expected_methods


@pytest.mark.parametrize(("route", "schema"), [("locate", LocateReply), ("encode", EncodeReply)])
def test_response_matches_schema(client, astronaut, route, schema):
    options = {"code_bytes": 50, "cluster": True} if route == "encode" else {}
    assert_matches_schema(post_image(client, route, astronaut, **options).json(), schema)
