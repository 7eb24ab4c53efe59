"""Access to a worker's decode budget from its job subprocess, over the subprocess's standard streams.

The subprocess writes one byte count per line: positive to reserve, negative to release. The worker writes one byte for
each reservation that it grants. It holds the reservations itself, so it can release those of a killed subprocess.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from subprocess import Popen

from facespace.app.runtime.decode_budget import MAX_UNTRACKED_BYTES, DecodeBudget, trim_heap

_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1


class BudgetClient:
    """The subprocess's end of the channel. It is thread-safe."""

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self._request_lock = threading.Lock()  # One request is pending at a time, so a grant needs no identifier.
        self._grants = threading.Semaphore(0)

    def receive_grants(self) -> None:
        """Pass grants to the waiting threads. Return when stdin reaches EOF, which means that the worker has exited."""
        while os.read(_STDIN_DESCRIPTOR, 1):
            self._grants.release()

    @contextmanager
    def reserve_memory(self, byte_count: int) -> Iterator[None]:
        """Wait until `byte_count` bytes, at most `capacity_bytes`, are reserved, and release them on exit."""
        if byte_count <= MAX_UNTRACKED_BYTES:
            yield
            return
        with self._request_lock:
            os.write(_STDOUT_DESCRIPTOR, b"%d\n" % byte_count)
            self._grants.acquire()
        try:
            yield
        finally:
            trim_heap()
            os.write(_STDOUT_DESCRIPTOR, b"%d\n" % -byte_count)


def serve_budget(process: Popen[bytes], budget: DecodeBudget) -> None:
    """Serve the requests of `process` from `budget` until it exits, and then close its unbuffered pipes."""
    reserved_counts: list[int] = []
    has_exited = threading.Event()

    def check_running() -> None:
        if has_exited.is_set():
            raise CancelledError

    def grant_reservation(byte_count: int) -> None:
        budget.acquire(byte_count, check_running)
        reserved_counts.append(byte_count)
        assert process.stdin
        process.stdin.write(b"\n")

    def release_all() -> None:
        while reserved_counts:
            budget.release(reserved_counts.pop())

    # Grants wait in another thread, because they may need the memory that a later line releases.
    with process, ThreadPoolExecutor(1, "job-budget") as executor:
        assert process.stdout
        for byte_count in map(int, process.stdout):
            if byte_count > 0:
                executor.submit(grant_reservation, byte_count)
            else:
                reserved_counts.remove(-byte_count)
                budget.release(-byte_count)
        has_exited.set()
        release_all()  # A pending grant may be queued behind a request that needs this memory.
        executor.shutdown()
        release_all()
