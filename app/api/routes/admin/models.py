"""The routes that train, activate, delete, export and import model versions."""

import asyncio
import io
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from facespace.app.api.bodies import read_json, receive_file
from facespace.app.api.dependencies import AppState
from facespace.app.api.error_codes import (
    BODY_CODES,
    ERASURE_CODES,
    JOB_SUBMISSION_CODES,
    describe_admin_problems,
)
from facespace.app.api.openapi import FILE_SCHEMA, describe_file_response, describe_request_body
from facespace.app.api.routes.admin.urls import PREFIX
from facespace.app.errors import check_option_names
from facespace.app.gallery.options import (
    Retraining,
)
from facespace.app.gallery.pagination import Page, PageQuery
from facespace.app.gallery.results import (
    Activated,
    Chosen,
    ModelVersion,
    Spectrum,
    Started,
    Updated,
)
from facespace.models.archive import MAX_EXPANDED_BYTES

router = APIRouter(prefix=PREFIX, tags=["models"])

_NOT_FOUND_RESPONSE = describe_admin_problems("unknown_model")
_PNG_RESPONSE = describe_file_response("image/png", headers=("Facespace-Model", "Cache-Control"))
_MODEL_MEDIA_TYPE = "application/octet-stream"
_RETRAIN_BODY = describe_request_body(json=Retraining, required=False)


@router.post("/models/update", responses=describe_admin_problems("cannot_learn", "superseded", "storage_full"))
async def update_model(state: AppState) -> Updated:
    """Update the active model incrementally with the faces that it was not trained on, and activate the result."""
    return await asyncio.wrap_future(state.update_executor.submit(state.gallery.update_model))


@router.post(
    "/models/retrain",
    status_code=202,
    responses=describe_admin_problems(*BODY_CODES, *JOB_SUBMISSION_CODES, "cannot_learn"),
    openapi_extra=_RETRAIN_BODY,
)
async def retrain_model(state: AppState, request: Request) -> Started:
    """Start a job that recomputes the eigenfaces and activates the result."""
    return await run_in_threadpool(state.gallery.retrain_model, await read_json(request, Retraining))


@router.get("/models")
def list_models(state: AppState, query: Annotated[PageQuery, Query()]) -> Page[ModelVersion]:
    """List the model versions, newest first."""
    return state.gallery.list_models(query)


@router.get("/models/{id}", responses=_NOT_FOUND_RESPONSE)
def show_model(state: AppState, id: str) -> ModelVersion:
    return state.gallery.get_model_record(id)


@router.post(
    "/models/{id}/activate",
    responses={202: {"model": Activated, "description": "A job will activate it."}}
    | describe_admin_problems(*JOB_SUBMISSION_CODES, "unknown_model"),
)
def activate_model(state: AppState, id: str, response: Response) -> Activated:
    """Activate a model version. If its matching space differs, it is activated after the gallery is re-encoded."""
    result = state.gallery.activate_model(id)
    response.status_code = 202 if result.job else 200
    return result


@router.delete(
    "/models/{id}", status_code=204, responses=describe_admin_problems(*ERASURE_CODES, "unknown_model", "model_in_use")
)
def delete_model(state: AppState, id: str) -> None:
    """Delete a model version. Coefficients that it produced can no longer be decoded."""
    state.gallery.delete_model(id)


@router.get(
    "/models/{id}/file",
    response_class=Response,
    responses=describe_file_response(_MODEL_MEDIA_TYPE, headers=("Content-Disposition", "Cache-Control"))
    | _NOT_FOUND_RESPONSE,
)
def export_model(state: AppState, id: str) -> Response:
    """Download the model file. A model trained on the gallery can reconstruct its faces, so it is equally sensitive."""
    headers = {"Content-Disposition": f'attachment; filename="{id}.npz"', "Cache-Control": "no-store"}
    return Response(state.gallery.export_model(id), media_type=_MODEL_MEDIA_TYPE, headers=headers)


@router.post(
    "/models",
    status_code=201,
    responses={200: {"model": Chosen, "description": "The model already exists."}}
    | describe_admin_problems(*BODY_CODES, "invalid_model", "overloaded", "storage_full"),
    openapi_extra=describe_request_body(raw=_MODEL_MEDIA_TYPE, form={"file": FILE_SCHEMA}),
)
async def import_model(state: AppState, request: Request, response: Response) -> Chosen:
    """Validate and store a model file, without activating it."""
    with state.admission.reserve_upload_memory() as reserve_bytes, io.BytesIO() as content:
        check_option_names(await receive_file(request, MAX_EXPANDED_BYTES, content, reserve_bytes), ())
        stored = await run_in_threadpool(state.gallery.import_model, [content.getvalue()])
    response.status_code = 201 if stored.is_new else 200
    return stored.result


@router.get(
    "/models/{id}/mean", name="mean_face", response_class=Response, responses=_PNG_RESPONSE | _NOT_FOUND_RESPONSE
)
def get_mean_face(state: AppState, id: str) -> Response:
    """Return the mean of the aligned face crops that the model was trained on."""
    return _build_png_response(id, state.gallery.draw_eigenface(id, None))


@router.get(
    "/models/{id}/eigenfaces/{index}",
    name="eigenface",
    response_class=Response,
    responses=_PNG_RESPONSE | describe_admin_problems("unknown_model", "no_such_eigenface"),
)
def get_eigenface(
    state: AppState, id: str, index: Annotated[int, Path(ge=0, description="0 is the first.")]
) -> Response:
    """Return one eigenface as an image. Zero maps to mid-grey, and the largest magnitude to white or black."""
    return _build_png_response(id, state.gallery.draw_eigenface(id, index))


@router.get("/models/{id}/spectrum", name="spectrum", responses=_NOT_FOUND_RESPONSE)
def get_spectrum(state: AppState, id: str) -> Spectrum:
    """Return the variance of the training crops along each eigenface."""
    return state.gallery.get_spectrum(id)


def _build_png_response(model_id: str, content: bytes) -> Response:
    # These images reveal the faces of a model that was trained on only a few, so they must not be cached.
    return Response(content, media_type="image/png", headers={"Facespace-Model": model_id, "Cache-Control": "no-store"})
