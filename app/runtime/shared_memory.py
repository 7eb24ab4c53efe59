"""Shared memory with one slot of counters per worker process. A worker writes its own slot and reads all slots.

There are no inter-process locks, so a killed worker cannot block the others. The memory is not backed by a disk.
"""

import ctypes
import multiprocessing

BUCKET_BOUNDS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_MAX_SERIES = 1024  # This is more than twice the number of (route, status) combinations.


class Series(ctypes.Structure):
    """A duration histogram with one bucket per upper bound in `BUCKET_BOUNDS_S`, an overflow bucket and a sum."""

    _fields_ = (
        ("name", ctypes.c_char * 112),
        ("bucket_counts", ctypes.c_int64 * (len(BUCKET_BOUNDS_S) + 1)),
        ("sum_s", ctypes.c_double),
    )


class Slot(ctypes.Structure):
    _fields_ = (
        # These fields are reset when the worker exits.
        ("is_serving", ctypes.c_bool),  # The worker has completed warm-up and accepts connections.
        ("connection_count", ctypes.c_int64),
        ("job_count", ctypes.c_int64),
        ("upload_bytes", ctypes.c_int64),
        ("decode_bytes", ctypes.c_int64),
        ("waiting_since", ctypes.c_double),  # The start time of the wait for the decode budget, or 0 if not waiting.
        ("model_id", ctypes.c_char * 64),  # The active model when the worker last published or synchronised.
        # These fields persist across worker restarts.
        ("has_started", ctypes.c_bool),
        ("model_change_count", ctypes.c_int64),
        ("series_count", ctypes.c_int64),
        ("series", Series * _MAX_SERIES),
    )

    def reset(self) -> None:
        """Zero the fields that do not persist across worker restarts."""
        ctypes.memset(ctypes.addressof(self), 0, Slot.has_started.offset)


type Slots = ctypes.Array[Slot]


def allocate_slots(worker_count: int) -> Slots:
    """Allocate `worker_count` slots. They remain shared when passed as an argument to a new process."""
    return multiprocessing.RawArray(Slot, worker_count)


class SharedMemory:
    """The view of `slots` from the worker that owns the slot at `index`."""

    def __init__(self, slots: Slots, index: int = 0) -> None:
        self.slots: list[Slot] = list(slots)
        self.local_slot = self.slots[index]
        self.other_slots = [slot for slot in self.slots if slot is not self.local_slot]

    def sum_field(self, field: str) -> int:
        """Return the sum of the `Slot` field named `field` over all workers."""
        return sum([getattr(slot, field) for slot in self.slots])

    def has_too_many_connections(self) -> bool:
        """Return whether this worker's connection count exceeds the mean by at least 1 and by at least 10%."""
        if not self.other_slots or self.local_slot.connection_count < 2:
            return False
        mean_count = self.sum_field("connection_count") / max(1, self.sum_field("is_serving"))
        return bool(self.local_slot.connection_count >= max(mean_count + 1, 1.1 * mean_count))
