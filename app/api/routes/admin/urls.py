"""The prefix of the admin routes, and a check that a person name in a URL is not altered by decoding."""

from urllib.parse import unquote_to_bytes

from fastapi import Depends, Request

from facespace.app.api.error_codes import describe_admin_problems
from facespace.app.api.openapi import Responses
from facespace.app.errors import RequestError

# Each router sets this prefix itself, because the access log sees only the path that a route was declared with.
PREFIX = "/v1/admin"


def describe_gallery_problems(*codes: str) -> Responses:
    """Return the error responses of an admin route that accepts a collection and can also return `codes`."""
    return describe_admin_problems("unknown_collection", *codes)


async def _require_utf_8(request: Request) -> None:
    """Reject URLs that are not UTF-8. Starlette decodes invalid bytes as U+FFFD, so Jos%E9 would equal Jos%E8."""
    try:
        for scope_key in ("raw_path", "query_string"):
            unquote_to_bytes(request.scope[scope_key].decode("ascii")).decode()
    except UnicodeDecodeError:
        raise RequestError("invalid_request", "percent-encode the URL's text as UTF-8, such as Jos%C3%A9") from None


UTF_8_URL = Depends(_require_utf_8)
