"""The entry point of a job subprocess. A supervisor starts it, and it exits if the supervisor's process does."""

import contextlib
import json
import os
import signal
import sys
import threading
from pathlib import Path

import scipy.linalg  # noqa: F401  (SciPy bundles a separate BLAS, which must be loaded before `threadpool_limits`.)
from pydantic import SecretStr
from threadpoolctl import threadpool_limits

from facespace.app.gallery.reencoding import reencode_and_activate
from facespace.app.gallery.training import retrain_model
from facespace.app.imaging.decode import configure_pillow
from facespace.app.jobs.budget_channel import BudgetClient
from facespace.app.jobs.grouping import group_collection
from facespace.app.jobs.zip_import import import_zip
from facespace.app.settings import Settings
from facespace.app.storage import jobs
from facespace.app.storage.database import Database, StorageError
from facespace.app.storage.jobs import JobRun, JobSupersededError
from facespace.core.errors import FacespaceError


def run_job(database: Database, settings: Settings, run: JobRun, budget: BudgetClient) -> None:
    """Execute the job of `run`. A permanent error fails the job; any other error propagates, and the job is retried."""
    with database.begin_read() as connection:
        run.open_scope(connection)  # This raises if the job was erased with its collection.
        job = jobs.get_job(connection, run.job_id)
    zip_path = jobs.get_zip_path(settings, job)
    try:
        if zip_path:
            import_zip(database, run, zip_path, job.position, job.options, budget)
        elif job.kind == "group":
            group_collection(database, run)
        elif job.kind == "reencode":
            reencode_and_activate(database, run, **job.options)
        else:
            retrain_model(database, run, **job.options)
    except FacespaceError as error:
        if isinstance(error, StorageError):
            if not error.is_disk_full:
                raise
            if zip_path:
                zip_path.unlink(missing_ok=True)  # This may be the only way to free space for the failure record.
        with database.begin_write() as connection:
            run.update_job(connection, state="failed", error=str(error), error_options=error.options)


def _exit_with_parent(budget: BudgetClient) -> None:
    """Receive the grants of `budget` until the parent process exits, and then exit."""
    budget.receive_grants()
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ignore Ctrl-C, because the supervisor terminates this process.
    arguments_json = sys.stdin.readline()
    if not arguments_json:
        return
    job_id, run_id, data_dir, url, capacity_bytes = json.loads(arguments_json)
    budget = BudgetClient(capacity_bytes)
    threading.Thread(target=_exit_with_parent, args=(budget,), daemon=True).start()
    settings = Settings.model_construct(data_dir=Path(data_dir), database_url=url and SecretStr(url))
    configure_pillow()
    try:
        # One BLAS thread leaves the other cores for client requests, and makes the summation order deterministic.
        with threadpool_limits(1), contextlib.suppress(JobSupersededError):
            run_job(Database.from_settings(settings), settings, JobRun(job_id, run_id), budget)
    except StorageError as error:
        sys.exit(f"job {job_id} stopped: {error.cause}")


if __name__ == "__main__":
    main()
