"""The factory for the ASGI application."""

from collections.abc import Sequence
from importlib.metadata import version
from multiprocessing.process import BaseProcess

from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from facespace.app.api.access_log import AccessLog
from facespace.app.api.lifespan import run_lifespan
from facespace.app.api.openapi import RESPONSE_HEADERS, declare_request_id_header
from facespace.app.api.problems import handle_exception
from facespace.app.api.routes import admin, images, page, probes, recognition, redaction
from facespace.app.api.state import State
from facespace.core.errors import FacespaceError


def create_app(state: State, compilers: Sequence[BaseProcess] = ()) -> ASGIApp:
    """Build the application for `state`. `compilers` are processes that are populating the kernel cache."""
    # Users enter keys on /docs, so its scripts are served from an installed package instead of a CDN.
    api = FastAPIOffline(
        title="facespace",
        summary="Finds faces at any angle and encodes them as eigenface coefficients.",
        version=version("facespace"),
        lifespan=lambda app: run_lifespan(state, compilers),
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (FacespaceError, RequestValidationError, HTTPException, Exception), handle_exception
        ),
        # Telemetry would record request paths, which contain person names.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    for route_module in (images, redaction, recognition, probes, admin, page):
        api.include_router(route_module.router)
    declare_request_id_header(api)
    # These wrap FastAPI's own middleware, so that 500 responses are also logged and get CORS headers.
    app: ASGIApp = api
    if origins := state.settings.cors_origins:
        app = CORSMiddleware(
            app, origins, ["*"], ["*"], allow_private_network=True, expose_headers=list(RESPONSE_HEADERS)
        )
    if state.settings.root_path:
        app = _add_root_path(state.settings.root_path, app)
    return AccessLog(app, state.memory)


def _add_root_path(prefix: str, app: ASGIApp) -> ASGIApp:
    """Mount `app` at `prefix`. ASGI requires `path` to include the prefix, which a reverse proxy may have stripped."""

    async def call_with_root_path(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["root_path"] = prefix
            if not f"{scope['path']}/".startswith(f"{prefix}/"):
                scope["path"] = prefix + scope["path"]
        await app(scope, receive, send)

    return call_with_root_path
