"""The routes that serve the web page and its static files."""

import json
import mimetypes
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

from facespace.app.library.options import SearchOptions
from facespace.app.limits import DEFAULT_REDACT_CONFIDENCE, MAX_IMAGE_BYTES, MAX_PAGE_ITEMS
from facespace.core.limits import MAX_COMPONENTS

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    *(f"{resource_type}-src 'self'" for resource_type in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # Trusted Types prevent text, such as a person's name, from being parsed as HTML.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # Without revalidation, browsers would mix old and new modules after an upgrade.
}
_STATIC_FILES = StaticFiles(directory=Path(__file__).parents[1] / "page")
# The Windows registry may map .js to text/plain, which browsers do not execute.
mimetypes.add_type("text/javascript", ".js")

router = APIRouter()


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def get_index_page(request: Request) -> Response:
    return await get_page_file(request, "index.html")


@router.get("/page/limits.js", include_in_schema=False)
async def get_limits_module() -> Response:
    """Return the service's limits and defaults as a JavaScript module, so that the page does not duplicate them."""
    options = SearchOptions.model_json_schema()["properties"]
    constants = {
        "MAX_COMPONENTS": MAX_COMPONENTS,
        "MAX_PAGE_ITEMS": MAX_PAGE_ITEMS,
        "MAX_PHOTO_MB": MAX_IMAGE_BYTES >> 20,
        "REDACT_CONFIDENCE": DEFAULT_REDACT_CONFIDENCE,
        "SEARCH": {name: schema | schema.get("anyOf", [{}])[0] for name, schema in options.items()},
    }
    module_source = "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in constants.items())
    return Response(module_source, headers=_HEADERS, media_type="text/javascript")


@router.get("/page/{name}", include_in_schema=False)
async def get_page_file(request: Request, name: str) -> Response:
    response = await _STATIC_FILES.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response
