"""The scheduling of one job on its engine thread, so that long jobs do not delay short ones.

A job starts in one of the worker's short slots. It becomes a long job if its image's header predicts a high cost, or
once it has used `TIME_SLICE_S` of CPU time, since no header reveals the number of faces. It then releases its short
slot and continues on the same thread, sharing the long slots round-robin with the other long jobs.
"""

import queue
import threading
import time
import traceback
from collections.abc import Callable

from facespace.app import timing
from facespace.app.errors import RequestError
from facespace.app.imaging.cost import Workload, estimate_cost
from facespace.app.imaging.decode import SourceImage
from facespace.app.runtime.decode_budget import MAX_UNTRACKED_BYTES, DecodeBudget, trim_heap
from facespace.app.runtime.request_context import RequestContext
from facespace.core.locate.locator import SearchParameters

TIME_SLICE_S = 0.1  # of CPU time
_MAX_SHORT_SEARCH_COST = 20_000  # The filter bank's scan, which has no checkpoint, then takes about one time slice.
# Per worker: the total memory of the jobs that became long after decoding, and so are not in the decode budget.
_MAX_DEMOTED_BYTES = 200 << 20


def make_disconnected_error() -> RequestError:
    """Return the error for a disconnected client. It appears only in the log and the metrics."""
    return RequestError("client_gone", "the connection closed before the response was ready")


class LongJobSlots:
    """A fair semaphore for the long jobs of one worker, and the memory that they hold outside the decode budget."""

    def __init__(self, slot_count: int) -> None:
        # `SimpleQueue` hands an item to its oldest waiter. With a `Semaphore`, the releasing thread would reacquire it.
        self._free_slots = queue.SimpleQueue[None]()
        for _ in range(slot_count):
            self.release()
        self._lock = threading.Lock()
        self._demoted_bytes = 0

    def acquire(self) -> None:
        self._free_slots.get()

    def release(self) -> None:
        self._free_slots.put(None)

    def try_add_demoted_bytes(self, byte_count: int) -> bool:
        """Add `byte_count`, which is negative for a release, unless the total would exceed `_MAX_DEMOTED_BYTES`."""
        with self._lock:
            if self._demoted_bytes + byte_count > _MAX_DEMOTED_BYTES:
                return False
            self._demoted_bytes += byte_count
            return True


class EngineJob:
    """The resources and timings of one job. Construct it when the job is queued, and use it on its engine thread.

    `release_short_slot` must be thread-safe and idempotent.
    """

    def __init__(
        self,
        context: RequestContext,
        budget: DecodeBudget,
        long_slots: LongJobSlots,
        release_short_slot: Callable[[], object],
    ) -> None:
        self._context = context
        self._budget = budget
        self._long_slots = long_slots
        self._release_short_slot = release_short_slot
        self._enqueue_time = time.perf_counter()
        self._queue_timing = {"queue": 0.0}
        self._slice_end_s = 0.0  # in this thread's CPU time
        self._is_long = False
        self._image_bytes = 0
        self._reserved_bytes = 0
        self._demoted_bytes = 0
        context.timings.append(self._queue_timing)

    def run[T](self, function: Callable[[EngineJob], T], final_stage: str | None) -> T:
        """Return `function(self)`, and record its stage timings. Time outside all stages counts as `final_stage`."""
        self._queue_timing["queue"] = time.perf_counter() - self._enqueue_time
        self._slice_end_s = time.thread_time() + TIME_SLICE_S
        monitor = timing.StageMonitor(self._run_checkpoint)
        timing.current_monitor.set(monitor)
        try:
            self._check_client_connected()
            result = function(self)
        except Exception as error:
            _clear_traceback_frames(error)
            raise
        finally:
            self._release_resources()
        if final_stage:
            durations_s = monitor.durations_s
            run_time_s = time.perf_counter() - self._enqueue_time - self._queue_timing["queue"]
            durations_s[final_stage] = durations_s.get(final_stage, 0) + run_time_s - sum(durations_s.values())
            self._context.timings.append(durations_s)
        return result

    def open_image(self, content: bytes, search: SearchParameters, workload: Workload) -> SourceImage:
        """Read the header of the image file in `content`, and wait for the resources that its cost requires.

        They replace the resources of the job's previous image, which must no longer be referenced.
        """
        with timing.time_stage("decode"):
            image = SourceImage(content, max_bytes=self._budget.capacity_bytes)
            cost = estimate_cost(image, search, workload)
        self._image_bytes = cost.memory_bytes
        is_costly = cost.is_slow_to_decode or cost.search_cost > _MAX_SHORT_SEARCH_COST
        if self._is_long or is_costly or cost.memory_bytes > MAX_UNTRACKED_BYTES:
            start_time = time.perf_counter()
            self._release_resources()
            self._release_short_slot()
            self._budget.acquire(cost.memory_bytes, self._check_client_connected)
            self._reserved_bytes = cost.memory_bytes
            self._acquire_long_slot()
            self._queue_timing["queue"] += time.perf_counter() - start_time
        return image

    def _run_checkpoint(self) -> None:
        self._check_client_connected()
        if time.thread_time() < self._slice_end_s:
            return
        if self._is_long:
            self._long_slots.release()
            self._acquire_long_slot()
        elif self._long_slots.try_add_demoted_bytes(self._image_bytes):
            self._demoted_bytes = self._image_bytes
            self._release_short_slot()
            self._acquire_long_slot()

    def _acquire_long_slot(self) -> None:
        self._long_slots.acquire()
        self._is_long = True
        self._slice_end_s = time.thread_time() + TIME_SLICE_S
        self._check_client_connected()

    def _release_resources(self) -> None:
        if self._is_long:
            trim_heap()
            self._budget.release(self._reserved_bytes)
            self._long_slots.try_add_demoted_bytes(-self._demoted_bytes)
            self._long_slots.release()
            self._is_long = False
            self._reserved_bytes = 0
            self._demoted_bytes = 0

    def _check_client_connected(self) -> None:
        if self._context.is_disconnected():
            raise make_disconnected_error()


def _clear_traceback_frames(error: BaseException | None) -> None:
    """Clear the locals in the tracebacks of `error`, which would retain pixels after their reservation is released."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
