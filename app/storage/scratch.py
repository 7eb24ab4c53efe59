"""Temporary copies of the gallery for backup and restore. Erasure does not apply to them, so they must not persist.

The process that creates a copy locks its directory, and records the location in a marker file in the data directory.
If that process is killed, the service or the next command finds the unlocked copy and deletes it.
"""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from facespace.models.paths import path_exists

_SCRATCH_PREFIX = ".facespace-"
_MARKER_SUFFIX = ".parent"
_DATABASE_FILENAME = "backup.db"


@contextmanager
def create_scratch_path(parent: Path, data_dir: Path) -> Iterator[Path]:
    """Yield a database path in a new owner-only directory under `parent`, and delete the directory on exit."""
    remove_abandoned_copies(parent)
    scratch_directory = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    marker_path = data_dir / f"{scratch_directory.name}{_MARKER_SUFFIX}"
    try:
        with FileLock(scratch_directory / "lock"):
            with suppress(OSError):  # A backup must succeed even if `data_dir` is full or read-only.
                data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                marker_path.write_bytes(os.fsencode(parent.resolve()))
            yield scratch_directory / _DATABASE_FILENAME
    finally:
        shutil.rmtree(scratch_directory, ignore_errors=True)
        with suppress(OSError):
            if not path_exists(scratch_directory):
                marker_path.unlink()


def remove_abandoned_copies(directory: Path) -> None:
    """Delete the scratch directories that are in `directory`, or that its marker files refer to.

    A scratch directory is skipped if it is locked, belongs to another user or is on an unmounted file system.
    """
    for name in glob.glob(f"{_SCRATCH_PREFIX}*", root_dir=directory):  # noqa: PTH207  (Path.glob can raise EACCES.)
        path = directory / name
        with suppress(OSError):  # This includes `filelock.Timeout`.
            if path.suffix != _MARKER_SUFFIX:
                _remove_if_unlocked(path)
                continue
            parent = Path(os.fsdecode(path.read_bytes()))
            if parent.is_absolute() and parent.is_dir():
                scratch_directory = parent / path.stem
                _remove_if_unlocked(scratch_directory)
                if not path_exists(scratch_directory):
                    path.unlink()


def _remove_if_unlocked(scratch_directory: Path) -> None:
    # The database file shows that facespace created the directory, and that its creator has already acquired the lock.
    if any(scratch_directory.glob(f"{_DATABASE_FILENAME}*")):
        with FileLock(scratch_directory / "lock", blocking=False):
            pass  # Release the lock before deleting, because Windows cannot delete an open file.
        shutil.rmtree(scratch_directory)
