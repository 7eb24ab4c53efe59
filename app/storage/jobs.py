"""The job queue, and the per-file results of imports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, func, select

from facespace.app.errors import RequestError
from facespace.app.settings import Settings
from facespace.app.storage.database import Record, allocate_sequence_number, secure_delete_rows
from facespace.app.storage.literals import JobKind
from facespace.app.storage.schema import collections, jobs, results, tombstones
from facespace.app.storage.scope import Scope

ACTIVE_STATES = ("queued", "running")
MODEL_JOB_KINDS = ("retrain", "reencode")
MAX_QUEUED = 100
MAX_CRASHES = 3
RETENTION_DAYS = 30
_MICROSECONDS_PER_DAY = 86_400 * 10**6
_JOBS_QUERY = select(jobs, collections.c.name.label("collection")).where(collections.c.id == jobs.c.collection_id)


class JobSupersededError(Exception):
    """The job was cancelled, requeued or claimed by another run."""


@dataclass(frozen=True)
class JobRun:
    """One attempt to execute a job. `run_id` is a fencing token: only the latest run can write to the job."""

    job_id: int
    run_id: int

    def open_scope(self, connection: Connection) -> Scope:
        """Return the scope of the job's collection. Raise `JobSupersededError` if this run is stale."""
        collection_id = connection.scalar(select(jobs.c.collection_id).where(self._build_current_run_filter()))
        if collection_id is None:
            raise JobSupersededError
        return Scope(connection, collection_id)

    def update_job(self, connection: Connection, **fields: object) -> None:
        """Set the job's `fields`. If this run is stale, raise `JobSupersededError`, which aborts the transaction."""
        if not connection.execute(jobs.update().where(self._build_current_run_filter()).values(fields)).rowcount:
            raise JobSupersededError
        if "state" in fields:
            _delete_expired_tombstones(connection)

    def finish_job(self, connection: Connection, model_id: str | None = None) -> None:
        self.update_job(connection, state="done", progress=1, model=model_id)

    def requeue_job(self, connection: Connection, *, crashed: bool) -> None:
        """Return the job to the queue, or mark it as failed once it has crashed `MAX_CRASHES` times."""
        job = connection.execute(select(jobs).where(self._build_current_run_filter())).first()
        if not job:
            return
        crash_count = job.crash_count + crashed
        if crash_count < MAX_CRASHES:
            self.update_job(connection, state="queued", crash_count=crash_count)
        else:
            error = f"the job's process crashed {crash_count} times; check the service's log and free memory, and retry"
            self.update_job(connection, state="failed", error=error)

    def _build_current_run_filter(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.run_id == self.run_id) & (jobs.c.state == "running")


def submit_job(scope: Scope, kind: JobKind, options: Mapping[str, Any]) -> int:
    """Queue a job and return its id. Raise if `MAX_QUEUED` of the collection's jobs are already queued or running."""
    if scope.count_rows(jobs, jobs.c.state.in_(ACTIVE_STATES)) >= MAX_QUEUED:
        raise RequestError("too_many_jobs", f"{MAX_QUEUED} jobs are waiting; let some finish, or cancel them")
    return insert_job(scope.connection, kind, options, collection_id=scope.collection_id)


def insert_job(connection: Connection, kind: JobKind, options: Mapping[str, Any], **fields: object) -> int:
    """Insert a job regardless of `MAX_QUEUED`, and return its id. Delete finished jobs older than `RETENTION_DAYS`."""
    job_id = allocate_sequence_number(connection)
    is_expired = (jobs.c.id < job_id - RETENTION_DAYS * _MICROSECONDS_PER_DAY) & jobs.c.state.not_in(ACTIVE_STATES)
    secure_delete_rows(connection, results, results.c.job_id.in_(select(jobs.c.id).where(is_expired)))
    connection.execute(jobs.delete().where(is_expired))
    connection.execute(jobs.insert(), {"id": job_id, "kind": kind, "state": "queued", "options": options, **fields})
    return job_id


def get_job(connection: Connection, job_id: int, *conditions: ColumnElement[bool]) -> Record:
    if row := connection.execute(_JOBS_QUERY.where(jobs.c.id == job_id, *conditions)).first():
        return row
    raise RequestError("unknown_job", "there is no job with that id; GET /v1/admin/jobs lists them")


