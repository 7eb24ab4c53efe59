"""Tests of atomic file output."""

import errno
import os
import stat
import sys
from unittest.mock import Mock

import pytest

from facespace.models.atomic_write import OWNER_ONLY, open_atomically, sync_directory, write_atomically

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX file modes, links or limits")


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "old.csv"
    path.write_bytes(b"old")
    return path


def test_previous_content_is_visible_until_block_ends(existing_path):
    with open_atomically(existing_path) as file:
        file.write(b"new")
        file.flush()
        assert existing_path.read_bytes() == b"old"
    assert existing_path.read_bytes() == b"new"
    assert list(existing_path.parent.iterdir()) == [existing_path]


@requires_posix
def test_failed_write_retains_previous_content(existing_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            write_atomically(existing_path, bytes(2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert existing_path.read_bytes() == b"old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_existing_file_is_retained_without_overwrite(existing_path):
    with pytest.raises(FileExistsError):
        write_atomically(existing_path, b"new", overwrite=False)
    assert existing_path.read_bytes() == b"old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_error_names_requested_path(tmp_path):
    path = tmp_path / "missing" / "new.csv"
    with pytest.raises(FileNotFoundError) as error:
        write_atomically(path, b"new")
    assert error.value.filename == str(path)


@requires_posix
@pytest.mark.parametrize(("permissions", "expected"), [(None, 0o660), (OWNER_ONLY, 0o600)])
def test_permissions_default_to_those_of_replaced_file(existing_path, permissions, expected):
    existing_path.chmod(0o660)
    write_atomically(existing_path, b"new", permissions=permissions)
    assert stat.S_IMODE(existing_path.stat().st_mode) == expected


@requires_posix
def test_symbolic_link_is_followed(existing_path):
    link_path = existing_path.with_name("link.csv")
    link_path.symlink_to(existing_path)
    write_atomically(link_path, b"new")
    assert link_path.is_symlink()
    assert existing_path.read_bytes() == b"new"


@requires_posix
def test_pipe_is_written_directly(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    with os.fdopen(os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe_path, b"new")
        assert reader.read() == b"new"
    assert pipe_path.is_fifo()


def test_sync_directory_tolerates_directory_that_cannot_be_opened(monkeypatch, tmp_path):
    """Windows raises this error for every directory."""
    mock_open = Mock(side_effect=PermissionError(errno.EACCES, "Permission denied"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", mock_open)
        sync_directory(tmp_path)
    assert mock_open.called
