"""A memory budget for decoded images, shared by all workers."""

import ctypes
import platform
import threading
import time
from collections.abc import Callable

from facespace.app.limits import MAX_DECODE_BYTES
from facespace.app.runtime import cgroups
from facespace.app.runtime.shared_memory import SharedMemory

MAX_UNTRACKED_BYTES = 96 << 20  # Images that need no more than this may bypass the budget.
_BYTES_PER_WORKER = 200 << 20
_MEMORY_LIMIT_FRACTION = 0.6
_POLL_INTERVAL_S = 0.01
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class DecodeBudget:
    """One worker's thread-safe view of the budget. Waiters are served in FIFO order.

    A caller must acquire its peak memory at once: two callers that wait while they hold memory could deadlock.
    """

    def __init__(self, memory: SharedMemory) -> None:
        self._memory = memory
        self._slot = memory.local_slot
        self._lock = threading.Lock()
        self._waiter_lock = threading.Lock()
        default_capacity = max(MAX_DECODE_BYTES, _BYTES_PER_WORKER * len(memory.slots))
        self.capacity_bytes = int(min(default_capacity, _MEMORY_LIMIT_FRACTION * cgroups.read_memory_limit()))

    def acquire(self, byte_count: int, check_cancelled: Callable[[], None] | None = None) -> None:
        """Block until `byte_count` bytes, at most `capacity_bytes`, are reserved.

        `check_cancelled` is called between attempts, and raises an exception to stop waiting.
        """
        with self._waiter_lock:
            self._slot.waiting_since = time.monotonic()
            try:
                while not self._try_acquire(byte_count):
                    if check_cancelled:
                        check_cancelled()
                    time.sleep(_POLL_INTERVAL_S)
            finally:
                self._slot.waiting_since = 0

    def release(self, byte_count: int) -> None:
        with self._lock:
            self._slot.decode_bytes -= byte_count

    def _try_acquire(self, byte_count: int) -> bool:
        """Reserve `byte_count` bytes if they fit and no other worker has waited longer than this one.

        The bytes are added before the total is read, so two workers cannot both acquire the remaining capacity.
        """
        with self._lock:
            self._slot.decode_bytes += byte_count
            is_next = not any(0 < slot.waiting_since < self._slot.waiting_since for slot in self._memory.other_slots)
            if is_next and self._memory.sum_field("decode_bytes") <= self.capacity_bytes:
                return True
            self._slot.decode_bytes -= byte_count
            return False


def trim_heap() -> None:
    """Return freed memory to the OS. glibc would retain it in a per-thread arena, outside the budget."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
