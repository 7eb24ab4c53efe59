"""File system checks that raise `PermissionError` for a path in an unreadable directory.

`Path.exists`, `Path.is_file` and `Path.is_dir` return False for such a path, as if it were missing.
"""

import os
import stat
from pathlib import Path


def path_exists(path: Path) -> bool:
    return _stat_if_exists(path) is not None


def is_regular_file(path: Path) -> bool:
    status = _stat_if_exists(path)
    return status is not None and stat.S_ISREG(status.st_mode)


def _stat_if_exists(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError, NotADirectoryError:
        return None
