"""Conversion of errors to RFC 9457 problem documents. Only this module maps error codes to HTTP statuses."""

import itertools
import logging
import operator
from http import HTTPStatus
from typing import Self

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from facespace.app.api.openapi import Responses, describe_headers
from facespace.app.errors import make_validation_error
from facespace.app.gallery.results import OptionReference
from facespace.core.errors import FacespaceError

MEDIA_TYPE = "application/problem+json"
CODES_BY_STATUS = {
    401: "unauthorized",
    403: "forbidden",
    404: "unknown_model unknown_face unknown_person unknown_job unknown_group unknown_collection unknown_key",
    408: "upload_stalled client_gone",
    409: "model_cannot_match other_matching_space no_clusters no_landmarks "
    "face_already_enrolled person_exists learnt_by_models "
    "model_in_use cannot_learn job_ended merge_target_missing superseded",
    413: "too_large too_many_pixels",
    415: "unsupported_format not_a_zip",
    422: "invalid_request missing_image invalid_base64 unreadable_image search_too_large no_face no_such_face "
    "several_faces face_too_turned face_too_small face_too_blurred invalid_code no_such_cluster wrong_component_count "
    "invalid_model no_such_eigenface",
    503: "overloaded warming_up storage_full storage_unavailable erasure_pending too_many_jobs matcher_unavailable",
}
_STATUS_BY_CODE = {code: status for status, codes in CODES_BY_STATUS.items() for code in codes.split()}
_RETRY_AFTER_S = {"overloaded": 1, "warming_up": 1, "too_many_jobs": 10}
_HEADERS_BY_CODE = {"unauthorized": {"WWW-Authenticate": "Bearer"}, "upload_stalled": {"Connection": "close"}} | {
    code: {"Retry-After": str(_RETRY_AFTER_S.get(code, 5))} for code in CODES_BY_STATUS[503].split()
}
_HEADER_NAMES_BY_STATUS = {401: ["WWW-Authenticate"], 503: ["Retry-After"]}
_logger = logging.getLogger("facespace")


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="A stable, machine-readable error code.")
    detail: str = Field(description="A human-readable description of the cause and how to fix it.")
    options: list[OptionReference] | None = Field(
        default=None, exclude_if=operator.not_, description="The options that `detail` refers to, if any."
    )

    @classmethod
    def from_error(cls, error: FacespaceError) -> Self:
        status = _get_status(error.code)
        options = [OptionReference(**span._asdict()) for span in error.options]
        return cls(title=HTTPStatus(status).phrase, status=status, code=error.code, detail=str(error), options=options)


def describe_problems(*codes: str) -> Responses:
    """Return the `responses` entries that list `codes`, grouped by status."""
    # FastAPI adds `Problem` to the components because `BatchReply` refers to it.
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {
            "description": f"Codes: {', '.join(status_codes)}",
            "content": content,
            "headers": describe_headers(*_HEADER_NAMES_BY_STATUS.get(status, ())),
        }
        for status, status_codes in itertools.groupby(sorted(codes, key=_get_status), _get_status)
    }


def _get_status(code: str) -> int:
    return _STATUS_BY_CODE[code]


async def handle_exception(request: Request, error: Exception) -> Response:
    """Convert any `error` to a problem response. The server logs the traceback of an unexpected exception."""
    if isinstance(error, RequestValidationError):
        error = make_validation_error(error.errors())
    if isinstance(error, FacespaceError):
        problem = Problem.from_error(error)
        headers = _HEADERS_BY_CODE.get(error.code)
        if cause := getattr(error, "cause", ""):
            _logger.warning("%s: %s", error.code, cause)
    elif isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        detail = f"{error.detail}; /docs lists the routes"
        problem = Problem(title=status.phrase, status=status, code=status.name.lower(), detail=detail)
        headers = (status == 405 and _build_allow_header(request)) or dict(error.headers or {})
    else:
        detail = "internal error; search the service log for this response's X-Request-ID"
        headers = None
        problem = Problem(title="Internal Server Error", status=500, code="internal_error", detail=detail)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def _build_allow_header(request: Request) -> dict[str, str] | None:
    """Build the Allow header from the OpenAPI document. The router lists only the first matching route's methods."""
    paths = request.app.openapi()["paths"]
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    operations = paths.get(path) or paths.get(getattr(request.scope.get("route"), "path_format", ""), {})
    methods = {method.upper() for method in operations} | ({"HEAD"} if "get" in operations else set())
    return {"Allow": ", ".join(sorted(methods))} if methods else None
