"""OpenAPI descriptions of request bodies, response bodies and response headers.

FastAPI cannot infer the bodies, because routes read their own bodies: after authorisation, size-limited and in memory.
"""

import functools
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

type Responses = dict[int | str, dict[str, Any]]

FILE_SCHEMA = {"type": "string", "format": "binary"}
RESPONSE_HEADERS = {  # Maps every header that a route sets to its description.
    "Cache-Control": "`no-store`, because the content is a key, or shows or can reconstruct enrolled faces.",
    "Content-Disposition": "The suggested file name.",
    "Facespace-Faces": "The number of faces that were used; for `redact`, the hidden faces that `locate` reports.",
    "Facespace-Model": "Id of the model that produced the image.",
    "Facespace-Padding": "The fraction of the crop that lies outside the input image.",
    "Facespace-Pages": "The number of pages or frames in the input file, if over 1. Only the first is used.",
    "Facespace-Regions": "The number of regions that were hidden.",
    "Retry-After": "Seconds to wait before retrying.",
    "Server-Timing": "The duration of each processing stage, in milliseconds.",
    "WWW-Authenticate": "`Bearer`.",
    "X-Request-ID": "Id of the request in the service log. A valid id in the request's header is reused.",
}


def describe_request_body(
    description: str = "",
    *,
    form: dict[str, Any] | None = None,
    optional_fields: tuple[str, ...] = (),
    raw: str | None = None,
    json: type[BaseModel] | None = None,
    example: object = None,
    required: bool = True,
) -> dict[str, Any]:
    """Return the `requestBody` entry for a route's `openapi_extra`.

    `form` maps multipart field names to their schemas; text fields and `optional_fields` may be omitted. `raw` is
    the media type of a raw body. `json` is the model of a JSON body, and `example` is an example of it.
    """
    content: dict[str, Any] = {}
    if form:
        file_fields = [
            name for name, schema in form.items() if schema != {"type": "string"} and name not in optional_fields
        ]
        content["multipart/form-data"] = {"schema": {"type": "object", "required": file_fields, "properties": form}}
    if raw:
        content[raw] = {"schema": FILE_SCHEMA}
    if json:
        content["application/json"] = {"schema": json.model_json_schema(), "example": example}
    return {"requestBody": {"required": required, "description": description, "content": content}}


def describe_headers(*names: str) -> dict[str, Any]:
    """Return the `headers` entry of a response, for `names` from `RESPONSE_HEADERS`."""
    return {name: {"description": RESPONSE_HEADERS[name], "schema": {"type": "string"}} for name in names}


def describe_file_response(*media_types: str, headers: tuple[str, ...]) -> Responses:
    """Return the `responses` entry for a binary response in one of `media_types`, with the named `headers`."""
    content = {media_type: {"schema": FILE_SCHEMA} for media_type in media_types}
    return {200: {"content": content, "headers": describe_headers(*headers)}}


TIMED_JSON_RESPONSE: Responses = {200: {"headers": describe_headers("Server-Timing")}}


def declare_request_id_header(api: FastAPI) -> None:
    """Make the OpenAPI document of `api` declare X-Request-ID, which middleware adds to every response."""
    build_document = api.openapi

    @functools.cache
    def build_complete_document() -> dict[str, Any]:
        document = build_document()
        for path_item in document["paths"].values():
            for operation in path_item.values():
                for response in operation["responses"].values():
                    response["headers"] = response.get("headers", {}) | describe_headers("X-Request-ID")
        return document

    api.openapi = build_complete_document  # type: ignore[method-assign]
