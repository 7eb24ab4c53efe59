"""Uvicorn's HTTP protocol, extended with per-client resource limits and a lingering close. Upgrades are ignored."""

import asyncio
import math
import sys
import time
from types import SimpleNamespace
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from facespace.app.runtime.request_context import IS_DISCONNECTED_KEY
from facespace.app.runtime.shared_memory import SharedMemory

_MAX_CONNECTIONS = 8192  # This limit is per worker.
# These are for the database, and for excess connections that are accepted and then closed.
_RESERVED_FILE_DESCRIPTORS = 512
_MAX_HEADER_BYTES = 64 << 10
_MAX_PIPELINED_REQUESTS = 64
_IDLE_CHECK_INTERVAL_S = 1


def raise_open_file_limit() -> int:
    """Raise the soft limit on open files if necessary, and return the maximum number of connections that it allows."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    soft_limit, hard_limit = (
        math.inf if limit == resource.RLIM_INFINITY else limit for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    file_limit = int(min(_MAX_CONNECTIONS + _RESERVED_FILE_DESCRIPTORS, hard_limit))
    if soft_limit < file_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (file_limit, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    return max(file_limit - _RESERVED_FILE_DESCRIPTORS, file_limit // 2)


class _HeadersTooLargeError(Exception):
    """Stops the parser before the request starts."""


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, memory: SharedMemory, timeout_s: float, max_connections: int, **uvicorn_kwargs: Any) -> None:
        super().__init__(**uvicorn_kwargs)
        self._memory = memory
        self._timeout_s = timeout_s
        self._max_connections = max_connections
        # The time at which the server began to wait for the client to send complete headers or to read the response.
        self._waiting_since = time.monotonic()
        self._header_bytes = 0
        self._unsent_bytes = 0
        self._is_counted = True
        self._is_lingering = False
        self._active_cycle: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = self.app_state | {IS_DISCONNECTED_KEY: transport.is_closing}
        self._response_transport = SimpleNamespace(
            write=transport.write, is_closing=transport.is_closing, close=self._close_connection
        )
        self._memory.local_slot.connection_count += 1
        self._idle_timer = self.loop.call_later(_IDLE_CHECK_INTERVAL_S, self._check_idle_timeout)
        if len(self.connections) > self._max_connections:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._active_cycle:  # Uvicorn notifies only the last of several pipelined requests.
            self._active_cycle.disconnected = True
        self._idle_timer.cancel()
        self._decrement_connection_count()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self._is_lingering:
            return
        # The parser has no header size limit. Count `data` as header bytes until a parser callback resets the count.
        self._header_bytes += len(data)
        try:
            while data:
                data = self._feed_parser(data)
        except httptools.HttpParserError as error:
            if not isinstance(error.__context__, _HeadersTooLargeError):
                self.send_400_response("Invalid HTTP request received.")
        if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {_MAX_HEADER_BYTES >> 10} kB.")
        elif len(self.pipeline) > _MAX_PIPELINED_REQUESTS:
            self.transport.abort()

    def _feed_parser(self, data: bytes) -> bytes:
        """Feed `data` to the parser, and return any bytes that must be parsed again.

        Java and `curl --http2` send `Upgrade: h2c`, which a server may ignore (RFC 9110, 7.8). The parser stops before
        the body of such a request, so the request is passed to a new parser without its Upgrade header.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            method = self.parser.get_method()
            if method == b"CONNECT":
                raise httptools.HttpParserError from None
            request_line = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
            header_lines = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # Uvicorn uses the same setting.
            return b"\r\n".join([request_line, *header_lines, b"", data[upgrade.args[0] :]])
        return b""

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        # Count again, because the block that completes the headers may also contain the body or other requests.
        self._header_bytes = len(self.url) + sum([len(name) + len(value) for name, value in self.headers])
        if self._header_bytes > _MAX_HEADER_BYTES:
            raise _HeadersTooLargeError
        super().on_headers_complete()
        self._header_bytes = 0

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if self.cycle is self._active_cycle and len(self.cycle.body) + len(body) <= HIGH_WATER_LIMIT:
            self.cycle.body += body  # Buffer small packets without waking the request's task.
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        if not self.pipeline:
            # A large body pauses reading, and a paused transport does not detect a disconnect.
            self.flow.resume_reading()
        # One worker may accept an entire burst of connections, which then share its two engine threads regardless of
        # the core count. Disabling keep-alive makes those clients reconnect, possibly to another worker.
        if not self.cycle.response_started and self._memory.has_too_many_connections():
            self.cycle.keep_alive = False
            # Decrement now, or every other connection of the same burst would also be closed.
            self._decrement_connection_count()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        super()._start_asgi_task(cycle, app)
        self._active_cycle = cycle
        cycle.transport = self._response_transport  # type: ignore[assignment]

    def on_response_complete(self) -> None:
        self._active_cycle = None
        self._waiting_since = time.monotonic()
        super().on_response_complete()

    def _close_connection(self) -> None:
        """Close the connection, with a lingering close (RFC 9112, 9.6) if the client is still sending.

        An immediate close would give that client a TCP reset instead of the response. Incoming data is discarded until
        the client closes the connection or times out.
        """
        if self._active_cycle and self._active_cycle.more_body and not self.transport.is_closing():
            self._is_lingering = True
            self.transport.write_eof()
        else:
            self.transport.close()

    def _decrement_connection_count(self) -> None:
        self._memory.local_slot.connection_count -= self._is_counted
        self._is_counted = False

    def _check_idle_timeout(self) -> None:
        if self._active_cycle and self._active_cycle.more_body:
            # Wake `stream_body` in api/bodies.py, which reads any buffered data and checks the transfer rate.
            self._active_cycle.message_event.set()
        now = time.monotonic()
        unsent_bytes = self.transport.get_write_buffer_size()
        if unsent_bytes != self._unsent_bytes or (self._active_cycle and not unsent_bytes):
            self._waiting_since = now
            self._unsent_bytes = unsent_bytes
        if now - self._waiting_since > self._timeout_s:
            self.transport.abort()
        else:
            self._idle_timer = self.loop.call_later(_IDLE_CHECK_INTERVAL_S, self._check_idle_timeout)
