"""Runs `facespace serve` as a subprocess and creates temporary databases."""

import contextlib
import os
import random
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import create_engine, make_url

ADMIN_KEY = "the-admin-key"
CLIENT_KEY = "the-client-key"
ADMIN_HEADERS = {"Authorization": f"Bearer {ADMIN_KEY}"}
FACESPACE_EXECUTABLE = str(Path(sys.executable).with_name("facespace"))
POSTGRESQL_URL = os.environ.get("FACESPACE_TEST_POSTGRESQL")  # Databases are created and dropped on this server.
_PORT_RANGE = range(8300, 8390)
_ACTIVE_JOB_STATES = ("queued", "running")


def wait_until(condition, timeout=60):
    """Poll `condition` for up to `timeout` seconds and return its first truthy value.

    The poll interval grows, so that polling takes little CPU time from the operation under test.
    """
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed = time.monotonic() - start_time
        assert elapsed < timeout, f"condition is still false after timeout={timeout} s"
        time.sleep(min(0.01 + elapsed / 5, 0.15))
    return value


def wait_for_job(client, job_id, timeout=120):
    """Wait up to `timeout` seconds for job `job_id` to reach a terminal state, and return its JSON."""

    def get_finished_job():
        job = client.get(f"/v1/admin/jobs/{job_id}").raise_for_status().json()
        return None if job["state"] in _ACTIVE_JOB_STATES else job

    return wait_until(get_finished_job, timeout)


def read_cpu_seconds(pid):
    """Return the user plus system CPU time of process `pid`. Linux only."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_memory_mb(pid, field):
    """Return `field` of /proc/`pid`/status, such as "VmRSS", in MiB. Linux only."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def read_metric(client, name, **labels):
    """Return the sum of the samples of the Prometheus metric facespace_`name` that match `labels`."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"facespace_{name}" and labels.items() <= sample.labels.items()
    )


def execute_on_postgresql(*statements):
    url = make_url(POSTGRESQL_URL).set(drivername="postgresql+psycopg")
    engine = create_engine(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
    engine.dispose()


@contextlib.contextmanager
def create_temp_database():
    """Yield the URL of a new database on the POSTGRESQL_URL server, and drop the database on exit."""
    database_name = f"facespace_{secrets.token_hex(6)}"
    execute_on_postgresql(f"CREATE DATABASE {database_name}")
    try:
        yield make_url(POSTGRESQL_URL).set(database=database_name).render_as_string(hide_password=False)
    finally:
        execute_on_postgresql(f"DROP DATABASE {database_name} WITH (FORCE)")


class Server:
    """A `facespace serve` subprocess with its data and log in `directory`. `options` are command-line arguments."""

    def __init__(self, directory, database_url=None, *options):
        self.data_dir = directory / "data"
        self.log = directory / "log"
        self._options = options
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("FACESPACE_")} | {
            "FACESPACE_DATA_DIR": str(self.data_dir),
            "FACESPACE_DATABASE_URL": database_url or "",
            "FACESPACE_ADMIN_KEY": ADMIN_KEY,
            "FACESPACE_API_KEY": CLIENT_KEY,
            # With one worker, `self.process` is that worker. --workers overrides this, and "" selects the default.
            "FACESPACE_WORKERS": "1",
        }
        directory.mkdir(parents=True, exist_ok=True)

    def start(self, probe="/readyz"):
        """Start the process on a free port, and wait until a GET of the path `probe` succeeds."""
        port = _find_free_port()
        with self.log.open("w") as log_file:
            command = [FACESPACE_EXECUTABLE, "serve", "--port", str(port), *self._options]
            self.process = subprocess.Popen(command, env=self.environment, stderr=log_file, start_new_session=True)
        base_url = f"http://127.0.0.1:{port}"
        self.client = httpx2.Client(base_url=base_url, headers=ADMIN_HEADERS, timeout=300, trust_env=False)

        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(httpx2.TransportError):
                return "Uvicorn running" in self.log.read_text() and self.client.get(probe).is_success

        try:
            wait_until(is_ready, timeout=180)  # The first start compiles the Numba kernels.
        except BaseException:
            self.__exit__()
            if "address already in use" in self.log.read_text().lower():
                return self.start(probe)  # Another process bound `port` during startup.
            raise
        return self

    def kill(self):
        """Send SIGKILL to the process group, which includes the worker and job processes."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def list_child_pids(self):
        """Return the worker PIDs or, with a single worker, the PIDs of its running jobs. Linux only."""
        pids = []
        for children_path in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                pids += map(int, children_path.read_text().split())
        return pids

    def measure_job(self, job_id, timeout=3600):
        """Wait for job `job_id` to succeed, and return its process's CPU seconds and peak MiB. Linux only."""
        samples = [(0.0, 0.0)]

        def sample_and_check_finished():
            for pid in self.list_child_pids():
                with contextlib.suppress(OSError, TypeError):  # The process has exited since it was listed.
                    samples.append((read_cpu_seconds(pid), read_memory_mb(pid, "VmHWM")))
            time.sleep(0.05)
            return self.client.get(f"/v1/admin/jobs/{job_id}").json()["state"] not in _ACTIVE_JOB_STATES

        wait_until(sample_and_check_finished, timeout)
        job = wait_for_job(self.client, job_id)
        assert job["state"] == "done", job
        return samples[-1]

    __enter__ = start

    def __exit__(self, *exc_info):
        self.kill()
        self.client.close()


def _find_free_port():
    for port in random.sample(_PORT_RANGE, len(_PORT_RANGE)):
        with socket.socket() as test_socket, contextlib.suppress(OSError):
            test_socket.bind(("127.0.0.1", port))
            return port
    raise RuntimeError(f"no free port in {_PORT_RANGE}")
