"""Measures throughput, overload and a long mixed workload with wrk on loopback (Linux): python -m benchmarks.load"""

import base64
import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import httpx2
import numpy as np
import skimage.data
from PIL import Image

from benchmarks.tables import print_metrics
from facespace.app.evaluation.detections import encode_jpeg
from facespace.app.settings import Settings
from testbed.server import ADMIN_HEADERS, Server, read_cpu_seconds, read_metric, wait_until

_SCENARIOS = ("throughput", "overload", "mixed")
_BATCH_SIZE = 64


def _build_raw_request(path: str, method: str = "POST", **body: Any) -> bytes:
    request = httpx2.Request(method, f"http://localhost{path}", headers=ADMIN_HEADERS, **body)
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in request.headers.items()), "", ""]
    return "\r\n".join(lines).encode() + request.read()


@contextlib.contextmanager
def _start_server(cores: Sequence[int]) -> Iterator[Server]:
    """Start a server with the default options and its CPU affinity restricted to `cores`."""
    original_affinity = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as temp_directory:
        server = Server(Path(temp_directory))
        del server.environment["FACESPACE_WORKERS"]
        os.sched_setaffinity(0, cores)
        with server:
            os.sched_setaffinity(0, original_affinity)
            yield server


def _list_pids(server: Server) -> list[int]:
    return [server.process.pid, *server.list_child_pids()]


def _read_total_memory_mb(server: Server) -> float:
    """Return the total proportional set size of the server's processes, which counts each shared page once."""
    smaps_texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in _list_pids(server))
    return sum(int(re.findall(r"Pss:\s*(\d+)", smaps_text)[0]) for smaps_text in smaps_texts) / 1024


def _run_wrk(
    server: Server,
    requests: Sequence[bytes],
    connection_count: int,
    duration_s: int,
    on_poll: Callable[[], None] | None = None,
) -> dict[str, float]:
    """Send `requests` round-robin for `duration_s`, calling `on_poll` periodically, and return the load metrics."""

    def read_counters() -> Any:
        status_counts = [
            read_metric(server.client, "requests_total", method="POST", status=status) for status in ("200", "503")
        ]
        return np.array([*status_counts, sum(map(read_cpu_seconds, _list_pids(server)))])

    paths = [server.log.with_name(f"request-{index}") for index in range(len(requests))]
    for path, request in zip(paths, requests, strict=True):
        path.write_bytes(request)
    options = [
        "-t1",
        f"-c{connection_count}",
        f"-d{duration_s}",
        "--timeout=60",
        f"-s{Path(__file__).with_suffix('.lua')}",
    ]
    initial_counters = read_counters()
    with subprocess.Popen(["wrk", *options, str(server.client.base_url), *paths], stdout=subprocess.PIPE) as wrk:
        while on_poll and wrk.poll() is None:
            on_poll()
            time.sleep(0.05)
        duration_us, median_us, p99_us, socket_error_count = map(int, wrk.communicate()[0].splitlines()[-1].split())
    served_per_s, rejected_per_s, busy_cores = (read_counters() - initial_counters) / (duration_us / 1e6)
    wait_until(lambda: not read_metric(server.client, "queue_length") + read_metric(server.client, "upload_bytes"))
    rates = {"served/s": served_per_s, "rejected/s": rejected_per_s, "cores busy": busy_cores}
    return rates | {"median ms": median_us / 1000, "p99 ms": p99_us / 1000, "socket errors": socket_error_count}


def _measure_throughput(server: Server, title: str, frame_jpeg: bytes, duration_s: int) -> None:
    connection_count = 8 * round(read_metric(server.client, "workers"))
    for route in ("locate", "encode"):
        print_metrics(
            f"{title} {route}",
            _run_wrk(
                server, [_build_raw_request(f"/v1/{route}", files={"image": frame_jpeg})], connection_count, duration_s
            ),
        )
    metrics = _run_wrk(
        server, [_build_raw_request("/v1/batch", files=[("image", frame_jpeg)] * _BATCH_SIZE)], 1, duration_s
    )
    print_metrics(f"{title} batch", {"images/s": _BATCH_SIZE * metrics["served/s"]} | metrics)


