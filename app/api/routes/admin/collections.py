"""The routes that create, list and erase collections, and that issue and revoke their keys."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from facespace.app.api.bodies import read_json
from facespace.app.api.dependencies import AppState
from facespace.app.api.error_codes import BODY_CODES, ERASURE_CODES, describe_admin_problems
from facespace.app.api.openapi import describe_headers, describe_request_body
from facespace.app.api.routes.admin.gallery import ModelsPolicy
from facespace.app.api.routes.admin.urls import PREFIX, describe_gallery_problems
from facespace.app.gallery.options import KeyRequest
from facespace.app.gallery.pagination import Page, PageQuery
from facespace.app.gallery.results import Collection, Erased, IssuedKey, StoredKey
from facespace.app.library.collection_id import CollectionId

router = APIRouter(prefix=PREFIX, tags=["collections"])


@router.get("/collections")
def list_collections(state: AppState, query: Annotated[PageQuery, Query()]) -> Page[Collection]:
    """List the collections by id, with their counts."""
    return state.gallery.list_collections(query)


@router.put(
    "/collections/{id}",
    status_code=201,
    responses={200: {"model": Collection, "description": "The collection already exists."}}
    | describe_admin_problems("storage_full"),
)
def create_collection(state: AppState, id: CollectionId, response: Response) -> Collection:
    """Create an empty collection."""
    stored = state.gallery.create_collection(id)
    response.status_code = 201 if stored.is_new else 200
    return stored.result


@router.delete("/collections/{id}", responses=describe_gallery_problems(*ERASURE_CODES, "learnt_by_models"))
def erase_collection(state: AppState, id: CollectionId, models: ModelsPolicy = None) -> Erased:
    """Erase the collection with its faces, people, jobs and keys. `default` is emptied, and still exists."""
    return state.gallery.erase_collection(id, models)


@router.get("/collections/{id}/keys", responses=describe_gallery_problems())
def list_keys(state: AppState, id: CollectionId, query: Annotated[PageQuery, Query()]) -> Page[StoredKey]:
    """List the ids and roles of the collection's keys, oldest first."""
    return state.gallery.list_keys(id, query)


@router.post(
    "/collections/{id}/keys",
    status_code=201,
    responses={201: {"headers": describe_headers("Cache-Control")}}
    | describe_gallery_problems(*BODY_CODES, "storage_full"),
    openapi_extra=describe_request_body(json=KeyRequest, example={"role": "client"}),
)
async def create_key(state: AppState, id: CollectionId, request: Request, response: Response) -> IssuedKey:
    """Generate a key that is valid only for this collection. Only this response contains it."""
    response.headers["Cache-Control"] = "no-store"
    return await run_in_threadpool(state.gallery.create_key, id, await read_json(request, KeyRequest))


@router.delete(
    "/collections/{id}/keys/{key_id}",
    status_code=204,
    responses=describe_gallery_problems("unknown_key", "storage_full"),
)
def revoke_key(state: AppState, id: CollectionId, key_id: str) -> None:
    """Revoke a key, at once on every worker and replica."""
    state.gallery.revoke_key(id, key_id)
