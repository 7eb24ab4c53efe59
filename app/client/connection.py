"""Send HTTP requests to a service with retries, and convert its problem documents to exceptions."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

import httpx
from pydantic import BaseModel, ValidationError

from facespace.app.client.transport import create_transport
from facespace.app.errors import RequestError
from facespace.core.errors import FacespaceError, Option, OptionSpan

DEFAULT_RETRY_TIMEOUT_S = 60.0
_DEFAULT_RETRY_DELAY_S = 1.0  # used when there is no Retry-After header
_NOTIFY_INTERVAL_S = 60.0  # minimum interval between calls to `on_wait`
_REQUEST_TIMEOUT = httpx.Timeout(600, connect=10)  # A model update or an exhaustive search can take minutes.
_NON_RETRYABLE_CODES = ("storage_full", "erasure_pending", "too_many_jobs")
_UNPROCESSED_CODES = ("overloaded", "warming_up")  # errors that the service returns before it processes a request
_UNSENT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)  # raised before a request is sent
_PROXY_STATUSES = (407, 408, 413, 429, 500)  # statuses whose likely cause is a proxy, and not a wrong `url`

type QueryParameters = Mapping[str, Any]


class _Problem(BaseModel):
    """The fields of a problem document. facespace always sets `code` and `detail`, but a gateway may omit any."""

    code: str | int | None = None
    title: str | None = None
    detail: str | None = None
    options: list[OptionSpan] = []


class Connection:
    """A thread-safe connection pool for the service at `url`.

    Request paths are relative to /v1, and query parameters whose value is None are omitted.
    """

    def __init__(
        self,
        url: str,
        key: str | bytes | None,
        retry_timeout_s: float,
        on_wait: Callable[[FacespaceError], None] | None,
        transport: httpx.BaseTransport | None,
    ) -> None:
        self._arguments = (url, key, retry_timeout_s, on_wait, transport)
        self._url = parse_url(url)
        self._retry_timeout_s = retry_timeout_s
        self._on_wait = on_wait
        self._closed = threading.Event()
        self._last_success_time = -math.inf
        self._last_notify_time = -math.inf
        self._http_client = httpx.Client(
            base_url=f"{str(self._url).rstrip('/')}/v1/",
            headers=_build_authorization_header(key.encode() if isinstance(key, str) else key or b""),
            timeout=_REQUEST_TIMEOUT,
            transport=transport or create_transport(self._url),
        )

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Pickle only the constructor's arguments, so that a copy in another process opens its own connections."""
        return type(self), self._arguments

    def close(self) -> None:
        """Close the pool, and interrupt any thread that is waiting to retry."""
        self._closed.set()
        self._http_client.close()

    def send_request(
        self,
        method: str,
        path: str,
        query: QueryParameters | None = None,
        *,
        idempotent: bool = False,
        **request_options: Any,
    ) -> httpx.Response:
        """Send a request, retrying transient errors, and return the successful response or raise `RequestError`.

        Unless `method` is GET or `idempotent` is set, it is retried only if the service cannot have processed it.
        `request_options` are passed to httpx. A streamed `content` must be an iterable that restarts for each attempt.
        """
        idempotent = idempotent or method == "GET"
        parameters = {name: value for name, value in (query or {}).items() if value is not None}
        first_failure_time = math.inf
        while True:
            try:
                response = self._http_client.request(method, path, params=parameters, **request_options)
            except httpx.RequestError as transport_error:
                cause = str(transport_error) or type(transport_error).__name__
                if isinstance(transport_error, httpx.ProxyError):
                    cause = f"the proxy returned {cause}"
                error = RequestError("unreachable", f"no response from {self._url}: {cause}")
                retry_delay_s = _DEFAULT_RETRY_DELAY_S if self._last_success_time > -math.inf else None
                maybe_processed = not isinstance(transport_error, _UNSENT_ERRORS)
            else:
                if response.is_success:
                    self._last_success_time = time.monotonic()
                    return response
                error = _parse_error_response(response)
                is_transient = response.status_code in (429, 502, 503, 504) and error.code not in _NON_RETRYABLE_CODES
                retry_delay_s = _parse_retry_after(response) if is_transient else None
                maybe_processed = is_transient and response.status_code != 429 and error.code not in _UNPROCESSED_CODES
            if maybe_processed and not idempotent:
                raise RequestError(error.code, f"{error}. The change may have been made, so check before you retry")
            now = time.monotonic()
            first_failure_time = min(first_failure_time, now)
            # A success on another thread extends the deadline, because it shows that the service is making progress.
            deadline = max(first_failure_time, self._last_success_time) + self._retry_timeout_s
            if retry_delay_s is None or now + retry_delay_s > deadline or self._closed.is_set():
                raise error
            if self._on_wait and now - self._last_notify_time >= _NOTIFY_INTERVAL_S:
                self._last_notify_time = now
                self._on_wait(error)
            if self._closed.wait(retry_delay_s):
                raise error


