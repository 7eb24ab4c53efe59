"""The client routes that match faces: `identify`, `verify` and `embed`."""

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from facespace.app.api.dependencies import ANY_KEY, CLIENT_KEY, get_app_state
from facespace.app.api.error_codes import (
    DOMINANT_FACE_CODES,
    GALLERY_SEARCH_CODES,
    MATCHING_CODES,
    UPLOAD_CODES,
    describe_client_problems,
)
from facespace.app.api.image_requests import handle_json_request, open_uploaded_image, run_image_job
from facespace.app.api.model_lookup import get_model, open_search
from facespace.app.api.openapi import TIMED_JSON_RESPONSE
from facespace.app.api.responses import add_server_timing, build_json_response
from facespace.app.api.uploads import IMAGE_PAIR, PAIR_BODY, build_openapi_extra, receive_upload
from facespace.app.gallery.options import VerifyQuery
from facespace.app.imaging.cost import Workload
from facespace.app.library import operations
from facespace.app.library.options import IdentifyOptions, LandmarkOptions
from facespace.app.library.results import EmbedReply, IdentifyReply, VerifyReply
from facespace.app.runtime.engine_job import EngineJob

router = APIRouter(prefix="/v1")


@router.post(
    "/identify",
    name="identify",
    response_model=IdentifyReply,
    dependencies=[ANY_KEY],
    responses=TIMED_JSON_RESPONSE | describe_client_problems(*UPLOAD_CODES, *GALLERY_SEARCH_CODES, "no_landmarks"),
    openapi_extra=build_openapi_extra(IdentifyOptions),
)
async def identify_faces(request: Request) -> Response:
    """Return the fields of `locate`, plus the enrolled person that matches each face, or null. A key is required."""
    state = get_app_state(request)
    async with receive_upload(request, IdentifyOptions) as upload:
        options = upload.options
        search = await open_search(request, options.collection, options.model, options.false_match_rate)
        matches = await run_image_job(
            state, upload, Workload.GREY_CROPS, lambda image: search.match_faces(image, options), "match"
        )
    is_admin = state.keys.is_admin(request)
    response = await run_in_threadpool(
        lambda: build_json_response(search.resolve_person_names(matches, include_candidates=is_admin))
    )
    return add_server_timing(response)


@router.post(
    "/verify",
    name="verify",
    response_model=VerifyReply,
    dependencies=[CLIENT_KEY],
    responses=TIMED_JSON_RESPONSE
    | describe_client_problems(*UPLOAD_CODES, *GALLERY_SEARCH_CODES, *DOMINANT_FACE_CODES, "unknown_person"),
    openapi_extra=build_openapi_extra(VerifyQuery, PAIR_BODY),
)
async def verify_pair(request: Request) -> Response:
    """Return whether two images show the same person, or whether `image` shows the enrolled `person`."""
    state = get_app_state(request)

    def run_verification(job: EngineJob) -> Response:
        images = {image.field: image for image in upload.images}
        result = operations.verify_pair(
            model, lambda field: open_uploaded_image(job, images[field], options, Workload.GREY_CROPS), options
        )
        return build_json_response(result)

    async with receive_upload(request, VerifyQuery, IMAGE_PAIR) as upload:
        options = upload.options
        if options.person:
            search = await open_search(request, options.collection, options.model, options.false_match_rate)
            person_id = await run_in_threadpool(search.get_person_id, options.person)
            result = await run_image_job(
                state,
                upload,
                Workload.GREY_CROPS,
                lambda image: search.verify_person(image, person_id, options),
                "match",
            )
            return add_server_timing(build_json_response(result))
        model = await get_model(state, request, options.model)
        return add_server_timing(await state.admission.run_job(run_verification, "template"))


@router.post(
    "/embed",
    name="embed",
    response_model=EmbedReply,
    dependencies=[CLIENT_KEY],
    responses=TIMED_JSON_RESPONSE | describe_client_problems(*UPLOAD_CODES, *MATCHING_CODES, "no_landmarks"),
    openapi_extra=build_openapi_extra(LandmarkOptions),
)
async def embed_faces(request: Request) -> Response:
    """Return the fields of `locate`, plus a unit vector per face. Within one `space`, dot products rank similarity."""
    return await handle_json_request(request, LandmarkOptions, Workload.GREY_CROPS, operations.embed_faces)
