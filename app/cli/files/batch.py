"""Processes many files concurrently, in input order, and continues after a file fails."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import click

from facespace.app.cli.files.outputs import JsonObject, format_count, print_message, track_progress
from facespace.app.cli.options import MAX_JOBS
from facespace.app.runtime import cgroups

EXIT_PARTIAL_FAILURE = 3  # The batch completed but some files failed. An aborted batch exits with status 1.
_MAX_PENDING_PER_THREAD = 3  # Bounds the number of results that are buffered behind a slow item.


def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int | None, unit: str = "image"
) -> Generator[Result]:
    """Yield `function(item)` for each of `items` in order, using a thread pool and a bounded result buffer.

    `thread_count` defaults to twice the core count. `unit` labels the progress bar.
    """
    thread_count = max(1, min(thread_count or 2 * cgroups.count_cores(), MAX_JOBS, len(items)))
    executor = ThreadPoolExecutor(thread_count)
    try:
        results = executor.map(function, items, buffersize=_MAX_PENDING_PER_THREAD * thread_count)
        yield from track_progress(results, len(items), unit)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # An unresponsive service must not delay Ctrl-C.


class FailureTracker:
    """Reports each failed file on standard error, and sets the exit status of the command."""

    def __init__(self) -> None:
        self._failure_count = 0

    def report_failure(self, file_name: object, detail: object) -> None:
        self._failure_count += 1
        print_message(f"{file_name}: {detail}")

    def track_records(self, records: Iterable[JsonObject]) -> Iterator[JsonObject]:
        """Yield `records` unchanged, and report each one that has an `error` field."""
        for record in records:
            if error := record.get("error"):
                self.report_failure(record["file"], error["detail"])
            yield record

    def exit_if_failed(self) -> None:
        """Exit with `EXIT_PARTIAL_FAILURE` if any failure was reported."""
        if self._failure_count:
            print_message(f"{format_count(self._failure_count, 'file')} failed")
            raise click.exceptions.Exit(EXIT_PARTIAL_FAILURE)
