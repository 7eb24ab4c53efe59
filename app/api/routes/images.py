"""The client routes that detect, encode and render faces.

A route's `name` is its OpenAPI operation id, which generated clients depend on.
"""

from typing import Literal

from fastapi import APIRouter, Request, Response

from facespace.app.api.bodies import parse_json, read_body
from facespace.app.api.dependencies import CLIENT_KEY, AppState, get_app_state
from facespace.app.api.error_codes import (
    BODY_CODES,
    ENCODING_CODES,
    FACE_INDEX_CODES,
    GALLERY_SEARCH_CODES,
    UPLOAD_CODES,
    describe_client_problems,
)
from facespace.app.api.image_requests import (
    OUTPUT_MEDIA_TYPES,
    OutputImageQuery,
    handle_json_request,
    handle_render_request,
)
from facespace.app.api.model_lookup import get_model, iter_models_by_prefix
from facespace.app.api.openapi import TIMED_JSON_RESPONSE, Responses, describe_file_response, describe_request_body
from facespace.app.api.options import KNOWN_OPTIONS
from facespace.app.api.problems import describe_problems
from facespace.app.api.responses import add_server_timing, build_image_response
from facespace.app.api.routes.batch import BatchQuery, BatchReply, handle_batch_request
from facespace.app.api.uploads import BATCH_BODY, build_openapi_extra
from facespace.app.errors import RequestError
from facespace.app.imaging.cost import Workload
from facespace.app.library import image_operations, operations
from facespace.app.library.options import (
    AlignOptions,
    CropOptions,
    DecodeRequest,
    EncodeOptions,
    LandmarkOptions,
    ThumbnailOptions,
)
from facespace.app.library.results import EXAMPLE_MODEL_ID, EncodeReply, LocateReply, ModelReply
from facespace.core.eigen.codec import read_model_prefix
from facespace.core.errors import FacespaceError, InvalidCodeError
from facespace.models.model import Model

_MAX_DECODE_BYTES = 1 << 20
_DECODE_BODY = describe_request_body(
    json=DecodeRequest, example={"model": EXAMPLE_MODEL_ID, "coefficients": [3072.28, -524.2]}
)
_IMAGE_HEADERS = ("Facespace-Model", "Server-Timing")

router = APIRouter(prefix="/v1", dependencies=[CLIENT_KEY])


def _describe_rendered_image(*header_names: str) -> Responses:
    return describe_file_response(*OUTPUT_MEDIA_TYPES, headers=(*_IMAGE_HEADERS, *header_names))


class AlignQuery(AlignOptions, OutputImageQuery):
    format: Literal["png"] = "png"


class AnnotateQuery(LandmarkOptions, OutputImageQuery):
    pass


class CropQuery(CropOptions, OutputImageQuery):
    pass


class ThumbnailQuery(ThumbnailOptions, OutputImageQuery):
    pass


@router.post(
    "/locate",
    name="locate",
    response_model=LocateReply,
    responses=TIMED_JSON_RESPONSE | describe_client_problems(*UPLOAD_CODES, "no_landmarks"),
    openapi_extra=build_openapi_extra(LandmarkOptions),
)
async def locate_faces(request: Request) -> Response:
    """Return the position, scale, roll, yaw and landmarks of every face. The list is empty if there is no face."""
    return await handle_json_request(request, LandmarkOptions, Workload.LOCATE, operations.locate_faces)


@router.post(
    "/encode",
    name="encode",
    response_model=EncodeReply,
    responses=TIMED_JSON_RESPONSE | describe_client_problems(*UPLOAD_CODES, *ENCODING_CODES, "no_landmarks"),
    openapi_extra=build_openapi_extra(EncodeOptions),
)
async def encode_faces(request: Request) -> Response:
    """Return the fields of `locate`, plus each face's eigenface coefficients and, if requested, its code."""
    return await handle_json_request(request, EncodeOptions, Workload.GREY_CROPS, operations.encode_faces)


@router.post(
    "/batch",
    name="batch",
    response_model=BatchReply,
    responses=describe_client_problems(
        *BODY_CODES,
        *ENCODING_CODES,
        "missing_image",
        "overloaded",
        "no_landmarks",
        *GALLERY_SEARCH_CODES,
    ),
    openapi_extra=build_openapi_extra(BatchQuery, BATCH_BODY),
)
async def process_batch(request: Request) -> Response:
    """Run `locate`, `encode`, `embed` or `identify` on multiple images. Each has a result or an error, in order."""
    return await handle_batch_request(request)


