"""One worker process with requests for images of hundreds or thousands of faces."""

import json
import select

import pytest

from testbed.server import Server, read_cpu_seconds, read_memory_mb, read_metric, wait_until
from tests.helpers import encode_image
from tests.support.crowds import build_crowd
from tests.support.raw_http import LINUX_ONLY, read_response, start_upload

pytestmark = [LINUX_ONLY, pytest.mark.slow]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def crowd_jpeg(astronaut):
    return encode_image(build_crowd(astronaut, 80, 50), "JPEG", quality=90)


def test_embed_of_4000_faces_has_bounded_memory_and_does_not_block_small_request(server, crowd_jpeg, small_jpeg):
    with start_upload(server, crowd_jpeg, "/v1/embed?min_face=30") as connection:
        wait_until(lambda: read_metric(server.client, "queue_length"))
        assert server.client.post("/v1/embed", content=small_jpeg).json()["faces"]
        assert not select.select([connection], [], [], 0)[0]
        connection.settimeout(600)
        assert len(json.loads(read_response(connection).body)["faces"]) == pytest.approx(4000, rel=0.01)
    assert read_memory_mb(server.process.pid, "VmHWM") < 700


@pytest.mark.parametrize(
    ("target", "delay_cpu_s"), [("/v1/locate?min_face=13&min_confidence=0.02", 1), ("/v1/embed?min_face=30", 3)]
)
def test_work_stops_within_one_cpu_second_of_disconnect(server, crowd_jpeg, target, delay_cpu_s):
    pid = server.process.pid
    initial_count = read_metric(server.client, "requests_total", status="499")
    disconnect_cpu_s = read_cpu_seconds(pid) + delay_cpu_s
    with start_upload(server, crowd_jpeg, target):
        wait_until(lambda: read_cpu_seconds(pid) > disconnect_cpu_s)
    disconnect_cpu_s = read_cpu_seconds(pid)
    wait_until(lambda: read_metric(server.client, "requests_total", status="499") == initial_count + 1)
    assert read_cpu_seconds(pid) - disconnect_cpu_s < 1
