"""Parsing of request options from the query string, a form or JSON. Unknown options are rejected, never ignored."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, cast

from fastapi import Depends, Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.datastructures import QueryParams

from facespace.app.api.bodies import MAX_TEXT_BYTES, read_body
from facespace.app.api.forms import make_malformed_form_error
from facespace.app.errors import RequestError, check_option_names, make_validation_error
from facespace.app.library.repeatable import get_repeatable_names, to_value_list

_QUERY_NAMES_BY_ROUTE: dict[str, Collection[str]] = {}


async def _reject_unknown_options(request: Request) -> None:
    route: APIRoute = request.scope["route"]
    openapi_extra = route.openapi_extra or {}
    if request.scope["query_string"] and "parameters" not in openapi_extra:
        check_option_names(request.query_params, _get_query_names(route))
    headers = request.headers
    accepts_body = "requestBody" in openapi_extra
    has_unexpected_body = not accepts_body and ("content-length" in headers or "transfer-encoding" in headers)
    if has_unexpected_body and (await read_body(request, MAX_TEXT_BYTES)).strip() not in (b"", b"{}", b"null"):
        raise RequestError("invalid_request", "this route takes no body; put its options in the query")


KNOWN_OPTIONS = Depends(_reject_unknown_options)
"""A dependency that rejects options not declared to FastAPI. Routes that call `parse_query` check their own."""


def _get_query_names(route: APIRoute) -> Collection[str]:
    if route.unique_id not in _QUERY_NAMES_BY_ROUTE:
        _QUERY_NAMES_BY_ROUTE[route.unique_id] = [
            field.alias for field in get_flat_params(route.dependant) if not isinstance(field.field_info, params.Path)
        ]
    return _QUERY_NAMES_BY_ROUTE[route.unique_id]


def describe_query_parameters(schema: type[BaseModel]) -> dict[str, Any]:
    """Return the fields of `schema` as the `parameters` entry for a route's `openapi_extra`.

    FastAPI's `Query()` would inspect every field's type on every request, which adds 3% for a webcam frame.
    """
    json_schema = schema.model_json_schema()
    parameters = [
        {"name": name, "in": "query", "schema": field_schema, "description": field_schema.get("description", "")}
        | ({"required": True} if name in json_schema.get("required", ()) else {})
        for name, field_schema in json_schema["properties"].items()
    ]
    return {"parameters": parameters}


@dataclass(frozen=True)
class ParsedQuery[Options: BaseModel]:
    """A query string whose parameters are each valid. The request body may still add or override options."""

    schema: type[Options]
    parameters: Mapping[str, object]
    options: Options | None  # None if `parameters` are incomplete or inconsistent without the body's fields

    def merge_fields(self, fields: Mapping[str, object]) -> Options:
        """Return the options of the query, overridden by the form or JSON `fields`.

        The values of a repeatable option are appended to those in the query. Empty fields are ignored, because browsers
        send them for blank inputs.
        """
        if not fields and self.options is not None:
            return self.options
        check_option_names(fields, self.schema.model_fields)
        try:
            merged_fields = dict(self.parameters)
            for name, value in fields.items():
                if name in get_repeatable_names(self.schema):
                    merged_fields[name] = to_value_list(merged_fields.get(name)) + _decode_values(to_value_list(value))
                elif values := _decode_values([value]):
                    merged_fields[name] = values[0]
            return self.schema.model_validate(merged_fields)
        except UnicodeDecodeError:
            raise make_malformed_form_error("its fields must be text in UTF-8") from None
        except ValidationError as error:
            raise make_validation_error(error.errors()) from None


def _decode_values(values: list[object]) -> list[object]:
    """Return the non-empty `values`, with bytes decoded as UTF-8."""
    return [value.decode() if isinstance(value, bytes) else value for value in values if value not in (b"", "", None)]


def parse_query[Options: BaseModel](request: Request, schema: type[Options]) -> ParsedQuery[Options]:
    """Validate the query string against `schema`, so that an invalid request fails before its body is read."""
    return cast(ParsedQuery[Options], _parse_query_string(schema, request.scope["query_string"]))


@functools.lru_cache(256)  # Clients repeat the same query string, and the parsed options are immutable.
def _parse_query_string(schema: type[BaseModel], query_string: bytes) -> ParsedQuery[BaseModel]:
    query = QueryParams(query_string)
    repeatable_names = get_repeatable_names(schema)
    parameters = {name: query.getlist(name) if name in repeatable_names else query[name] for name in query}
    check_option_names(parameters, schema.model_fields)
    try:
        return ParsedQuery(schema, parameters, schema.model_validate(parameters))
    except ValidationError as error:
        if field_errors := [entry for entry in error.errors() if entry["loc"] and entry["type"] != "missing"]:
            raise make_validation_error(field_errors, "query") from None
        return ParsedQuery(schema, parameters, None)
