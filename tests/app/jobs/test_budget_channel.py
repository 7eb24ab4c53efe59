"""Tests that job subprocesses decode within their worker's memory budget."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from facespace.app.jobs.budget_channel import serve_budget
from facespace.app.runtime.decode_budget import DecodeBudget
from facespace.app.runtime.shared_memory import SharedMemory, allocate_slots
from testbed.server import wait_until
from tests.helpers import encode_image
from tests.support.admin_client import build_zip

pytestmark = pytest.mark.slow


def test_import_of_large_image_waits_for_decode_budget(admin):
    state = admin.client.app_state["service"]
    budget = state.admission.decode_budget
    slot = state.memory.local_slot
    budget.acquire(budget.capacity_bytes)
    job_id = admin.start_import(build_zip({"Ann/1.png": encode_image(Image.new("L", (7000, 7000)))}))
    wait_until(lambda: slot.waiting_since)
    assert admin.request_json("GET", f"jobs/{job_id}")["outcomes"] == {}
    budget.release(budget.capacity_bytes)
    assert admin.wait_for_success(job_id)["outcomes"] == {"refused": 1}
    wait_until(lambda: slot.decode_bytes == 0)


def test_killed_process_releases_granted_and_pending_reservations():
    memory = SharedMemory(allocate_slots(1))
    slot = memory.local_slot
    budget = DecodeBudget(memory)
    script = f"print(1000); input(); print({budget.capacity_bytes}); input()"
    process = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(serve_budget, process, budget)
        try:
            wait_until(lambda: slot.decode_bytes == 1000 and slot.waiting_since)
        finally:
            process.kill()
        future.result()
    assert (slot.decode_bytes, slot.waiting_since) == (0, 0)
