"""The `redact` route, which returns an image or a list of regions, and searches the gallery for `keep_person`."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from facespace.app.api.dependencies import CLIENT_KEY, get_app_state
from facespace.app.api.error_codes import FACE_INDEX_CODES, GALLERY_SEARCH_CODES, UPLOAD_CODES, describe_client_problems
from facespace.app.api.image_requests import OUTPUT_MEDIA_TYPES, run_image_job
from facespace.app.api.model_lookup import get_model, open_search
from facespace.app.api.openapi import describe_file_response
from facespace.app.api.responses import (
    add_server_timing,
    build_image_response,
    build_info_headers,
    build_json_response,
)
from facespace.app.api.uploads import build_openapi_extra, receive_upload
from facespace.app.gallery.redaction import PersonKeeper
from facespace.app.gallery.redaction_options import KeepPersonOptions
from facespace.app.imaging.cost import Workload
from facespace.app.imaging.decode import SourceImage
from facespace.app.library.options import OutputFormat
from facespace.app.library.redaction import plan_redaction, redact_faces
from facespace.app.library.results import RedactReply

_HEADERS = ("Facespace-Model", "Server-Timing", "Facespace-Faces", "Facespace-Regions")

router = APIRouter(prefix="/v1", dependencies=[CLIENT_KEY])


class RedactQuery(KeepPersonOptions):
    format: Literal[OutputFormat, "json"] = Field(
        default="jpeg", description="`json` lists the regions instead of returning an image."
    )


@router.post(
    "/redact",
    name="redact",
    response_model=RedactReply,
    responses=describe_file_response(*OUTPUT_MEDIA_TYPES, headers=_HEADERS)
    | describe_client_problems(*UPLOAD_CODES, *FACE_INDEX_CODES, *GALLERY_SEARCH_CODES, "unknown_person"),
    openapi_extra=build_openapi_extra(RedactQuery),
)
async def redact_image(request: Request) -> Response:
    """Return the full-size image, without metadata, with every head redacted except those that are kept."""
    state = get_app_state(request)

    def build_response(image: SourceImage) -> Response:
        options = keeper.resolve_options(image) if keeper else query
        if query.format != "json":
            return build_image_response(redact_faces(model, image, options), query.format)
        plan = plan_redaction(model, image, options)
        response = build_json_response(plan.describe_regions())
        response.headers.update(build_info_headers(plan.info))
        return response

    async with receive_upload(request, RedactQuery) as upload:
        query = upload.options
        keeper = None
        if query.keep_person:
            search = await open_search(request, query.collection, query.model, query.false_match_rate)
            keeper = await run_in_threadpool(PersonKeeper, search, query)
            model = search.model
        else:
            model = await get_model(state, request, query.model)
        return add_server_timing(await run_image_job(state, upload, Workload.REDACT, build_response))