@router.post(
    "/align",
    name="align",
    response_class=Response,
    responses=describe_file_response("image/png", headers=(*_IMAGE_HEADERS, "Facespace-Pages"))
    | describe_client_problems(*UPLOAD_CODES, *FACE_INDEX_CODES),
    openapi_extra=build_openapi_extra(AlignQuery),
)
async def align_face(request: Request) -> Response:
    """Return the aligned greyscale face crop that `encode` projects onto the eigenfaces."""
    return await handle_render_request(request, AlignQuery, Workload.GREY_CROPS, image_operations.align_face)


@router.post(
    "/crop",
    name="crop",
    response_class=Response,
    responses=_describe_rendered_image("Facespace-Padding", "Facespace-Pages")
    | describe_client_problems(*UPLOAD_CODES, *FACE_INDEX_CODES, "no_landmarks"),
    openapi_extra=build_openapi_extra(CropQuery),
)
async def crop_face(request: Request) -> Response:
    """Return one face, upright, centred and in colour. `Facespace-Padding` is the fraction outside the input image."""
    return await handle_render_request(request, CropQuery, Workload.COLOUR, image_operations.crop_face)


@router.post(
    "/thumbnail",
    name="thumbnail",
    response_class=Response,
    responses=_describe_rendered_image("Facespace-Faces", "Facespace-Pages") | describe_client_problems(*UPLOAD_CODES),
    openapi_extra=build_openapi_extra(ThumbnailQuery),
)
async def make_thumbnail(request: Request) -> Response:
    """Crop the image to the requested size, without rotation or padding, positioned to keep the heads in the frame."""
    return await handle_render_request(request, ThumbnailQuery, Workload.COLOUR, image_operations.make_thumbnail)


@router.post(
    "/annotate",
    name="annotate",
    response_class=Response,
    responses=_describe_rendered_image("Facespace-Pages") | describe_client_problems(*UPLOAD_CODES, "no_landmarks"),
    openapi_extra=build_openapi_extra(AnnotateQuery),
)
async def annotate_faces(request: Request) -> Response:
    """Draw each face's square and landmarks on the image. The yellow edge marks the top of the face."""
    return await handle_render_request(request, AnnotateQuery, Workload.COLOUR, image_operations.annotate_faces)


@router.post(
    "/decode",
    name="decode",
    dependencies=[KNOWN_OPTIONS],
    response_class=Response,
    responses=describe_file_response("image/png", headers=_IMAGE_HEADERS)
    | describe_client_problems(*BODY_CODES, "invalid_code", "no_such_cluster", "wrong_component_count", "overloaded"),
    openapi_extra=_DECODE_BODY,
)
async def decode_face(request: Request) -> Response:
    """Reconstruct the aligned face crop from a code or from coefficients."""
    state = get_app_state(request)
    with state.admission.reserve_upload_memory() as reserve_bytes:
        body = await read_body(request, _MAX_DECODE_BYTES, reserve_bytes)
        decode_request = await state.admission.run_job(lambda job: parse_json(DecodeRequest, body))

    async def decode_with_model(model: Model) -> Response:
        response = await state.admission.run_job(
            lambda job: build_image_response(operations.decode_face(model, decode_request)), "reply"
        )
        return add_server_timing(response)

    if decode_request.code is None:
        return await decode_with_model(await get_model(state, request, decode_request.model))
    detail = "the model that produced this code is not in this service; import its file, or encode the image again"
    last_error: FacespaceError = RequestError("unknown_model", detail)
    async for model in iter_models_by_prefix(state, request, read_model_prefix(decode_request.get_code_bytes())):
        try:
            return await decode_with_model(model)
        # Model ids can share a prefix. The code's checksum identifies the correct model.
        except InvalidCodeError as error:
            last_error = error
    raise last_error


@router.get(
    "/model",
    name="active_model",
    dependencies=[KNOWN_OPTIONS],
    responses=describe_problems("unauthorized", "invalid_request", "storage_unavailable"),
)
async def get_active_model(state: AppState, request: Request) -> ModelReply:
    """Describe the active model."""
    return operations.describe_model(await get_model(state, request, None))
