"""Atomic file output: a path holds either its previous content or the complete new content, never a part of it."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

OWNER_ONLY = 0o600


@contextmanager
def open_atomically(
    path: Path, *, permissions: int | None = None, overwrite: bool = True, durable: bool = True
) -> Iterator[BinaryIO]:
    """Yield a temporary file that becomes `path` when the block ends, and is deleted if the block raises.

    `permissions` defaults to those of the replaced file, else to the umask's. `overwrite` and `durable` are those of
    `commit_file`. Symbolic links are followed. A device or pipe, such as /dev/stdout, is written directly.
    """
    try:
        file_mode = path.stat().st_mode
    except FileNotFoundError:
        pass
    else:
        if not stat.S_ISREG(file_mode):
            with path.open("wb") as file:
                yield file
            return
        permissions = stat.S_IMODE(file_mode) if permissions is None else permissions
    resolved_path = path.resolve()
    temp_path = resolved_path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        temp_path.touch(0o666 if permissions is None else OWNER_ONLY, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with temp_path.open("wb") as file:
            yield file
        commit_file(temp_path, resolved_path, permissions=permissions, overwrite=overwrite, durable=durable)
    finally:
        temp_path.unlink(missing_ok=True)


def write_atomically(
    path: Path, content: bytes, *, permissions: int | None = None, overwrite: bool = True, durable: bool = True
) -> None:
    """Write `content` to `path`. The options are those of `open_atomically`."""
    with open_atomically(path, permissions=permissions, overwrite=overwrite, durable=durable) as file:
        file.write(content)


def commit_file(
    temp_path: Path, path: Path, *, permissions: int | None = None, overwrite: bool = True, durable: bool = True
) -> None:
    """Publish the complete file `temp_path` as `path`, which must be on the same file system.

    Without `overwrite`, raise `FileExistsError` if `path` exists, so that one of several concurrent writers succeeds.
    With `durable`, the result also survives a power failure.
    """
    with temp_path.open("r+b") as file:
        if permissions is not None:
            with _suppress_errors(errno.EPERM, errno.ENOTSUP):  # FAT and some network file systems have no modes.
                temp_path.chmod(permissions)
        if durable:
            os.fsync(file.fileno())
    if overwrite:
        temp_path.replace(path)
    else:
        path.hardlink_to(temp_path)
    if durable:
        sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Call fsync on `directory`, so that a new entry in it survives a power failure."""
    # Windows cannot open a directory, and some network file systems cannot synchronise one.
    with _suppress_errors(errno.EACCES, errno.EINVAL):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _suppress_errors(*error_numbers: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in error_numbers:
            raise
