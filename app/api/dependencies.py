"""FastAPI dependencies for authorisation and for access to the worker's state."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Query
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool

from facespace.app.api.auth import COLLECTION_KEY_ENTRY, Keys, get_collection_key
from facespace.app.api.state import State
from facespace.app.gallery.service import GalleryService
from facespace.app.library.collection_id import COLLECTION_DESCRIPTION, CollectionId
from facespace.app.storage.scope import Access


def get_app_state(request: HTTPConnection) -> State:
    state: State = request.scope["state"]["service"]
    return state


async def _inject_app_state(request: HTTPConnection) -> State:
    """Return the worker's state. This is a coroutine because FastAPI runs synchronous dependencies in a thread."""
    return get_app_state(request)


def get_gallery(request: HTTPConnection, collection: str | None) -> GalleryService:
    """Return the gallery, restricted to `collection` or to the collection of the key of `request`."""
    return get_app_state(request).gallery.with_access(Access(collection, get_collection_key(request)))


async def _inject_gallery(
    request: HTTPConnection,
    collection: Annotated[CollectionId | None, Query(description=COLLECTION_DESCRIPTION)] = None,
) -> GalleryService:
    return get_gallery(request, collection)


class _BearerKeyCheck(HTTPBearer):
    """Authorises a request. It subclasses `HTTPBearer` so that the OpenAPI document declares the security scheme."""

    def __init__(self, authorise: Callable[[Keys, HTTPConnection], None], name: str, description: str) -> None:
        super().__init__(scheme_name=name, description=description)
        self._authorise = authorise

    async def __call__(self, request: HTTPConnection) -> None:
        state = get_app_state(request)
        if token := state.keys.find_collection_token(request):
            # The key is read for every request, so that a revocation applies at once on all workers and replicas.
            state.model_cache.require_initialised()
            key = await run_in_threadpool(state.gallery.authenticate_key, token)
            # `Access` rejects another collection, here before the body is read.
            request.scope[COLLECTION_KEY_ENTRY] = Access(request.query_params.get("collection"), key).key
        self._authorise(state.keys, request)


_ANY_KEY_DESCRIPTION = "A client key or an admin key. Local callers may omit it on most routes."
_ADMIN_KEY_DESCRIPTION = "The admin key. The gallery and job routes also accept a collection's admin key."

AppState = Annotated[State, Depends(_inject_app_state)]
Gallery = Annotated[GalleryService, Depends(_inject_gallery)]  # This declares the query option `collection`.
CLIENT_KEY = Depends(_BearerKeyCheck(Keys.authorise_client, "key", _ANY_KEY_DESCRIPTION))
ANY_KEY = Depends(_BearerKeyCheck(Keys.require_key, "key", _ANY_KEY_DESCRIPTION))
ADMIN_KEY = Depends(_BearerKeyCheck(Keys.authorise_admin, "admin", _ADMIN_KEY_DESCRIPTION))
SERVICE_ADMIN_KEY = Depends(_BearerKeyCheck(Keys.authorise_service_admin, "admin", _ADMIN_KEY_DESCRIPTION))
METRICS_KEY = Depends(_BearerKeyCheck(Keys.authorise_metrics, "admin", _ADMIN_KEY_DESCRIPTION))
