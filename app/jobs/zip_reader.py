"""Reading of images from an untrusted zip file. Entry names are used only as labels, never as file system paths."""

import contextlib
import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from facespace.app.errors import RequestError, make_too_large_error
from facespace.app.jobs.zip_names import (
    NamingOptions,
    decode_entry_name,
    escape_undecoded_bytes,
    infer_person_names,
    is_system_file,
)
from facespace.app.limits import MAX_IMAGE_BYTES
from facespace.core.errors import FacespaceError
from facespace.models.archive import ALLOWED_COMPRESSIONS, has_overlapping_entries

MAX_FILES = 200_000
_MAX_CENTRAL_DIRECTORY_BYTES = 32 << 20
_MAX_COMPRESSION_RATIO = 20
_RATIO_CHECK_THRESHOLD_BYTES = 1 << 30  # `_MAX_COMPRESSION_RATIO` applies only above this uncompressed size.
_MAX_NAME_LENGTH = 1024
_ENCRYPTED_FLAG = 1
_COMPRESSION_NAMES = {9: "Deflate64, which Explorer uses past 2 GB", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}


@dataclass(frozen=True)
class ZipEntry:
    info: zipfile.ZipInfo
    name: str
    person: str | None  # Not yet validated as a `PersonName`.
    is_system_file: bool


class ImageZipReader:
    def __init__(self, archive: zipfile.ZipFile, archive_bytes: int, naming: NamingOptions) -> None:
        self._archive = archive
        members = ((info, decode_entry_name(info, naming)) for info in archive.infolist())
        files = [(info, name) for info, name in members if not name.endswith("/")]
        if len(files) > MAX_FILES:
            raise _make_too_many_files_error()
        if has_overlapping_entries(archive.infolist(), archive_bytes):
            raise _make_corrupt_zip_error()
        uncompressed_bytes = sum(info.file_size for info, _ in files if info.file_size <= MAX_IMAGE_BYTES)
        if uncompressed_bytes > max(_RATIO_CHECK_THRESHOLD_BYTES, _MAX_COMPRESSION_RATIO * archive_bytes):
            raise FacespaceError(
                f"the zip expands to over {_MAX_COMPRESSION_RATIO} times its size; recreate it without compression"
            )
        for info, name in files:
            if info.file_size <= MAX_IMAGE_BYTES and not is_system_file(name):
                _check_compression(info)
        person_names = infer_person_names([name for _, name in files], naming)
        self.entries = [
            ZipEntry(info, escape_undecoded_bytes(name)[-_MAX_NAME_LENGTH:], person, is_system_file(name))
            for (info, name), person in zip(files, person_names, strict=True)
        ]

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: Path, naming: NamingOptions) -> Iterator[Self]:
        with _CentralDirectoryLimitedReader(io.FileIO(path)) as file:
            try:
                archive = zipfile.ZipFile(file)
            except FacespaceError:
                raise
            except Exception as error:  # `zipfile` raises many exception types on corrupt input.
                raise _make_corrupt_zip_error() from error
            file.is_directory_loaded = True
            with archive:
                yield cls(archive, path.stat().st_size, naming)

    def read_entry(self, entry: ZipEntry) -> bytes:
        """Return the uncompressed content of `entry`. This method is thread-safe."""
        info = entry.info
        if entry.is_system_file:
            raise RequestError("system_file", "this is a hidden or system file")
        if info.file_size > MAX_IMAGE_BYTES:
            raise make_too_large_error()
        try:
            with self._archive.open(info) as file:
                # Without a size argument, `zipfile` would fully decompress an entry that understates its `file_size`.
                return file.read(info.file_size + 1)
        except Exception as error:
            raise RequestError("unreadable_entry", "the entry is damaged; recreate the zip") from error


class _CentralDirectoryLimitedReader(io.BufferedReader):
    """Rejects an oversized central directory, which `zipfile` reads in one call and expands tenfold in memory."""

    is_directory_loaded = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.is_directory_loaded and size and size > _MAX_CENTRAL_DIRECTORY_BYTES:
            raise _make_too_many_files_error()
        return super().read(size)


def _check_compression(info: zipfile.ZipInfo) -> None:
    """Reject the entire zip file if `info` is encrypted or has an unsupported method, which entries usually share."""
    if info.flag_bits & _ENCRYPTED_FLAG:
        raise FacespaceError("the zip is encrypted; recreate it without a password")
    if info.compress_type not in ALLOWED_COMPRESSIONS:
        method = _COMPRESSION_NAMES.get(info.compress_type, f"method {info.compress_type}")
        hint = "recreate it with Deflate or no compression, or pass the directory to `facespace gallery import`"
        raise FacespaceError(f"the zip is compressed with {method}; {hint}")


def _make_corrupt_zip_error() -> FacespaceError:
    return FacespaceError("the zip's central directory is damaged; recreate the zip")


def _make_too_many_files_error() -> FacespaceError:
    return FacespaceError(f"the zip lists too many files; split it into zips of under {MAX_FILES:,}")
