"""Starting and monitoring of job processes. Every worker runs a supervisor, and claims jobs through the database."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from facespace.app.jobs.budget_channel import serve_budget
from facespace.app.runtime.decode_budget import DecodeBudget
from facespace.app.settings import Settings
from facespace.app.storage import jobs
from facespace.app.storage.database import Database, Record, StorageError
from facespace.app.storage.jobs import JobRun, get_zip_path

_HEARTBEAT_INTERVAL_S = 1
LEASE_S = 6  # Without a heartbeat for this long, the worker of a running job is presumed dead.
_ZIP_LEASE_S = 60  # Without a heartbeat for this long, the zip file of a queued import is presumed lost.
_ORPHAN_ZIP_AGE_S = 120  # A zip file without a job that is unmodified for this long is not an upload in progress.
_LOST_ZIP_ERROR = "the zip was lost with the worker that received it; import it again (duplicate faces are skipped)"


class Supervisor:
    """Leases are timed with this process's monotonic clock, so the clocks of replicas need not be synchronised."""

    def __init__(self, database: Database, settings: Settings, decode_budget: DecodeBudget) -> None:
        self._database = database
        self._settings = settings
        self._decode_budget = decode_budget
        self._processes: dict[JobRun, subprocess.Popen[bytes]] = {}
        # Maps (job id, run id, heartbeat count) to the time at which this supervisor first observed it.
        self._first_seen_times: dict[tuple[int, int, int], float] = {}
        self._referenced_zip_paths: set[Path] = set()
        self._last_heartbeat_time = 0.0
        self._last_run_ids: dict[int, int] = {}  # The latest observed run of each collection with an active job.

    def poll(self) -> None:
        """Reap finished processes, expire leases, start queued jobs and send heartbeats."""
        # Reset the times before the query, so that a database outage does not count against any lease.
        previous_times = self._first_seen_times
        self._first_seen_times = {}
        with self._database.begin_read() as connection:
            active_jobs = jobs.list_active_jobs(connection)
        now = time.monotonic()
        self._first_seen_times = {key: previous_times.get(key, now) for key in map(_get_heartbeat_key, active_jobs)}
        self._reap_processes(active_jobs)
        self._delete_unreferenced_zips(active_jobs)
        owned_job_ids = []
        started_kinds = set()
        for job in self._sort_round_robin(active_jobs):
            heartbeat_age_s = now - self._first_seen_times[_get_heartbeat_key(job)]
            zip_path = get_zip_path(self._settings, job)
            if JobRun(job.id, job.run_id) in self._processes:
                owned_job_ids.append(job.id)
            elif job.state == "running":
                if heartbeat_age_s > LEASE_S:
                    self._expire_lease(job)
            elif zip_path and not zip_path.exists():
                if heartbeat_age_s > _ZIP_LEASE_S:
                    self._expire_lease(job)
            elif not (job.kind in started_kinds or jobs.is_blocked(job, active_jobs)):
                started_kinds.add(job.kind)
                self._start_job(job.id)
            elif zip_path:
                owned_job_ids.append(job.id)
        if owned_job_ids and now - self._last_heartbeat_time > _HEARTBEAT_INTERVAL_S:
            with self._database.begin_write() as connection:
                jobs.record_heartbeat(connection, owned_job_ids)
            self._last_heartbeat_time = now

    def close(self) -> None:
        """Kill all job processes and requeue their jobs."""
        for run in list(self._processes):
            self._kill_process(run)
            with contextlib.suppress(StorageError):  # If this fails, the job is requeued when its lease expires.
                self._requeue_job(run, crashed=False)

    def _sort_round_robin(self, active_jobs: Sequence[Record]) -> list[Record]:
        """Sort by when each job's collection last started a job, so that one collection cannot starve the others."""
        run_ids = {job.collection_id: self._last_run_ids.get(job.collection_id, 0) for job in active_jobs}
        for job in active_jobs:
            run_ids[job.collection_id] = max(run_ids[job.collection_id], job.run_id)
        self._last_run_ids = run_ids
        return sorted(active_jobs, key=lambda job: run_ids[job.collection_id])

    def _start_job(self, job_id: int) -> None:
        with self._database.begin_write() as connection:
            run = jobs.claim_job(connection, job_id)
        if run:
            # The arguments go through stdin because they include the database password. The child detects the exit
            # of this process by EOF on the same pipe.
            command = [sys.executable, "-P", "-m", "facespace.app.jobs.runner"]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            self._processes[run] = process
            url = self._settings.database_url
            arguments = [run.job_id, run.run_id, str(self._settings.data_dir), url and url.get_secret_value()]
            assert process.stdin
            try:
                process.stdin.write(json.dumps([*arguments, self._decode_budget.capacity_bytes]).encode() + b"\n")
            finally:  # This thread also closes the pipes.
                threading.Thread(target=serve_budget, args=(process, self._decode_budget), daemon=True).start()

    def _reap_processes(self, active_jobs: Sequence[Record]) -> None:
        current_runs = {JobRun(job.id, job.run_id) for job in active_jobs if job.state == "running"}
        for run, process in list(self._processes.items()):
            if run not in current_runs:
                self._kill_process(run)
            elif process.poll() is not None:
                self._requeue_job(run, crashed=True)
                self._kill_process(run)

    def _kill_process(self, run: JobRun) -> None:
        process = self._processes.pop(run)
        process.kill()
        process.wait()

    def _expire_lease(self, job: Record) -> None:
        """Requeue a running `job`, or fail a queued import whose zip file is lost.

        Do nothing if a heartbeat has arrived, or if a long write transaction may have delayed one.
        """
        start_time = time.monotonic()
        with self._database.begin_write() as connection:
            current_keys = map(_get_heartbeat_key, jobs.list_active_jobs(connection))
            was_write_delayed = time.monotonic() - start_time > _HEARTBEAT_INTERVAL_S
            if was_write_delayed or _get_heartbeat_key(job) not in current_keys:
                return
            if job.state == "running":
                JobRun(job.id, job.run_id).requeue_job(connection, crashed=True)
            else:
                jobs.terminate_job(connection, job.id, "failed", _LOST_ZIP_ERROR)

    def _requeue_job(self, run: JobRun, *, crashed: bool) -> None:
        with self._database.begin_write() as connection:
            run.requeue_job(connection, crashed=crashed)

    def _delete_unreferenced_zips(self, active_jobs: Sequence[Record]) -> None:
        referenced_paths = {path for job in active_jobs if (path := get_zip_path(self._settings, job))}
        for path in set(self._settings.imports_dir.glob("*.zip")) - referenced_paths:
            # Another worker may have deleted the file already, or may have it open on Windows.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if path in self._referenced_zip_paths or time.time() - path.stat().st_mtime > _ORPHAN_ZIP_AGE_S:
                    path.unlink()
        self._referenced_zip_paths = referenced_paths


def _get_heartbeat_key(job: Record) -> tuple[int, int, int]:
    return job.id, job.run_id, job.heartbeat_count
