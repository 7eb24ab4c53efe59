"""Command output: records as JSON Lines or CSV, files with overwrite protection, messages and progress bars."""

import csv
import io
import json
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import click
from tqdm import tqdm

from facespace.app.errors import RequestError
from facespace.models.atomic_write import OWNER_ONLY, open_atomically, write_atomically

type JsonObject = dict[str, Any]
type FileId = tuple[int, int]

# Matches each position at which a spreadsheet could start a cell that it evaluates as a formula. Some spreadsheet
# applications also split cells at semicolons and tabs.
_FORMULA_START_PATTERN = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@'\uff0d\uff1d\uff0b\uff20])""")
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False)

FORMAT_OPTION = click.option("--format", "output_format", type=click.Choice(["jsonl", "csv"]), help="[default: jsonl]")

# The default lock is a named semaphore, which needs a tracker process and leaks if this process is killed.
tqdm.set_lock(threading.RLock())


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters, so that a file name cannot inject terminal control sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_message(message: str) -> None:
    """Print `message` as one line on standard error, above any progress bar."""
    tqdm.write(escape_unprintable(message), sys.stderr)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`, for example "2 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def create_progress_bar(total: float | None, unit: str, **tqdm_options: Any) -> tqdm[Any]:
    """Return a progress bar that is displayed only if standard error is a terminal."""
    return tqdm(total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True, **tqdm_options)


def track_progress[Item](items: Iterable[Item], total: int, unit: str) -> Iterator[Item]:
    """Yield `items`, and count them on a progress bar."""
    with create_progress_bar(total, unit) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()


@dataclass(frozen=True)
class CsvTable:
    """A CSV layout: the column names, and a function that converts one record into rows."""

    columns: Iterable[str]
    build_rows: Callable[[JsonObject], Iterable[JsonObject]] = lambda record: [record]

    def format_records(self, records: Iterable[JsonObject]) -> Iterator[str]:
        """Yield the header line, and then the CSV text of each of `records`."""
        columns = list(self.columns)
        yield _format_csv_rows([columns])
        for record in records:
            rows = self.build_rows(record)
            yield _format_csv_rows([_format_cell(row.get(column)) for column in columns] for row in rows)


def _format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, bool | list | dict):
        value = _JSON_ENCODER.encode(value)
    return _FORMULA_START_PATTERN.sub("'", value) if isinstance(value, str) else value


def write_records(
    records: Iterable[JsonObject],
    output_format: str | None = None,
    table: CsvTable | None = None,
    output_path: Path | None = None,
) -> None:
    """Stream `records` to `output_path`, or to standard output if it is None.

    `output_format` defaults to CSV for a `.csv` path and to JSON Lines otherwise. If `table` is None, the CSV columns
    are the fields of the first record. The file is opened only after the first record is available, so an early
    failure does not create it.
    """
    records = iter(records)
    first_records = list(islice(records, 1))
    records = chain(first_records, records)
    if not output_format and output_path:
        output_format = output_path.suffix.lower()[1:]
    if output_format != "csv":
        lines: Iterable[str] = (f"{_JSON_ENCODER.encode(record)}\n" for record in records)
    elif table or first_records:
        lines = (table or CsvTable(list(first_records[0]))).format_records(records)
    else:
        lines = []
    with _open_record_stream(output_path) as stream:
        suspend_progress_bar = tqdm.external_write_mode if stream.isatty() else nullcontext
        for line in lines:
            with suspend_progress_bar():
                # An undecodable byte in a file name is a lone surrogate, which becomes a valid JSON escape here.
                stream.write(line.encode(errors="backslashreplace"))
                stream.flush()


def _open_record_stream(path: Path | None) -> AbstractContextManager[BinaryIO]:
    """An existing file is replaced only on success. A new file is written directly, to retain an aborted run's work."""
    if path is None:
        return nullcontext(sys.stdout.buffer)
    return open_atomically(path) if path.exists() else path.open("wb")


class FileWriter:
    """Writes output files. It never replaces one of `input_paths`, and replaces other files only with `overwrite`."""

    def __init__(self, overwrite: bool, input_paths: Iterable[str | Path] = ()) -> None:
        self._overwrite = overwrite
        self._input_paths = input_paths

    @cached_property
    def _input_ids(self) -> set[FileId]:
        file_ids = set()
        for path in self._input_paths:
            with suppress(OSError):
                file_ids.add(get_file_id(path))
        return file_ids

    def check_writable(self, path: Path) -> None:
        """Raise `RequestError` if `path` is an existing file that must not be replaced."""
        if path.is_file():
            if get_file_id(path) in self._input_ids:
                raise RequestError("output_exists", f"{path} is an input; choose another output path")
            if not self._overwrite:
                raise RequestError("output_exists", f"{path} exists; choose another output path, or add --overwrite")

    def write_file(self, path: Path, content: bytes, *, private: bool = False) -> None:
        """Write `content` to `path` atomically. A `private` file is created with mode 0600."""
        self.check_writable(path)
        write_atomically(path, content, permissions=OWNER_ONLY if private else None)


def get_file_id(path: str | Path) -> FileId:
    """Return the device and inode numbers of `path`, which all links to one file share."""
    stat_result = Path(path).stat()
    return stat_result.st_dev, stat_result.st_ino