def get_zip_path(settings: Settings, job: Record) -> Path | None:
    """Return the path of the zip file of `job` on the host that received it, or None if `job` is not an import."""
    return settings.imports_dir / job.options["zip"] if job.kind == "import" else None


def list_jobs(connection: Connection, before_id: int, limit: int, *conditions: ColumnElement[bool]) -> Sequence[Record]:
    """Return up to `limit` jobs with id < `before_id`, newest first."""
    query = _JOBS_QUERY.where(jobs.c.id < before_id, *conditions)
    return connection.execute(query.order_by(jobs.c.id.desc()).limit(limit)).all()


def list_active_jobs(connection: Connection) -> Sequence[Record]:
    """Return the queued and running jobs, oldest first."""
    return connection.execute(select(jobs).where(jobs.c.state.in_(ACTIVE_STATES)).order_by(jobs.c.id)).all()


def is_blocked(job: Record, active_jobs: Sequence[Record]) -> bool:
    """Return whether `job` must wait for one of `active_jobs`.

    Only one job of each kind runs at a time, across all workers and replicas. A retrain also waits for any re-encode
    job, because it must start from the most recently selected model.
    """
    return any(
        (other.state, other.kind) == ("running", job.kind) or (job.kind, other.kind) == ("retrain", "reencode")
        for other in active_jobs
    )


def claim_job(connection: Connection, job_id: int) -> JobRun | None:
    """Mark `job_id` as running and return the new run, or None if the job is blocked or has finished."""
    active_jobs = list_active_jobs(connection)
    job = next((job for job in active_jobs if job.id == job_id), None)
    if not job or is_blocked(job, active_jobs):
        return None
    run = JobRun(job_id, allocate_sequence_number(connection))
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(state="running", run_id=run.run_id))
    return run


def record_heartbeat(connection: Connection, job_ids: Sequence[int]) -> None:
    connection.execute(jobs.update().where(jobs.c.id.in_(job_ids)).values(heartbeat_count=jobs.c.heartbeat_count + 1))


def terminate_job(
    connection: Connection, job_id: int, state: Literal["cancelled", "failed"], error: str | None = None
) -> None:
    """Set the final `state` of `job_id`. A job that has already finished is not modified."""
    job_filter = (jobs.c.id == job_id) & jobs.c.state.in_(ACTIVE_STATES)
    connection.execute(jobs.update().where(job_filter).values(state=state, error=error))
    _delete_expired_tombstones(connection)


def cancel_jobs(connection: Connection, kind: Literal["retrain", "reencode"]) -> None:
    job_filter = (jobs.c.kind == kind) & jobs.c.state.in_(ACTIVE_STATES)
    connection.execute(jobs.update().where(job_filter).values(state="cancelled"))


def delete_gallery_jobs(scope: Scope) -> None:
    """Delete the collection's jobs and their results, except model jobs. A running job stops at its next write."""
    is_gallery_job = jobs.c.kind.not_in(MODEL_JOB_KINDS)
    scope.secure_delete_rows(results, results.c.job_id.in_(scope.build_query(jobs, jobs.c.id).where(is_gallery_job)))
    scope.delete_rows(jobs, is_gallery_job)
    _delete_expired_tombstones(scope.connection)


def requeue_retrain_jobs(connection: Connection) -> None:
    job_filter = (jobs.c.kind == "retrain") & (jobs.c.state == "running")
    connection.execute(jobs.update().where(job_filter).values(state="queued", progress=0))


def insert_results(connection: Connection, rows: Sequence[Mapping[str, object]]) -> None:
    connection.execute(results.insert(), rows)


def list_results(
    connection: Connection, job_id: int, after_position: int, limit: int, outcome: str | None
) -> Sequence[Record]:
    query = select(results).where(results.c.job_id == job_id, results.c.position > after_position)
    if outcome:
        query = query.where(results.c.outcome == outcome)
    return connection.execute(query.order_by(results.c.position).limit(limit)).all()


def count_outcomes(connection: Connection, job_id: int) -> dict[str, int]:
    query = select(results.c.outcome, func.count()).where(results.c.job_id == job_id).group_by(results.c.outcome)
    return dict(connection.execute(query).all())


def _delete_expired_tombstones(connection: Connection) -> None:
    active_job_ids = select(jobs.c.id).where(jobs.c.state.in_(ACTIVE_STATES))
    secure_delete_rows(connection, tombstones, tombstones.c.job_id.not_in(active_job_ids))
