"""Streams files and directories as request bodies, with a progress bar and without temporary files."""

import io
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from facespace.app.cli.files.inputs import collect_inputs
from facespace.app.cli.files.outputs import create_progress_bar
from facespace.app.errors import RequestError
from facespace.app.jobs.zip_names import escape_undecoded_bytes

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class FileStream:
    """The content of `path` in chunks. Each iteration restarts at offset 0, so a request can be retried."""

    path: Path

    def __iter__(self) -> Iterator[bytes]:
        with (
            self.path.open("rb") as file,
            create_progress_bar(self.path.stat().st_size, "B", unit_scale=True, desc="sending") as progress_bar,
        ):
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
                progress_bar.update(len(chunk))


class DirectoryZipStream:
    """A zip archive of the images in `directory`, with the directory's name as the top-level entry.

    Each iteration generates the archive again, and records the unreadable files in `read_errors` by entry name.
    """

    def __init__(self, directory: Path) -> None:
        self._inputs = collect_inputs([str(directory)])
        # Strip leading dots, because the service skips all files in a hidden directory.
        root_name = Path(os.path.abspath(directory)).name.lstrip(".")  # noqa: PTH100
        # Escape backslashes, which the service treats as separators, and bytes that are not valid UTF-8.
        self.entry_names = [
            escape_undecoded_bytes(Path(root_name, input_file.relative_path).as_posix().replace("\\", "%5C"))
            for input_file in self._inputs
        ]
        self.read_errors: dict[str, RequestError] = {}

    def __iter__(self) -> Iterator[bytes]:
        buffer = _UnseekableBuffer()
        self.read_errors.clear()
        with (
            zipfile.ZipFile(buffer, "w") as archive,
            create_progress_bar(len(self._inputs), "image", desc="sending") as progress_bar,
        ):
            for entry_name, input_file in zip(self.entry_names, self._inputs, strict=True):
                try:
                    archive.writestr(zipfile.ZipInfo(entry_name), input_file.read_bytes())
                    yield buffer.drain_bytes()
                except RequestError as error:
                    self.read_errors[entry_name] = error
                progress_bar.update()
        yield buffer.drain_bytes()


class _UnseekableBuffer(io.RawIOBase):
    """A write buffer without `seek`, which forces `zipfile` to write each entry sequentially."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        self._chunks.append(data)
        return len(data)

    def drain_bytes(self) -> bytes:
        """Return the buffered bytes and clear the buffer."""
        content = b"".join(self._chunks)
        self._chunks.clear()
        return content
