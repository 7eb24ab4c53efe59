"""The `jobs` subgroup of `facespace gallery` and `facespace model`, and helpers that wait for a job."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import click

from facespace.app.cli.files.outputs import FORMAT_OPTION, create_progress_bar, print_message
from facespace.app.cli.options import validate_text
from facespace.app.cli.records import parse_query, write_results
from facespace.app.cli.target import Gallery, Records, Target, add_collection_options
from facespace.app.errors import RequestError
from facespace.app.gallery.options import ResultsQuery
from facespace.app.gallery.pagination import PageQuery, iterate_items
from facespace.app.gallery.results import FileResult, Job
from facespace.core.errors import FacespaceError, OptionSpan

_POLL_INTERVAL_S = 0.2
_JOB_ID_ARGUMENT = click.argument("job_id", metavar="JOB", type=validate_text)

NO_WAIT_OPTION = click.option(
    "--no-wait", is_flag=True, help="Print the job id without waiting for the job. Requires --url."
)


def check_no_wait_has_url(target: Target, no_wait: bool) -> None:
    if no_wait and not target.url:
        raise click.UsageError("--no-wait requires --url, because a local job stops when the command exits")


def wait_for_job(gallery: Gallery, job_id: str) -> Job:
    """Poll job `job_id` until it ends, and return its record. Raise `FacespaceError` if it fails or is cancelled."""
    with create_progress_bar(1, "job", bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as progress_bar:
        while True:
            job = gallery.get_job(job_id)
            if job.state not in ("queued", "running"):
                break
            progress_bar.set_description(f"{job.kind} {job.state}")
            progress_bar.update(job.progress - progress_bar.n)
            time.sleep(_POLL_INTERVAL_S)
    if job.error:
        cause = FacespaceError(job.error, [OptionSpan(**vars(option)) for option in job.error_options or ()])
        raise FacespaceError(t"job {job_id} failed: {cause}")
    if job.state != "done":
        raise FacespaceError(f"job {job_id} was cancelled")
    return job


def wait_for_job_or_cancel(gallery: Gallery, job_id: str) -> Job:
    """Call `wait_for_job`, and cancel the job on Ctrl-C so that it makes no changes after the command exits."""
    print_message(f"job {job_id} started")
    try:
        return wait_for_job(gallery, job_id)
    except KeyboardInterrupt:
        with suppress(RequestError):  # The job has already ended, or the service is unreachable.
            gallery.cancel_job(job_id)
            print_message(f"job {job_id} was cancelled")
        raise


def iterate_job_results(records: Records, job_id: str, outcome: str | None = None) -> Iterator[FileResult]:
    """Yield the per-file results of import job `job_id`, optionally filtered by `outcome`."""
    return iterate_items(partial(records.list_job_results, job_id), parse_query(ResultsQuery, outcome=outcome))


@click.group("jobs")
def manage_jobs() -> None:
    """List, wait for and cancel import, retraining and re-encoding jobs."""


@manage_jobs.command("list")
@FORMAT_OPTION
@add_collection_options
def list_jobs(target: Target, output_format: str | None) -> None:
    """List the jobs, newest first."""
    with target.open_records() as records:
        write_results(iterate_items(records.list_jobs, PageQuery()), output_format)


@manage_jobs.command("show")
@_JOB_ID_ARGUMENT
@add_collection_options
def show_job(target: Target, job_id: str) -> None:
    """Show the current state of a job."""
    with target.open_records() as records:
        write_results([records.get_job(job_id)])


@manage_jobs.command("wait")
@_JOB_ID_ARGUMENT
@add_collection_options
def show_finished_job(target: Target, job_id: str) -> None:
    """Wait for a job to end, and show it. Ctrl-C does not cancel the job."""
    with target.open_gallery(runs_jobs=True) as gallery:
        write_results([wait_for_job(gallery, job_id)])


@manage_jobs.command("cancel")
@_JOB_ID_ARGUMENT
@add_collection_options
def cancel_job(target: Target, job_id: str) -> None:
    """Cancel a job. The faces that an import has already enrolled remain in the gallery."""
    with target.open_records() as records:
        write_results([records.cancel_job(job_id)])


@manage_jobs.command("results")
@_JOB_ID_ARGUMENT
@click.option("--outcome", type=click.Choice(["enrolled", "duplicate", "skipped", "refused"]))
@FORMAT_OPTION
@add_collection_options
def list_job_results(target: Target, job_id: str, outcome: str | None, output_format: str | None) -> None:
    """List the outcome for each file of an import."""
    with target.open_records() as records:
        write_results(iterate_job_results(records, job_id, outcome), output_format)
