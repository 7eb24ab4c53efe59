"""A worker with a full queue. Its jobs stay queued while a simulated second worker holds the decode budget."""

import contextlib
import json
import select
import socket
import threading
from types import SimpleNamespace

import httpx2
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from facespace.app.api.state import State
from facespace.app.gallery.template_cache import TemplateCache
from facespace.app.runtime.cgroups import count_cores
from facespace.app.runtime.shared_memory import SharedMemory, allocate_slots
from facespace.app.server.processes import create_server
from facespace.app.settings import Settings
from facespace.app.storage import gallery
from testbed.server import ADMIN_HEADERS, ADMIN_KEY, read_metric, wait_until
from tests.helpers import encode_image
from tests.support.raw_http import LINUX_ONLY, MB, build_request_head, read_response, start_upload

pytestmark = LINUX_ONLY
QUEUE_CAPACITY = 5  # With one worker per core, the capacity is one running job plus the `queue` setting.
LARGE_PNG = encode_image(Image.new("1", (6000, 6000)), compress_level=6)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    slots = allocate_slots(max(count_cores(), 2))
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), queue=QUEUE_CAPACITY - 1, admin_key=ADMIN_KEY)
    worker = create_server(State(settings, memory=SharedMemory(slots)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=worker.run, args=([listener],))
        thread.start()
        with httpx2.Client(base_url=url, headers=ADMIN_HEADERS, timeout=120, trust_env=False) as client:
            wait_until(lambda: slots[0].has_started, 600)  # The worker may have to compile the kernels.
            yield SimpleNamespace(client=client, worker_slot=slots[0], other_slot=slots[1])
        worker.should_exit = True
        thread.join()


@contextlib.contextmanager
def fill_queue(server, image=LARGE_PNG):
    with enqueue_blocked_uploads(server, [image] * QUEUE_CAPACITY) as connections:
        yield connections


@contextlib.contextmanager
def enqueue_blocked_uploads(server, images):
    server.other_slot.decode_bytes = 1 << 50
    with contextlib.ExitStack() as stack:
        stack.callback(server.other_slot.reset)
        connections = [stack.enter_context(start_upload(server, image)) for image in images]
        wait_until(lambda: read_metric(server.client, "queue_length") == len(images))
        yield connections
    wait_until(lambda: read_metric(server.client, "queue_length") == read_metric(server.client, "upload_bytes") == 0)


def read_search_count(server):
    return read_metric(server.client, "stage_duration_seconds_count", stage="locate")


@pytest.mark.slow
def test_full_queue_rejects_request_without_100_continue(server):
    with fill_queue(server), start_upload(server, b"", content_length=1000, Expect="100-continue") as connection:
        assert connection.recv(12) == b"HTTP/1.1 503"


def test_connection_is_reusable_after_rejection(server, small_jpeg):
    with fill_queue(server), start_upload(server, small_jpeg) as rejected_connection:
        assert read_response(rejected_connection).status == 503
        rejected_connection.sendall(build_request_head(0, "/healthz", "GET"))
        assert read_response(rejected_connection).status == 200


@pytest.mark.parametrize("padding_bytes", [0, MB // 2])
def test_jobs_of_disconnected_clients_are_dropped(server, padding_bytes):
    initial_search_count = read_search_count(server)
    with fill_queue(server, LARGE_PNG + bytes(padding_bytes)) as connections:
        for connection in connections:
            connection.close()
        wait_until(lambda: read_metric(server.client, "queue_length") == 0)
    assert read_search_count(server) == initial_search_count


@pytest.mark.slow
def test_memory_waiters_do_not_block_small_image_and_resume_after_slot_reset(server, small_jpeg):
    with enqueue_blocked_uploads(server, [LARGE_PNG] * (QUEUE_CAPACITY - 1)) as connections:
        assert server.client.post("/v1/locate", content=small_jpeg).json()["faces"]
        assert not select.select(connections, [], [], 0)[0]
        server.other_slot.reset()
        assert {read_response(connection).status for connection in connections} == {200}
    assert server.worker_slot.decode_bytes == server.worker_slot.waiting_since == 0


@pytest.mark.slow
def test_large_decodes_do_not_block_small_image_and_are_cancelled_on_disconnect(server, small_jpeg, monkeypatch):
    original_load = PngImageFile.load
    unblock_event = threading.Event()
    initial_search_count = read_search_count(server)
    monkeypatch.setattr(PngImageFile, "load", lambda image: unblock_event.wait(60) and original_load(image))
    with contextlib.ExitStack() as stack:
        stack.callback(unblock_event.set)
        connections = [
            stack.enter_context(start_upload(server, encode_image(Image.new("1", (9000, 8000))))) for _ in range(3)
        ]
        wait_until(lambda: server.worker_slot.decode_bytes and read_metric(server.client, "queue_length") == 3)
        assert server.client.post("/v1/locate", content=small_jpeg, timeout=30).json()["faces"]
        for connection in connections:
            connection.close()
        wait_until(lambda: read_metric(server.client, "connections") == 1)
    wait_until(lambda: read_metric(server.client, "queue_length") == 0)
    assert (read_search_count(server), server.worker_slot.decode_bytes) == (initial_search_count + 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "function_name"), [(TemplateCache, "get_current_index"), (gallery, "get_people_by_id")]
)
def test_identify_does_not_block_engine_thread_while_database_hangs(
    server, small_jpeg, monkeypatch, target, function_name
):
    server.client.post("/v1/admin/faces?person=Ann", content=small_jpeg).raise_for_status()
    original_function = getattr(target, function_name)
    blocked_calls = []
    unblock_event = threading.Event()

    def call_when_unblocked(*args):
        blocked_calls.append(function_name)
        return unblock_event.wait(120) and original_function(*args)

    monkeypatch.setattr(target, function_name, call_when_unblocked)
    with contextlib.ExitStack() as stack:
        stack.callback(unblock_event.set)
        connections = [
            stack.enter_context(start_upload(server, small_jpeg, "/v1/identify")) for _ in range(QUEUE_CAPACITY)
        ]
        wait_until(lambda: len(blocked_calls) >= QUEUE_CAPACITY)
        assert server.client.post("/v1/locate", content=small_jpeg).json()["faces"]
        unblock_event.set()
        assert {json.loads(read_response(connection).body)["faces"][0]["person"] for connection in connections} == {
            "Ann"
        }
