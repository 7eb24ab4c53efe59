"""ASGI middleware that assigns request ids, writes the access log and records request metrics."""

import asyncio
import logging
import random
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from facespace.app.api.metrics import Histograms
from facespace.app.runtime import request_context
from facespace.app.runtime.shared_memory import SharedMemory

_CLIENT_CLOSED_STATUS = 499  # This is nginx's status for a client that disconnected before the response.
_VALID_REQUEST_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_logger = logging.getLogger("facespace")


class AccessLog:
    """Logs route templates instead of paths and query strings, which may contain person names."""

    def __init__(self, app: ASGIApp, memory: SharedMemory) -> None:
        self._app = app
        self._histograms = Histograms(memory.local_slot)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = 0
        supplied_id = dict(scope["headers"]).get(b"x-request-id")
        if supplied_id and _VALID_REQUEST_ID.fullmatch(supplied_id):
            request_id = supplied_id
        else:
            request_id = b"%016x" % random.getrandbits(64)
        is_disconnected = scope["state"].get(request_context.IS_DISCONNECTED_KEY, bool)
        context = request_context.RequestContext(request_id.decode(), is_disconnected)
        # The variable is never reset, because the server logs unhandled exceptions later in the same task.
        request_context.current.set(context)

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = _CLIENT_CLOSED_STATUS if context.is_disconnected() else message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_request_id)
            # Yield to the event loop, so that it writes the response before the log line and the metrics are recorded.
            await asyncio.sleep(0)
        finally:
            self._record_request(scope, context, status or 500, time.perf_counter() - start_time)

    def _record_request(
        self, scope: Scope, context: request_context.RequestContext, status: int, duration_s: float
    ) -> None:
        for timings in context.timings:
            for stage, stage_duration_s in timings.items():
                self._histograms.observe_duration(("stage", stage), stage_duration_s)
        method = scope["method"]
        route = getattr(scope.get("route"), "path_format", "-")
        # Unsupported methods share one label, so that a client cannot increase the metric's cardinality.
        method_label = method if route != "-" and status != 405 else "-"
        self._histograms.observe_duration(("request", method_label, route, status), duration_s)
        fields = {"method": method, "route": route, "status": status, "duration_ms": round(1000 * duration_s, 3)}
        _logger.info("%s %s %d %.1f ms", method, route, status, 1000 * duration_s, extra={"fields": fields})
