"""The types of benchmark case: an HTTP request, a command, and the startup of the service."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

from testbed.memory import PeakMemoryMonitor
from testbed.server import FACESPACE_EXECUTABLE

_MIN_TOTAL_DURATION_S = 0.5  # a case is repeated until its runs take this long in total, or reach `max_repeats`
_MEMORY_SAMPLE_INTERVAL_S = 0.01
_JOB_POLL_INTERVAL_S = 0.05


@dataclass(frozen=True)
class Case:
    name: str  # "METHOD /path" as in the OpenAPI document, or the full name of a command
    make_input: Callable | None = None  # takes the harness and returns the input of one run; it is not timed
    note: str = ""
    max_repeats: int = 9

    @property
    def title(self):
        return f"`{self.name}`" + (f", {self.note}" if self.note else "")

    def measure(self, harness):
        """Return the median duration in milliseconds, and the peak memory in megabytes."""
        durations_s = []
        peaks_mb = []
        while len(durations_s) < self.max_repeats and sum(durations_s) < _MIN_TOTAL_DURATION_S:
            duration_s, peak_mb = self.run_once(harness, self.make_input(harness) if self.make_input else {})
            durations_s.append(duration_s)
            peaks_mb.append(peak_mb)
            harness.cancel_jobs()
        return 1000 * statistics.median(durations_s), max(peaks_mb)


@dataclass(frozen=True)
class RouteCase(Case):
    """Times a request, and measures the memory of the service.

    The input is a dict of httpx keyword arguments. Its optional `path` entry holds the path parameters.
    """

    wait_for_job: bool = False  # whether the duration includes the job that the request starts

    def run_once(self, harness, request_arguments):
        method, path_template = self.name.split()
        path = path_template.format(**request_arguments.pop("path", {}))
        client = harness.server.client
        request = client.build_request(method, path, **request_arguments)
        monitor = PeakMemoryMonitor(harness.server.process.pid)
        start_time = time.perf_counter()
        response = require_success(client.send(request))
        while self.wait_for_job:
            job = harness.send_admin_request("GET", f"jobs/{response.json()['job']}")
            if job["state"] == "done":
                break
            assert job["state"] in ("queued", "running"), job
            monitor.sample_memory()
            time.sleep(_JOB_POLL_INTERVAL_S)
        duration_s = time.perf_counter() - start_time
        monitor.sample_memory()
        return duration_s, monitor.peak_mb


@dataclass(frozen=True)
class CommandCase(Case):
    """Times a command, and measures its memory, excluding that of the service. The input is a list of arguments."""

    max_repeats: int = 1
    calls_service: bool = True

    def run_once(self, harness, arguments):
        command_line = [FACESPACE_EXECUTABLE, *self.name.split()[1:], *map(str, arguments)]
        if self.calls_service:
            command_line += ["--url", str(harness.server.client.base_url)]
        with tempfile.TemporaryFile("w+") as stderr_file:
            start_time = time.perf_counter()
            with subprocess.Popen(
                command_line,
                env=harness.server.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr_file,
            ) as process:
                monitor = PeakMemoryMonitor(process.pid)
                while process.returncode is None:
                    monitor.sample_memory()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_MEMORY_SAMPLE_INTERVAL_S)
            duration_s = time.perf_counter() - start_time
            stderr_file.seek(0)
            assert not process.returncode, f"{self.name}: {stderr_file.read()}"
        return duration_s, monitor.peak_mb


class StartupCase(Case):
    """Times a restart of the service until it is ready, and measures its memory once it is idle."""

    def run_once(self, harness, _):
        harness.server.__exit__()
        start_time = time.perf_counter()
        harness.server.start()
        duration_s = time.perf_counter() - start_time
        harness.wait_until_idle()
        monitor = PeakMemoryMonitor(harness.server.process.pid)
        monitor.sample_memory()
        return duration_s, monitor.peak_mb


def require_success(response):
    """Assert that `response` has a 2xx status, and return it."""
    assert response.is_success, f"{response.request.url.path}: {response.status_code} {response.text}"
    return response
