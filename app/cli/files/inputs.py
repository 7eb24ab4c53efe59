"""Expands the paths on the command line into a list of input images."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from facespace.app.cli.errors import make_unreadable_file_error
from facespace.app.cli.files.outputs import FileId, format_count, get_file_id, print_message
from facespace.app.errors import RequestError, make_too_large_error
from facespace.app.limits import IMAGE_SUFFIXES, MAX_IMAGE_BYTES, is_system_name
from facespace.core.errors import FacespaceError

STDIN_PATH = "-"


@dataclass(frozen=True, slots=True)
class InputFile:
    path: str  # Not normalised, so that records show the path as the user typed it.
    relative_path_offset: int  # The index in `path` at which `relative_path` starts.
    scan_error: OSError | None = None  # Set if `path` is an unreadable directory or a broken link.

    @property
    def relative_path(self) -> str:
        """The path relative to the directory argument, or the base name of a file argument."""
        return self.path[self.relative_path_offset :]

    def read_bytes(self) -> bytes:
        """Return the content. Raise `RequestError` if it is unreadable, empty or larger than `MAX_IMAGE_BYTES`."""
        try:
            if self.scan_error:
                raise self.scan_error
            if self.path == STDIN_PATH:
                return _read_with_size_limit(sys.stdin.buffer, 0)
            with open(self.path, "rb") as file:  # noqa: PTH123
                return _read_with_size_limit(file, os.fstat(file.fileno()).st_size)
        except OSError as error:
            raise make_unreadable_file_error(error) from error


def _read_with_size_limit(file: IO[bytes], size_bytes: int) -> bytes:
    """Read `file`, or reject it unread if `size_bytes` exceeds the limit. `size_bytes` is 0 for a pipe."""
    if size_bytes > MAX_IMAGE_BYTES:
        raise make_too_large_error()
    content = file.read(size_bytes or MAX_IMAGE_BYTES + 1)
    if len(content) > MAX_IMAGE_BYTES:
        raise make_too_large_error()
    if not content:
        raise RequestError("missing_image", "the file is empty")
    return content


def collect_inputs(paths: Sequence[str], excluded_directories: Iterable[Path] = ()) -> list[InputFile]:
    """Return the files in `paths`, with each directory replaced by its images, recursively and sorted by name.

    Subdirectories in `excluded_directories` are skipped. The list is complete before processing starts, so an output
    of the command cannot become one of its inputs.
    """
    inputs: list[InputFile] = []
    skipped_count = 0
    excluded_ids = [get_file_id(directory) for directory in excluded_directories if directory.is_dir()]
    for path in paths:
        if path == STDIN_PATH or not os.path.isdir(path):  # noqa: PTH112
            inputs.append(InputFile(path, max(len(path) - len(Path(path).name), 0)))
            continue
        relative_path_offset = len(os.path.join(path, ""))  # noqa: PTH118
        for file_path, scan_error in _walk_directory(path, excluded_ids):
            if scan_error or file_path.lower().endswith(IMAGE_SUFFIXES):
                inputs.append(InputFile(file_path, relative_path_offset, scan_error))
            else:
                skipped_count += 1
    if skipped_count:
        print_message(f"skipped {format_count(skipped_count, 'file')} without an image extension")
    if not inputs:
        raise FacespaceError(
            f"no image files found in {', '.join(map(repr, paths))}; supported extensions: {' '.join(IMAGE_SUFFIXES)}"
        )
    return inputs


def _walk_directory(directory: str, excluded_ids: Collection[FileId]) -> Iterator[tuple[str, OSError | None]]:
    """Yield `(path, error)` for each regular file or unreadable entry under `directory`.

    Symbolic links are followed unless they point to an ancestor directory. Pipes and devices are skipped, because
    reading one can block indefinitely.
    """
    try:
        excluded_ids = [*excluded_ids, get_file_id(directory)]
        with os.scandir(directory) as unsorted_entries:
            entries = sorted(unsorted_entries, key=lambda entry: entry.name)
    except OSError as error:
        yield directory, error
        return
    for entry in entries:
        if is_system_name(entry.name):
            continue
        try:
            if entry.is_file():
                yield entry.path, None
            elif get_file_id(entry.path) not in excluded_ids and entry.is_dir():
                yield from _walk_directory(entry.path, excluded_ids)
        except OSError as error:  # The entry is a broken symbolic link.
            yield entry.path, error if entry.name.lower().endswith(IMAGE_SUFFIXES) else None
