"""The scheduling of short and long jobs in a worker that has one core."""

import asyncio
import contextlib
import threading
import time

import pytest
from PIL import Image

from facespace import FacespaceError
from facespace.app.imaging.cost import Workload
from facespace.app.runtime import engine_job, request_context
from facespace.app.runtime.admission import Admission
from facespace.app.runtime.cgroups import count_cores
from facespace.app.runtime.shared_memory import SharedMemory, allocate_slots
from facespace.app.settings import Settings
from facespace.app.timing import check_cancelled
from facespace.core.locate.locator import SearchParameters
from tests.helpers import encode_image

TIME_SLICE_S = 0.002


@pytest.fixture
def memory():
    return SharedMemory(allocate_slots(count_cores()))


@pytest.fixture
def run_scenario(memory, monkeypatch):
    """Return a function that runs the coroutine `scenario(admission, disconnect_event)` as one client."""
    monkeypatch.setattr(engine_job, "TIME_SLICE_S", TIME_SLICE_S)

    async def run_as_client(scenario):
        disconnect_event = threading.Event()
        request_context.current.set(request_context.RequestContext("id", disconnect_event.is_set))
        with contextlib.closing(Admission(Settings(), memory)) as admission:
            try:
                return await asyncio.wait_for(scenario(admission, disconnect_event), 30)
            finally:
                disconnect_event.set()

    return lambda scenario: asyncio.run(run_as_client(scenario))


def use_cpu(duration_s):
    end_s = time.thread_time() + duration_s
    while time.thread_time() < end_s:
        check_cancelled()
    return "finished"


def test_endless_jobs_block_neither_short_nor_long_job_and_stop_on_disconnect(run_scenario, memory):
    async def scenario(admission, disconnect_event):
        endless_jobs = [asyncio.create_task(admission.run_job(lambda job: use_cpu(1e9))) for _ in range(5)]
        await asyncio.sleep(0)
        assert await admission.run_job(lambda job: use_cpu(0)) == "finished"
        assert await admission.run_job(lambda job: use_cpu(5 * TIME_SLICE_S)) == "finished"
        disconnect_event.set()
        return await asyncio.gather(*endless_jobs, return_exceptions=True)

    assert [error.code for error in run_scenario(scenario)] == ["client_gone"] * 5
    assert memory.local_slot.job_count == 0


def test_long_jobs_run_one_at_a_time(run_scenario):
    running_jobs = []

    def count_concurrent_jobs(job):
        use_cpu(2 * TIME_SLICE_S)
        check_cancelled()
        running_jobs.append(job)
        time.sleep(0.02)
        job_count = len(running_jobs)
        running_jobs.remove(job)
        return job_count

    async def scenario(admission, disconnect_event):
        return await asyncio.gather(*(admission.run_job(count_concurrent_jobs) for _ in range(4)))

    assert run_scenario(scenario) == [1] * 4


@pytest.mark.parametrize(
    ("size", "search", "expected_reservation"),
    [
        ((640, 480), SearchParameters(), False),
        ((6000, 6000), SearchParameters(), True),
        ((3000, 3000), SearchParameters(min_face=12), True),
        ((640, 480), SearchParameters(exhaustive=True), True),
    ],
)
def test_costly_image_reserves_memory_before_decoding_and_job_runs_once(
    run_scenario, memory, size, search, expected_reservation
):
    content = encode_image(Image.new("1", size))
    calls = []

    def open_image(job):
        calls.append(job)
        job.open_image(content, search, Workload.LOCATE)
        return memory.local_slot.decode_bytes

    reserved_bytes = run_scenario(lambda admission, disconnect_event: admission.run_job(open_image))
    assert (reserved_bytes >= size[0] * size[1]) == expected_reservation
    assert (len(calls), memory.local_slot.decode_bytes) == (1, 0)


def test_failed_job_releases_its_memory_and_slot(run_scenario, memory):
    content = encode_image(Image.new("1", (6000, 6000)))

    def fail_after_opening(job):
        job.open_image(content, SearchParameters(), Workload.LOCATE)
        raise FacespaceError("expected")

    async def scenario(admission, disconnect_event):
        return await asyncio.gather(*(admission.run_job(fail_after_opening) for _ in range(4)), return_exceptions=True)

    assert [str(error) for error in run_scenario(scenario)] == ["expected"] * 4
    assert memory.local_slot.decode_bytes == 0
