"""Protects the user's original images from `--overwrite`."""

import hashlib
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from facespace.app.cli.files.inputs import STDIN_PATH
from facespace.app.cli.files.outputs import FileId, get_file_id
from facespace.app.errors import RequestError

_MANIFEST_NAME = ".facespace.sha256"


class OriginalsGuard:
    """Refuses to replace a file under an input directory or beside an input, unless facespace wrote it.

    In those directories, a hidden manifest lists a digest of the name and content of each output. An output that was
    edited afterwards no longer matches, and is protected like an original. Instances are thread-safe.
    """

    def __init__(self, argument_paths: Sequence[str], input_paths: Sequence[str]) -> None:
        """`argument_paths` are the command's files and directories, and `input_paths` the files that they expand to."""
        self._argument_paths = argument_paths
        self._input_paths = input_paths
        self._digests_by_directory: dict[Path, set[bytes] | None] = {}
        self._lock = threading.Lock()

    def check_replaceable(self, path: Path) -> None:
        """Raise `RequestError` if `path` is an original, or is a symbolic link, which could point to one."""
        if not path.is_file():
            return
        if path.is_symlink():
            raise RequestError("output_exists", f"{path} is a symbolic link; choose another output path")
        with self._lock:
            digests = self._load_manifest(path.parent)
        if digests is not None and _compute_digest(path.name, path.read_bytes()) not in digests:
            raise RequestError(
                "output_exists",
                f"{path} is in an input's directory, and facespace did not write it; choose another output path",
            )

    def record_output(self, path: Path, content: bytes) -> None:
        """Allow a later run to replace `path` while it has `content`. Call this before writing the file."""
        with self._lock:
            digests = self._load_manifest(path.parent)
            if digests is not None and (digest := _compute_digest(path.name, content)) not in digests:
                with (path.parent / _MANIFEST_NAME).open("ab") as manifest:
                    manifest.write(b"\n" + digest)  # A leading separator isolates an entry that was written in part.
                digests.add(digest)

    def _load_manifest(self, directory: Path) -> set[bytes] | None:
        """Return the digests of the outputs in `directory`, or None if `directory` is not protected."""
        if directory not in self._digests_by_directory:
            digests: set[bytes] | None = None
            if self._is_protected(directory.resolve()):
                digests = set()
                with suppress(FileNotFoundError):
                    digests.update((directory / _MANIFEST_NAME).read_bytes().split())
            self._digests_by_directory[directory] = digests
        return self._digests_by_directory[directory]

    def _is_protected(self, directory: Path) -> bool:
        ancestor_ids = map(get_file_id, (directory, *directory.parents))
        return get_file_id(directory) in self._parent_ids or not self._tree_ids.isdisjoint(ancestor_ids)

    @cached_property
    def _parent_ids(self) -> set[FileId]:
        """The directories that contain an input, or the target of an input that is a symbolic link."""
        paths = [Path(path) for path in self._input_paths if path != STDIN_PATH]
        paths += [Path(os.path.realpath(path)) for path in paths if path.is_symlink()]
        return {get_file_id(parent) for parent in {path.parent for path in paths} if parent.is_dir()}

    @cached_property
    def _tree_ids(self) -> set[FileId]:
        """The input directories and their subdirectories, including those that are reached through symbolic links."""
        directory_ids = set()
        for argument_path in self._argument_paths:
            for directory, subdirectory_names, _ in os.walk(argument_path, followlinks=True):
                is_visited = get_file_id(directory) in directory_ids
                directory_ids.add(get_file_id(directory))
                subdirectory_names[:] = [] if is_visited else [name for name in subdirectory_names if name[0] != "."]
        return directory_ids


def _compute_digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(name) + b"\0" + content).hexdigest().encode()
