"""Opens the database for a local gallery command. A command can run alongside `facespace serve`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from facespace.app.cli.data_directory import has_database
from facespace.app.cli.options import StorageMode, load_settings
from facespace.app.gallery.records import GalleryRecords
from facespace.app.settings import Settings
from facespace.app.storage import versions
from facespace.app.storage.database import Database


@contextmanager
def open_local_database(data_dir: str | None, storage_mode: StorageMode) -> Iterator[tuple[Settings, Database]]:
    """Yield the settings and the migrated database of `data_dir`. It has an active model.

    The configured model and matcher are registered only in a new database, so a command never replaces the ones that
    a service was started with.
    """
    settings = load_settings({"data_dir": data_dir})
    is_required = storage_mode == "required" or (storage_mode == "optional" and bool(data_dir))
    with ExitStack() as stack:
        if not has_database(settings, required=is_required) and storage_mode == "optional":
            temp_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="facespace-"))
            settings = settings.model_copy(update={"data_dir": Path(temp_directory)})
        database = stack.enter_context(closing(Database.from_settings(settings)))
        database.migrate()
        with database.begin_read() as connection:
            active_id = versions.get_active_id(connection)
        if not active_id:
            from facespace.app.gallery.startup import StartupModel  # Imported lazily, because it loads Numba.

            StartupModel.from_settings(settings).register(database)
        yield settings, database


@contextmanager
def open_local_records(data_dir: str | None, storage_mode: StorageMode) -> Iterator[GalleryRecords]:
    with open_local_database(data_dir, storage_mode) as (settings, database):
        yield GalleryRecords(settings, database)
