"""The context of the current request, which is available in every task and thread that works on it."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

# The key in a request's ASGI state of a thread-safe function that returns whether the client has disconnected.
IS_DISCONNECTED_KEY = "is_disconnected"


@dataclass(slots=True)
class RequestContext:
    id: str
    is_disconnected: Callable[[], bool]
    timings: list[Mapping[str, float]] = field(default_factory=list)  # Each item maps stage names to seconds.


current: ContextVar[RequestContext] = ContextVar("request")