def parse_url(text: str) -> httpx.URL:
    """Parse and validate a service URL, whose scheme defaults to http.

    Error messages do not quote `text`, because it may contain a secret.
    """
    try:
        url = httpx.URL(text.strip() if "://" in text else f"http://{text.strip()}")
    except httpx.InvalidURL, UnicodeError:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment or (url.port or 0) >> 16:
        raise FacespaceError(
            t"{Option('url')} must have the form http://HOST:PORT, followed by the service's path prefix, if any"
        )
    if url.userinfo:
        raise FacespaceError(t"{Option('url')} must not contain a user name or password; pass the key separately")
    return url


def parse_response[ResultT: BaseModel](result_type: type[ResultT], response: httpx.Response) -> ResultT:
    """Return the JSON body of `response` as a `result_type`, or raise `RequestError` if it is not one."""
    try:
        return result_type.model_validate_json(response.content)
    except ValidationError as error:
        raise make_unexpected_response_error(response) from error


def make_unexpected_response_error(response: httpx.Response, detail: str | None = None) -> RequestError:
    """Return the error for a `response` that came from a proxy or another server, with that server's `detail`."""
    status = f"{response.status_code} {response.reason_phrase}" + (f": {detail}" if detail else "")
    if response.status_code in _PROXY_STATUSES:
        return RequestError(f"http_{response.status_code}", f"the server or its proxy returned {status}")
    if response.status_code in (502, 503, 504):
        return RequestError("unreachable", f"the service behind the proxy does not respond ({status})")
    redirect = f", redirecting to {response.headers['Location']}" if response.has_redirect_location else ""
    return RequestError(
        "not_facespace", t"the response is not from facespace ({status}{redirect}); check {Option('url')}"
    )


def _build_authorization_header(key: bytes) -> dict[bytes, bytes]:
    key = key.removeprefix("\N{BYTE ORDER MARK}".encode()).strip()
    if any(byte < ord(" ") for byte in key):  # httpx would reject it too, but with an error that quotes the key.
        raise FacespaceError("the key must be one line of UTF-8 text")
    return {b"Authorization": b"Bearer " + key} if key else {}


def _parse_error_response(response: httpx.Response) -> RequestError:
    problem = _Problem()
    if response.headers.get("Content-Type", "").startswith("application/problem+json"):
        with suppress(ValidationError):
            problem = _Problem.model_validate_json(response.content)
    if isinstance(problem.code, str) and problem.code != "not_found" and problem.detail:
        return RequestError(problem.code, problem.detail, problem.options)
    return make_unexpected_response_error(response, problem.detail or problem.title)


def _parse_retry_after(response: httpx.Response) -> float:
    seconds = response.headers.get("Retry-After", "")
    return max(float(seconds), 0.1) if seconds.isdecimal() else _DEFAULT_RETRY_DELAY_S