def _measure_overload(server: Server, title: str, content: bytes, connection_count: int, duration_s: int) -> None:
    """Saturate the server from `connection_count` connections that do not back off after a 503 response."""
    probe_latencies_ms = []
    memory_samples_mb = []

    def probe_server() -> None:
        # Close the connection, so that every probe also measures the time to accept a new one.
        response = server.client.get("/healthz", headers={"Connection": "close"})
        probe_latencies_ms.append(1000 * response.raise_for_status().elapsed.total_seconds())
        memory_samples_mb.append(_read_total_memory_mb(server))

    print_metrics(
        title,
        _run_wrk(
            server,
            [_build_raw_request("/v1/locate", files={"image": content})],
            connection_count,
            duration_s,
            probe_server,
        ),
    )
    print_metrics(
        "",
        {
            "healthz median ms": float(np.median(probe_latencies_ms)),
            "healthz max ms": max(probe_latencies_ms),
            "peak MB": max(memory_samples_mb),
        },
    )


def _run_mixed_workload(server: Server, face_image: Image.Image, frame_jpeg: bytes, request_count: int) -> None:
    server.client.post("/v1/admin/faces?person=Eileen", content=frame_jpeg).raise_for_status()
    code = server.client.post("/v1/encode?code_bytes=120", content=frame_jpeg).json()["faces"][0]["code"]
    image_files = [
        frame_jpeg,
        encode_jpeg(face_image.resize((1080, 1080)).rotate(100)),
        encode_jpeg(Image.new("L", (64, 48))),
    ]
    routes = ("locate", "encode", "encode?code_bytes=120", "identify", "align", "crop?width=128")
    requests = [
        *(_build_raw_request(f"/v1/{route}", content=content) for route in routes for content in image_files),
        *(
            _build_raw_request("/v1/locate", content=invalid_body)
            for invalid_body in (b"", b"text", frame_jpeg[:2000], b'{"image": "!"}')
        ),
        _build_raw_request("/v1/locate?min_face=nan", content=frame_jpeg),
        _build_raw_request("/v1/locate", json={"image": base64.b64encode(frame_jpeg).decode()}),
        _build_raw_request("/v1/annotate", files={"image": frame_jpeg}),
        _build_raw_request("/v1/verify", files={"image": frame_jpeg, "other": frame_jpeg}),
        _build_raw_request(
            "/v1/batch?encode=true", files=[("image", content) for content in (frame_jpeg, b"text", frame_jpeg)]
        ),
        _build_raw_request("/v1/decode", json={"code": code}),
        *(_build_raw_request(path, "GET") for path in ("/v1/model", "/v1/admin/people", "/readyz", "/nothing")),
    ]
    initial_count = read_metric(server.client, "requests_total")
    completed_count = 0
    reported_count = 0
    socket_error_count = 0.0
    while completed_count < request_count:
        socket_error_count += _run_wrk(server, requests, 16, 2)["socket errors"]
        completed_count = round(read_metric(server.client, "requests_total") - initial_count)
        if completed_count >= min(request_count, reported_count + request_count / 10):
            server_error_count = read_metric(server.client, "requests_total", status="500")
            reported_count = completed_count
            print_metrics(
                f"{completed_count} mixed",
                {
                    "MB": _read_total_memory_mb(server),
                    "status 500": server_error_count,
                    "socket errors": socket_error_count,
                },
            )
    if server_error_count or socket_error_count:
        raise click.ClickException(
            f"{server_error_count:.0f} responses had status 500; {socket_error_count:.0f} socket errors"
        )


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1, type=click.Choice(_SCENARIOS))
@click.option("--seconds", "duration_s", default=10, help="The duration of each throughput and overload run.")
@click.option("--requests", "request_count", default=100_000, help="The number of requests in the mixed run.")
def main(scenarios: Sequence[str], duration_s: int, request_count: int) -> None:
    scenarios = scenarios or _SCENARIOS
    cores = sorted(os.sched_getaffinity(0))
    face_image = Image.fromarray(skimage.data.astronaut())
    frame_jpeg = encode_jpeg(face_image.crop((32, 0, 416, 288)))
    if "throughput" in scenarios:
        with _start_server(cores[-1:]) as server:
            _measure_throughput(server, "1 core", frame_jpeg, duration_s)
    with _start_server(cores) as server:
        print_metrics("idle", {"workers": read_metric(server.client, "workers"), "MB": _read_total_memory_mb(server)})
        if "throughput" in scenarios:
            _measure_throughput(server, f"{len(cores)} cores", frame_jpeg, duration_s)
        if "mixed" in scenarios:
            _run_mixed_workload(server, face_image, frame_jpeg, request_count)
        if "overload" in scenarios:
            request_capacity = len(cores) * (1 + Settings.model_fields["queue"].default)
            _measure_overload(server, "10 x the queue", frame_jpeg, 10 * request_capacity, duration_s)
            _measure_overload(server, "64 MB uploads", frame_jpeg.ljust(64 << 20, b"\0"), 80, duration_s)


if __name__ == "__main__":
    main()
