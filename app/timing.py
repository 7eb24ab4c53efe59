"""Per-stage timing of image processing, for `Server-Timing` and the metrics, and checkpoints between stages."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class StageMonitor:
    checkpoint: Callable[[], None]
    durations_s: dict[str, float] = field(default_factory=dict)  # by stage name


current_monitor: ContextVar[StageMonitor | None] = ContextVar("stage_monitor", default=None)


def check_cancelled() -> None:
    """Call the current monitor's checkpoint, which raises if the request is cancelled and may wait for other jobs."""
    if monitor := current_monitor.get():
        monitor.checkpoint()


@contextmanager
def time_stage(name: str) -> Iterator[None]:
    """Call `check_cancelled`, and add the block's duration to stage `name` of the current monitor, if there is one."""
    check_cancelled()
    start_time = time.perf_counter()
    yield
    if monitor := current_monitor.get():
        monitor.durations_s[name] = monitor.durations_s.get(name, 0) + time.perf_counter() - start_time
