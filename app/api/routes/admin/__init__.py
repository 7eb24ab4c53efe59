"""The admin routes, which require the admin key. A collection's admin key is valid for its gallery and jobs."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Depends, Request

from facespace.app.api.dependencies import ADMIN_KEY, SERVICE_ADMIN_KEY, AppState
from facespace.app.api.error_codes import describe_admin_problems
from facespace.app.api.options import KNOWN_OPTIONS
from facespace.app.api.routes.admin import collections, gallery, groups, jobs, models
from facespace.app.api.routes.admin.urls import UTF_8_URL, describe_gallery_problems


async def _synchronise_workers(request: Request, state: AppState) -> AsyncIterator[None]:
    """Apply other workers' model changes before the route runs, and publish this worker's changes afterwards.

    With `scope="function"`, the changes are published before the response is sent.
    """
    state.model_cache.require_initialised()
    await state.model_sync.sync_models()
    yield
    state.model_sync.publish_change(deleted=request.method == "DELETE")


_COMMON_DEPENDENCIES = (UTF_8_URL, KNOWN_OPTIONS, Depends(_synchronise_workers, scope="function"))

router = APIRouter(responses=describe_admin_problems())
for route_module in (gallery, groups, jobs):
    router.include_router(
        route_module.router, dependencies=[ADMIN_KEY, *_COMMON_DEPENDENCIES], responses=describe_gallery_problems()
    )
for route_module in (models, collections):
    router.include_router(route_module.router, dependencies=[SERVICE_ADMIN_KEY, *_COMMON_DEPENDENCIES])
