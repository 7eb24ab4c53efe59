"""Request body readers that enforce a maximum size and a minimum transfer rate."""

import io
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import IO, Any, Literal

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool

from facespace.app.api.dependencies import get_app_state
from facespace.app.api.forms import FormReader, build_unique_fields, is_form, make_malformed_form_error
from facespace.app.errors import RequestError, check_option_names, make_too_large_error, make_validation_error
from facespace.app.runtime.engine_job import make_disconnected_error

MAX_TEXT_BYTES = 1 << 16
_MIN_BYTES_PER_S = 4 << 10
_BLOCK_BYTES = 1 << 20
_COMPRESSION_CODING = re.compile(r"gzip|deflate|zstd|\b(br|compress)\b")


def check_content_length(request: Request, max_bytes: int) -> int:
    """Return Content-Length, or 0 for a chunked body. Raise `too_large` if it exceeds `max_bytes`."""
    length = int(request.headers.get("content-length", 0))
    if length > max_bytes:
        raise make_too_large_error("upload", max_bytes)
    return length


async def stream_body(
    request: Request, max_bytes: int, reserve_bytes: Callable[[int], None] | None
) -> AsyncIterator[bytes]:
    """Yield the chunks of the request body, and pass the size of each to `reserve_bytes`.

    Raises `too_large` as soon as Content-Length or the received byte count exceeds `max_bytes`. A token bucket raises
    `upload_stalled` (408) when the upload falls `client_timeout` seconds behind `_MIN_BYTES_PER_S`.
    """
    check_content_length(request, max_bytes)
    if coding := _COMPRESSION_CODING.search(request.headers.get("content-encoding", "").lower()):
        detail = f"the body has Content-Encoding: {coding[0]}, which is not supported; send it uncompressed"
        raise RequestError("unsupported_format", detail)
    received_bytes = 0
    has_more_body = True
    remaining_s = timeout_s = get_app_state(request).settings.client_timeout
    while has_more_body:
        start_time = time.monotonic()
        message = await request.receive()  # `HttpProtocol` delivers a message every second, even if it is empty.
        if message["type"] == "http.disconnect":
            raise make_disconnected_error()
        chunk = message.get("body", b"")
        has_more_body = message.get("more_body", False)
        remaining_s = min(timeout_s, remaining_s - (time.monotonic() - start_time) + len(chunk) / _MIN_BYTES_PER_S)
        if has_more_body and remaining_s < 0:
            detail = f"the upload stalled, or its rate was below {_MIN_BYTES_PER_S >> 10} kB/s; send it again"
            raise RequestError("upload_stalled", detail)
        received_bytes += len(chunk)
        if received_bytes > max_bytes:
            raise make_too_large_error("upload", max_bytes)
        if reserve_bytes:
            reserve_bytes(len(chunk))
        yield chunk


async def read_body(request: Request, max_bytes: int, reserve_bytes: Callable[[int], None] | None = None) -> bytes:
    """Return the complete request body, subject to the limits of `stream_body`."""
    # BytesIO grows in place and returns its buffer without a copy. Joining chunks would double the peak memory.
    body = io.BytesIO()
    async for chunk in stream_body(request, max_bytes, reserve_bytes):
        body.write(chunk)
    return body.getvalue()


def parse_json[Schema: BaseModel](
    schema: type[Schema], body: bytes, extra: Literal["allow", "forbid"] = "forbid"
) -> Schema:
    """Validate the JSON in `body` against `schema`. Validation errors are raised as `FacespaceError`."""
    try:
        return schema.model_validate_json(body, extra=extra)
    except ValidationError as error:
        unknown_names = [str(entry["loc"][0]) for entry in error.errors() if entry["type"] == "extra_forbidden"]
        check_option_names(unknown_names, schema.model_fields)
        raise make_validation_error(error.errors()) from None


async def read_json[Schema: BaseModel](request: Request, schema: type[Schema]) -> Schema:
    """Read the request body and validate it against `schema`. An empty body is equivalent to `{}`."""
    return parse_json(schema, await read_body(request, MAX_TEXT_BYTES) or b"{}")


async def receive_file(
    request: Request, max_bytes: int, output_file: IO[bytes], reserve_bytes: Callable[[int], None] | None = None
) -> dict[str, object]:
    """Stream the raw body, or the single file of a multipart form, to `output_file`.

    Returns the form's text fields by name.
    """
    content_type = request.headers.get("content-type", "")
    form = None
    if is_form(content_type):
        form = FormReader(
            content_type, lambda name, is_file: output_file if is_file or name == "file" else _TextFieldBuffer()
        )
    write_block = form.write if form else output_file.write
    block = bytearray()
    async for chunk in stream_body(request, max_bytes, reserve_bytes):
        block += chunk
        if len(block) >= _BLOCK_BYTES:
            await run_in_threadpool(write_block, bytes(block))
            block.clear()
    await run_in_threadpool(write_block, bytes(block))
    if not form:
        return {}
    if form.incomplete_parts or sum(sink is output_file for _, sink in form.complete_parts) != 1:
        raise make_malformed_form_error("it must contain exactly one complete file; try curl -F file=@NAME")
    return build_unique_fields(
        [(name, sink.getvalue()) for name, sink in form.complete_parts if isinstance(sink, _TextFieldBuffer)]
    )


class _TextFieldBuffer(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > MAX_TEXT_BYTES:
            raise make_malformed_form_error(
                f"a text field is too long (over {MAX_TEXT_BYTES} bytes); send the file as the field `file`"
            )
        return super().write(data)
