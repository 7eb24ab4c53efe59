"""Backup and restore. A backup is an SQLite database with the service's schema, so migrations apply to it too."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from alembic.migration import MigrationContext
from sqlalchemy import Connection, Table, select

from facespace.app.gallery import activation
from facespace.app.storage import matchers, schema, versions
from facespace.app.storage.database import Database, StorageError, allocate_sequence_number, count_rows, read_state_row
from facespace.app.storage.scratch import create_scratch_path
from facespace.core.errors import FacespaceError, InvalidModelError
from facespace.models.atomic_write import commit_file

# Rows per batch, with the tables in foreign key order. Jobs are not backed up, and neither are their zip files.
_TABLE_BATCH_SIZES = {
    schema.state: 1,
    schema.collections: 10_000,
    schema.collection_keys: 10_000,
    schema.people: 10_000,
    schema.person_metadata: 1000,
    schema.faces: 10_000,
    schema.image_ids: 10_000,
    schema.pixels: 500,
    schema.templates: 2000,
    schema.parts: 1,
    schema.matchers: 1,
    schema.versions: 1000,
}


@dataclass(frozen=True)
class BackupSummary:
    person_count: int
    face_count: int
    model_count: int

    @classmethod
    def from_database(cls, connection: Connection) -> Self:
        return cls(*(count_rows(connection, table) for table in (schema.people, schema.faces, schema.versions)))

    def __str__(self) -> str:
        return f"{self.person_count} people, {self.face_count} faces and {self.model_count} models"


def create_backup(database: Database, path: Path, data_dir: Path) -> BackupSummary:
    """Write a consistent snapshot of `database` to `path`, atomically. `data_dir` tracks the temporary file."""
    with create_scratch_path(path.parent, data_dir) as temp_path:
        with closing(Database.from_sqlite_file(temp_path)) as backup:
            backup.migrate()
            with backup.begin_write() as target:
                expected_revision = _get_schema_revision(target)
                _delete_all_rows(target)
            with database.begin_read() as source:
                if _get_schema_revision(source) != expected_revision or not read_state_row(source).active:
                    raise FacespaceError(
                        "this release has not served from that database; check FACESPACE_DATABASE_URL, "
                        "and back up with the release that the service runs"
                    )
                # Commit each batch. In one transaction the WAL would grow as large as the database, and lookups in it
                # would become slower with every page.
                for table, rows in _read_batches(source):
                    with backup.begin_write() as target:
                        target.execute(table.insert(), rows)
                summary = BackupSummary.from_database(source)
            backup.truncate_wal()  # Closing also checkpoints the WAL, but fails silently if the disk is full.
        commit_file(temp_path, path)
    return summary


def restore_backup(database: Database, path: Path, data_dir: Path, *, replace: bool) -> BackupSummary:
    """Load the backup at `path` in one transaction, so that a running service never sees partial data.

    Unless `replace` is true, raise if `database` contains faces, collections, keys or models trained on faces.
    """
    with create_scratch_path(data_dir, data_dir) as temp_path:
        shutil.copyfile(path, temp_path)  # Migrations run on a copy, because the backup must not be modified.
        with closing(Database.from_sqlite_file(temp_path)) as backup:
            _migrate_and_verify_backup(backup, path)
            with backup.begin_read() as source, database.begin_write(is_bulk=True) as target:
                _restore_tables(source, target, replace=replace)
                summary = BackupSummary.from_database(source)
    database.truncate_wal()
    return summary


def _restore_tables(source: Connection, target: Connection, *, replace: bool) -> None:
    """Replace the rows of `target` with those of `source`.

    Models that were not trained on the gallery are retained, because clients may have stored codes from them. The
    startup matcher is retained too.
    """
    trained_on_gallery = schema.versions.c.last_face > 0
    if not replace:
        existing = BackupSummary.from_database(target)
        has_collections = count_rows(target, schema.collections) > 1 or count_rows(target, schema.collection_keys)
        if existing.face_count or has_collections or versions.list_version_ids(target, trained_on_gallery):
            raise FacespaceError(
                f"the database contains {existing}; add --replace to erase its collections "
                "and the models trained on them"
            )
    previous_state = read_state_row(target)
    sface = matchers.load_weights(target, previous_state.startup_matcher)
    retained_versions = [
        (versions.load_version(target, model_id), versions.get_record(target, model_id).origin)
        for model_id in reversed(versions.list_version_ids(target, ~trained_on_gallery))
    ]
    _delete_all_rows(target)
    for table, rows in _read_batches(source):
        target.execute(table.insert(), rows)
    is_behind = schema.state.c.sequence_number < previous_state.sequence_number
    target.execute(schema.state.update().where(is_behind).values(sequence_number=previous_state.sequence_number))
    target.execute(schema.state.update().values(restored=allocate_sequence_number(target)))
    for version, origin in retained_versions:
        versions.add_external_version(target, version, origin)
    if previous_state.startup_model_id:  # A service may be running, and must keep its configured matcher.
        activation.register_startup_matcher(target, sface)


def _get_schema_revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def _delete_all_rows(connection: Connection) -> None:
    for table in reversed(schema.metadata.sorted_tables):
        connection.execute(table.delete())


def _read_batches(source: Connection) -> Iterator[tuple[Table, list[dict[str, Any]]]]:
    """Yield (table, rows) pairs. Each row is indexed by column key, as `Table.insert` expects, not by column name."""
    for table, batch_size in _TABLE_BATCH_SIZES.items():
        column_keys = table.columns.keys()
        for rows in source.execute(select(table).execution_options(yield_per=batch_size)).partitions():
            yield table, [dict(zip(column_keys, row, strict=True)) for row in rows]


def _migrate_and_verify_backup(backup: Database, path: Path) -> None:
    corruption_error = FacespaceError(f"{path} is damaged, or is not a facespace backup; nothing was changed")
    try:
        backup.migrate()
        with backup.begin_read() as connection:
            model_ids = connection.scalars(select(schema.versions.c.id)).all()
            if (
                connection.exec_driver_sql("PRAGMA integrity_check").scalar() != "ok"
                or read_state_row(connection).active not in model_ids
                or any(versions.load_version(connection, model_id).id != model_id for model_id in model_ids)
            ):
                raise corruption_error
    except InvalidModelError as error:
        raise corruption_error from error
    except StorageError as error:
        raise error if error.is_disk_full else corruption_error from None
