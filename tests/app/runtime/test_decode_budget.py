"""The decode memory budget, shared by several workers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from facespace.app.runtime.decode_budget import DecodeBudget
from facespace.app.runtime.shared_memory import SharedMemory, allocate_slots
from testbed.server import wait_until

MB = 1 << 20


def raise_timeout():
    raise TimeoutError


def test_budget_is_acquired_in_fifo_order_across_workers():
    slots = allocate_slots(2)
    first_budget = DecodeBudget(SharedMemory(slots, 0))
    second_budget = DecodeBudget(SharedMemory(slots, 1))
    first_budget.acquire(300 * MB)
    with ThreadPoolExecutor(1) as executor:
        waiter = executor.submit(second_budget.acquire, 700 * MB)
        wait_until(lambda: slots[1].waiting_since)
        try:
            with pytest.raises(TimeoutError):  # The bytes would fit, but the waiter has priority.
                first_budget.acquire(100 * MB, raise_timeout)
        finally:
            first_budget.release(300 * MB)
        waiter.result()
    with pytest.raises(TimeoutError):
        first_budget.acquire(101 * MB, raise_timeout)
    first_budget.acquire(100 * MB, raise_timeout)
    assert [slot.decode_bytes for slot in slots] == [100 * MB, 700 * MB]
