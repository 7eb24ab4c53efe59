"""Admission control, which limits the queued work and the memory of in-flight requests."""

import asyncio
import contextvars
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from facespace.app.errors import RequestError
from facespace.app.runtime import cgroups, request_context
from facespace.app.runtime.decode_budget import DecodeBudget
from facespace.app.runtime.engine_job import EngineJob, LongJobSlots
from facespace.app.runtime.shared_memory import SharedMemory
from facespace.app.settings import DEFAULT_UPLOAD_MB, Settings

MAX_BATCHES = 32  # This limits the concurrent batch requests per worker.
_MAX_BATCH_THREADS = 4  # Additional threads would mostly wait for the GIL.
# A quarter of the upload memory is reserved for uploads up to this size, so that large uploads cannot starve them.
_SMALL_UPLOAD_BYTES = 1 << 20
_RESERVATION_TIMEOUT_S = 3
_MAX_REJECTIONS_PER_MS = 4


def make_overloaded_error() -> RequestError:
    return RequestError("overloaded", "the service is overloaded; try again in a second")


class Admission:
    """This worker's engine thread pools and their bounded queue. Use it only from the event loop."""

    def __init__(self, settings: Settings, memory: SharedMemory) -> None:
        self._memory = memory
        self._slot = memory.local_slot
        cores_per_worker = math.ceil(cgroups.count_cores() / len(memory.slots))
        self._max_jobs = cores_per_worker + settings.queue
        self._max_upload_bytes = (settings.upload_memory or 0) << 20 or min(
            DEFAULT_UPLOAD_MB << 20, cgroups.read_memory_limit() / 4
        )
        self.decode_budget = DecodeBudget(memory)
        # The extra slot prevents one slow search from blocking the fast searches queued behind it.
        self._short_slot_count = cores_per_worker + 1
        self._short_slots = asyncio.Semaphore(self._short_slot_count)
        self._long_slots = LongJobSlots(cores_per_worker)
        self._engine_pool = ThreadPoolExecutor(self._short_slot_count, "engine")
        batch_thread_count = min(cgroups.count_cores(), _MAX_BATCH_THREADS)
        self._batch_pool = ThreadPoolExecutor(batch_thread_count, "batch")
        self._batch_slots = LongJobSlots(batch_thread_count)  # There is one per thread, so a batch never waits for one.
        self._rejection_semaphore = asyncio.Semaphore(_MAX_REJECTIONS_PER_MS)
        self._batch_count = 0
        self._batch_semaphore = asyncio.Semaphore(batch_thread_count)

    def close(self) -> None:
        for pool in (self._engine_pool, self._batch_pool):
            pool.shutdown()

    async def admit_request(self) -> None:
        """Raise `overloaded` if the queue is full.

        Rejections are rate-limited, because clients that retry immediately would saturate the event loop. Without the
        rate limit, a load of ten times the queue size reduced throughput by 20% and delayed a probe by 9 s.
        """
        if self._slot.job_count >= self._max_jobs:
            async with self._rejection_semaphore:
                await asyncio.sleep(0.001)
            raise make_overloaded_error()

    async def run_job[T](self, function: Callable[[EngineJob], T], final_stage: str | None = None) -> T:
        """Run `function` once on an engine thread. Raise if the queue is full, or if the client disconnects.

        With `final_stage`, the stage timings are recorded, and the time outside all stages is added under that name.
        """
        await self.admit_request()
        loop = asyncio.get_running_loop()
        holds_short_slot = False

        def demote_job() -> None:
            nonlocal holds_short_slot
            if holds_short_slot:
                holds_short_slot = False
                self._replace_engine_pool()
                self._short_slots.release()

        context = request_context.current.get()
        job = EngineJob(context, self.decode_budget, self._long_slots, lambda: loop.call_soon_threadsafe(demote_job))
        self._slot.job_count += 1
        try:
            holds_short_slot = await self._short_slots.acquire()
            return await _run_in_pool(self._engine_pool, job, function, final_stage)
        finally:
            if holds_short_slot:
                holds_short_slot = False
                self._short_slots.release()
            self._slot.job_count -= 1

    @contextmanager
    def admit_batch(self) -> Iterator[None]:
        """Count a batch request for the duration of the block. Raise `overloaded` at `MAX_BATCHES`."""
        if self._batch_count >= MAX_BATCHES:
            raise make_overloaded_error()
        self._batch_count += 1
        try:
            yield
        finally:
            self._batch_count -= 1

    async def run_batch_job[T](self, function: Callable[[EngineJob], T], final_stage: str) -> T:
        """Run `function` in the batch pool. It is never rejected, and all batches use one queue slot per thread."""
        async with self._batch_semaphore:
            job = EngineJob(request_context.current.get(), self.decode_budget, self._batch_slots, lambda: None)
            self._slot.job_count += 1
            try:
                return await _run_in_pool(self._batch_pool, job, function, final_stage)
            finally:
                self._slot.job_count -= 1

    @contextmanager
    def reserve_upload_memory(self, declared_bytes: int = 0) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves bytes from the upload memory of all workers, and release them on exit.

        A large upload reserves `declared_bytes` immediately, so that excess uploads are rejected before their bodies
        are read. After `_RESERVATION_TIMEOUT_S`, the reservation shrinks to the bytes received, so that slow uploads do
        not occupy memory that they are not using.
        """
        reserved_bytes = 0
        received_bytes = 0

        def set_reservation(byte_count: int) -> None:
            nonlocal reserved_bytes
            self._slot.upload_bytes += byte_count - reserved_bytes
            reserved_bytes = byte_count

        def grow_reservation(byte_count: int) -> None:
            set_reservation(byte_count)
            total_bytes = self._memory.sum_field("upload_bytes")
            # A sole upload is always accepted, because a retry could not succeed either.
            if total_bytes > max(
                byte_count, self._max_upload_bytes * (1 if byte_count <= _SMALL_UPLOAD_BYTES else 0.75)
            ):
                raise make_overloaded_error()

        def reserve_bytes(byte_count: int) -> None:
            nonlocal received_bytes
            received_bytes += byte_count
            if received_bytes > reserved_bytes:
                grow_reservation(received_bytes)

        expiry_timer = None
        try:
            if declared_bytes > _SMALL_UPLOAD_BYTES:
                grow_reservation(declared_bytes)
                expiry_timer = asyncio.get_running_loop().call_later(
                    _RESERVATION_TIMEOUT_S, lambda: set_reservation(received_bytes)
                )
            yield reserve_bytes
        finally:
            if expiry_timer:
                expiry_timer.cancel()
            set_reservation(0)

    def _replace_engine_pool(self) -> None:
        """Leave the current threads to their jobs, after which they exit, and run later jobs on new threads.

        A larger pool would instead keep every thread that a burst of long jobs had started, each with its own heap.
        """
        self._engine_pool.shutdown(wait=False)
        self._engine_pool = ThreadPoolExecutor(self._short_slot_count, "engine")


def _run_in_pool[T](
    pool: ThreadPoolExecutor, job: EngineJob, function: Callable[[EngineJob], T], final_stage: str | None
) -> asyncio.Future[T]:
    return asyncio.wrap_future(pool.submit(contextvars.copy_context().run, job.run, function, final_stage))
