"""The target of a command: a remote service with its key, or the local data directory."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from platformdirs import user_data_path
from pydantic import TypeAdapter, ValidationError

from facespace.app.cli.errors import format_error
from facespace.app.cli.files.outputs import print_message
from facespace.app.cli.options import (
    DATA_DIR_OPTION,
    CommandFunction,
    StorageMode,
    combine_decorators,
    describe_database,
    load_settings,
)
from facespace.app.library.collection_id import CollectionId
from facespace.app.limits import BUILTIN_MATCHER
from facespace.app.loopback import is_loopback
from facespace.core.errors import FacespaceError

# These modules are imported on use, so that a command loads only what its target needs.
if TYPE_CHECKING:
    from facespace.app.cli.remote_gallery import RemoteGallery
    from facespace.app.client.client import Client
    from facespace.app.gallery.records import GalleryRecords
    from facespace.app.gallery.service import GalleryService
    from facespace.app.library.interface import FaceAPI

type Records = GalleryRecords | RemoteGallery
type Gallery = GalleryService | RemoteGallery

MODEL_OPTION = click.option(
    "--model",
    metavar="ID|FILE",
    help="A stored version or, without --url, a model file.  [default: the active version]",
)


@dataclass(frozen=True)
class Target:
    """The values of `--url`, `--data-dir`, `--key-file` and `--collection`."""

    url: str | None
    data_dir: str | None
    key_file: Path | None
    collection: str | None = None

    @property
    def display_name(self) -> str:
        """The name of the target in confirmation prompts."""
        location = self.url or describe_database(load_settings({"data_dir": self.data_dir}))
        return f"collection {self.collection} of {location}" if self.collection else location

    @contextmanager
    def open_model(
        self, id_or_path: str | None, *, pin_version: bool = False, matcher: str | None = BUILTIN_MATCHER
    ) -> Iterator[tuple[FaceAPI, str | None]]:
        """Yield the API for the `--model` value `id_or_path`, and the model id if the value is an id.

        A local target loads the model directly, without starting a service. If `matcher` is None, it loads the
        matcher that the service uses. `pin_version` protects a stored version from eviction.
        """
        is_id = id_or_path is None or (id_or_path.isascii() and id_or_path.isalnum() and not Path(id_or_path).is_file())
        model_id = id_or_path if is_id else None
        model_path = None if is_id else id_or_path
        if self.url:
            if model_path:
                raise FacespaceError(
                    f"with --url, --model must be an id, not {model_path!r}; "
                    "upload a model file with `facespace model import`"
                )
            with self._create_client(self.url, admin=False) as client:
                yield client, model_id
        else:
            from facespace.app.cli.local import open_local_model

            with open_local_model(self.data_dir, model_id, model_path, matcher, pin_version=pin_version) as model:
                yield model, model_id

    def open_records(self, storage_mode: StorageMode = "required") -> AbstractContextManager[Records]:
        """Open the gallery for the operations that need no model. A local target loads only the database driver."""
        if self.url:
            return self._open_remote_gallery(self.url, admin=True)
        from facespace.app.cli.local_records import open_local_records

        return self._select_collection(open_local_records(self.data_dir, storage_mode))

    def open_gallery(
        self, storage_mode: StorageMode = "required", *, admin: bool = True, runs_jobs: bool = False
    ) -> AbstractContextManager[Gallery]:
        """Open the gallery for any operation. A remote target sends the admin key if `admin` is set.

        Set `runs_jobs` only in a command that waits for a job. Any other command could claim a job from a running
        service and abandon it on exit.
        """
        if self.url:
            return self._open_remote_gallery(self.url, admin=admin)
        from facespace.app.cli.local_service import open_local_service

        return self._select_collection(open_local_service(self.data_dir, storage_mode, runs_jobs=runs_jobs))

    @contextmanager
    def _select_collection[LocalT: GalleryRecords](self, manager: AbstractContextManager[LocalT]) -> Iterator[LocalT]:
        from facespace.app.storage.scope import Access

        with manager as records:
            yield records.with_access(Access(self.collection))

    @contextmanager
    def _open_remote_gallery(self, url: str, *, admin: bool) -> Iterator[RemoteGallery]:
        from facespace.app.cli.remote_gallery import RemoteGallery

        with self._create_client(url, admin=admin) as client:
            yield RemoteGallery(client.connection, self.collection)

    def _create_client(self, url: str, *, admin: bool) -> Client:
        from facespace.app.client.client import Client
        from facespace.app.client.connection import parse_url

        key = self._read_key(admin, is_local=is_loopback(parse_url(url).host))
        return Client(url, key, on_wait=lambda error: print_message(f"waiting: {format_error(error)}"))

    @property
    def _data_directory(self) -> Path:
        return Path(self.data_dir or os.environ.get("FACESPACE_DATA_DIR") or user_data_path("facespace"))

    def _read_key(self, admin: bool, *, is_local: bool) -> bytes:
        """Return the least privileged key that suffices. A key in the data directory is only used if `is_local`."""
        if self.key_file:
            return self.key_file.read_bytes()
        roles = ["admin"] if admin else ["api", "admin"]
        environment_keys = (os.environ.get(f"FACESPACE_{role.upper()}_KEY") for role in roles)
        key = os.fsencode(next(filter(None, environment_keys), ""))
        if is_local and not key:
            with suppress(FileNotFoundError, PermissionError):  # The service responds with 401 if it requires a key.
                key = (self._data_directory / f"{roles[0]}.key").read_bytes()
        return key


def add_target_options(command: Callable[..., None]) -> CommandFunction:
    """Add `--url`, `--key-file` and `--data-dir` to `command`, and pass them as a `Target` in its first argument."""

    @functools.wraps(command)
    def call_with_target(url: str | None, data_dir: str | None, key_file: Path | None, **options: Any) -> None:
        if url == "":  # An unset shell variable must not redirect the command to the local gallery.
            raise click.BadParameter("the value is empty", param_hint="--url")
        if data_dir and click.get_current_context().get_parameter_source("url") is ParameterSource.ENVIRONMENT:
            url = None  # An option overrides a variable.
        command(Target(url, data_dir, key_file), **options)

    return combine_decorators(
        click.option(
            "--url", metavar="URL", envvar="FACESPACE_URL", help="The URL of a running service.  [default: run locally]"
        ),
        click.option(
            "--key-file",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="A file that contains the key for --url.  [default: FACESPACE_API_KEY or FACESPACE_ADMIN_KEY]",
        ),
        DATA_DIR_OPTION,
    )(call_with_target)


def validate_collection_id(value: str) -> str:
    """Return `value` if it is a valid collection id. This is the parameter type of such ids."""
    try:
        return TypeAdapter[str](CollectionId).validate_python(value)
    except ValidationError:
        raise ValueError("expected 1 to 64 characters from a-z, 0-9, _ and -") from None


def add_collection_options(command: Callable[..., None]) -> CommandFunction:
    """Add the options of `add_target_options` and `--collection` to `command`."""

    @functools.wraps(command)
    def call_with_collection(target: Target, collection: str | None, **options: Any) -> None:
        command(dataclasses.replace(target, collection=collection), **options)

    help_text = "The collection to use.  [default: that of the key, or else default]"
    collection_option = click.option("--collection", type=validate_collection_id, metavar="ID", help=help_text)
    return collection_option(add_target_options(call_with_collection))
