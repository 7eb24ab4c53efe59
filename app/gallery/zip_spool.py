"""The file that holds the zip archive of an import until its job ends."""

import os
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from facespace.app.errors import RequestError
from facespace.app.storage.database import StorageError
from facespace.models.atomic_write import sync_directory

_SPLIT_SIGNATURE = b"PK\x07\x08"  # The start of the first segment of a split zip file (APPNOTE 8.5.3).
_END_SIGNATURE = b"PK\x05\x06"
_ZIP64_LOCATOR_SIGNATURE = b"PK\x06\x07"
# The Zip64 locator's signature and disk count, then the end record's disk number (APPNOTE 4.3.15 and 4.3.16).
_END_RECORDS = struct.Struct("<4s12xL4xH16x")
_ZIP64_LOCATOR_BYTES = 20
_MAX_COMMENT_BYTES = 0xFFFF


@contextmanager
def create_spool_file(directory: Path) -> Iterator[IO[bytes]]:
    """Yield a new file in `directory`, accessible only to its owner. The file is deleted if the block raises."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(suffix=".zip", dir=directory, delete=False) as file:
            try:
                yield file
            except BaseException:
                with suppress(OSError):  # Flushing the buffer fails if the disk is full.
                    file.close()  # Windows cannot delete an open file.
                Path(file.name).unlink(missing_ok=True)
                raise
    except OSError as error:
        raise StorageError(error) from None


def delete_spool_file(path: Path) -> None:
    """Delete `path`. On Windows that fails while the job's process runs, and the supervisor deletes it later."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()


def validate_and_sync_zip(file: IO[bytes]) -> None:
    """Raise unless `file` is a complete zip archive, and flush it to disk so that its job survives a power failure."""
    file.flush()
    check_zip_file(Path(file.name))
    os.fsync(file.fileno())
    sync_directory(Path(file.name).parent)


def check_zip_file(path: Path) -> None:
    """Raise `not_a_zip` unless `path` is a complete zip file. Only its first bytes and its end records are read."""
    with path.open("rb") as file:
        is_complete = zipfile.is_zipfile(file)
        has_split_signature = file.read(len(_SPLIT_SIGNATURE)) == _SPLIT_SIGNATURE
        file.seek(max(0, path.stat().st_size - _END_RECORDS.size - _MAX_COMMENT_BYTES))
        tail = file.read()
    if (has_split_signature and not is_complete) or _is_last_segment(tail):
        raise RequestError(
            "not_a_zip",
            "the upload is one segment of a split zip file; join the segments with `zip -s 0 split.zip --out "
            "joined.zip`, or extract them and import the directory",
        )
    if not is_complete:
        raise RequestError(
            "not_a_zip",
            "the upload is not a complete zip file; send one that is neither truncated nor split, as the body or as "
            "the form field `file`",
        )


def _is_last_segment(tail: bytes) -> bool:
    """Return whether the end records in `tail`, the last bytes of a file, declare more than one disk."""
    padded_tail = bytes(_ZIP64_LOCATOR_BYTES) + tail
    offset = padded_tail.rfind(_END_SIGNATURE) - _ZIP64_LOCATOR_BYTES
    if not 0 <= offset <= len(padded_tail) - _END_RECORDS.size:
        return False
    signature, disk_count, disk_number = _END_RECORDS.unpack_from(padded_tail, offset)
    return bool(disk_count > 1 if signature == _ZIP64_LOCATOR_SIGNATURE else disk_number)
