"""Look-up, authorisation and pinning of the model that a request names, and of the gallery search that uses it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi.requests import HTTPConnection
from starlette.concurrency import run_in_threadpool

from facespace.app.api.auth import get_collection_key
from facespace.app.api.dependencies import get_app_state, get_gallery
from facespace.app.api.state import State
from facespace.app.gallery.identification import GallerySearch
from facespace.app.storage.database import StorageError
from facespace.models.model import Model
from facespace.models.version import Version

_PIN_TIMEOUT_S = 0.25


async def get_version(state: State, model_id: str | None) -> Version:
    """Return the version `model_id`, or the active one for None. Only a cache miss queries the database."""
    await state.model_sync.sync_models()
    cache = state.model_cache
    if model_id is None:
        return cache.get_serving_version()
    return cache.get_serving_version(
        cache.get_cached_version(model_id) or await run_in_threadpool(cache.load_version, model_id)
    )


async def get_model(state: State, request: HTTPConnection, model_id: str | None) -> Model:
    """Return the model `model_id`, or the active one for None, if `request` is authorised to use it.

    A collection's key gets the base of a model that was trained on a gallery.
    """
    version = await get_version(state, model_id)
    if get_collection_key(request) and version.model.is_private:
        version = await run_in_threadpool(state.model_cache.load_public_version, version)
    state.keys.authorise_model(request, version.model)
    return version.model


async def open_search(
    request: HTTPConnection, collection: str | None, model_id: str | None = None, false_match_rate: float = 0
) -> GallerySearch:
    """Return a search of `collection` with the model `model_id`, if `request` may search it at `false_match_rate`."""
    state = get_app_state(request)
    state.keys.require_key(request)
    state.keys.authorise_false_match_rate(request, false_match_rate)
    await state.model_sync.sync_models()
    return await run_in_threadpool(get_gallery(request, collection).open_search, model_id)


async def iter_models_by_prefix(state: State, request: HTTPConnection, prefix: str) -> AsyncIterator[Model]:
    """Yield the models whose ids start with `prefix`, cached models first."""
    await state.model_sync.sync_models()
    cached_ids = state.model_cache.find_cached_ids(prefix)
    for model_id in cached_ids:
        yield await get_model(state, request, model_id)
    for model_id in await run_in_threadpool(state.model_cache.find_stored_ids, prefix):
        if model_id not in cached_ids:
            yield await get_model(state, request, model_id)


async def pin_model(state: State, model: Model) -> None:
    """Pin `model` against eviction before its first coefficients are returned to a client.

    If the database write fails or times out, a periodic task retries it.
    """
    if state.model_cache.mark_pinned(model.id):
        with suppress(TimeoutError, StorageError):
            await asyncio.wait_for(asyncio.to_thread(state.model_cache.flush_pins), _PIN_TIMEOUT_S)
