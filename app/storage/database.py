"""Connections and transactions. Writers are serialised, so a write transaction sees no concurrent changes."""

import errno
import os
import sqlite3
import sys
import threading
import time
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import sqlalchemy
from filelock import FileLock
from sqlalchemy import URL, ColumnElement, Connection, Row, Table, case, exc, func, select

from facespace.app.errors import RequestError
from facespace.app.settings import Settings, parse_postgresql_url
from facespace.app.storage.schema import PAGE_BYTES, REVISION, name_rules, state
from facespace.app.storage.scratch import remove_abandoned_copies
from facespace.core.errors import FacespaceError

TIMEOUT_S = 20  # Maximum wait for a lock or a pooled connection.
_RESPONSE_TIMEOUT_S = TIMEOUT_S + 5  # Maximum wait for a PostgreSQL statement, which may include a wait for a lock.
_CHECKPOINT_BUSY_TIMEOUT_MS = 250  # Short, because writers are blocked while a checkpoint waits.
_CHECKPOINT_RETRY_INTERVAL_S = 0.02
_LOCK_POLL_INTERVAL_S = 0.005
_MIN_SQLITE_VERSION = (3, 26)

_SQLITE_PRAGMAS = (
    f"PRAGMA page_size = {PAGE_BYTES}",
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = FULL",
    "PRAGMA fullfsync = ON",  # On macOS, a plain fsync does not flush the drive's write cache.
    "PRAGMA secure_delete = ON",
    "PRAGMA temp_store = MEMORY",
    f"PRAGMA journal_size_limit = {64 << 20}",
)
# The timeouts are set per transaction, because PgBouncer may run the next transaction in another session.
_POSTGRESQL_TIMEOUTS = f"SET LOCAL lock_timeout = '{TIMEOUT_S}s'; SET LOCAL idle_in_transaction_session_timeout = '60s'"
_POSTGRESQL_BEGIN_READ = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_POSTGRESQL_TIMEOUTS}"
# A stricter isolation level would take the snapshot before the lock is granted, and miss the previous writer's commit.
_POSTGRESQL_BEGIN_WRITE = (
    f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_POSTGRESQL_TIMEOUTS}; "
    f"SELECT pg_advisory_xact_lock({int.from_bytes(b'facespac')})"
)
_POSTGRESQL_DEFAULTS = {  # These timeouts detect an unreachable server within seconds.
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "client_encoding": "utf8",
    "application_name": "facespace",
}
_POSTGRESQL_DISK_FULL = "53100"

type Record = Row[*tuple[Any, ...]]


class StorageError(RequestError):
    """A database or disk failure. `cause` is the first line of the driver's message, which contains no row values."""

    def __init__(self, error: BaseException | str = "") -> None:
        sqlite_code = getattr(error, "sqlite_errorcode", None)
        self.cause = str(error).partition("\n")[0]
        self.is_corrupt = sqlite_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        self.is_disk_full = (
            getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            or sqlite_code == sqlite3.SQLITE_FULL
            or getattr(error, "sqlstate", None) == _POSTGRESQL_DISK_FULL
        )
        if self.is_disk_full:
            super().__init__("storage_full", "the service's disk is full; free some space and try again")
        else:
            super().__init__(
                "storage_unavailable", "the database is unreachable, busy or cannot be written; try again shortly"
            )


@contextmanager
def acquire_lock(lock: threading.Lock, purpose: str) -> Iterator[None]:
    """Hold `lock`, or raise `StorageError` after `TIMEOUT_S`: its holder may be blocked on an unresponsive database."""
    if not lock.acquire(timeout=TIMEOUT_S):
        raise StorageError(f"timed out after {TIMEOUT_S} s waiting to {purpose}")
    try:
        yield
    finally:
        lock.release()


class Database:
    def __init__(self, url: URL, **connect_args: object) -> None:
        """Create an engine for `url`. `connect_args` are passed to the driver."""
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._engine = sqlalchemy.create_engine(
            url,
            connect_args=connect_args,
            # Statement caching is disabled here and in SQLite, because it would retain names in bound parameters.
            query_cache_size=0,
            hide_parameters=True,
            pool_pre_ping=not self.is_sqlite,
            pool_timeout=TIMEOUT_S,
        )
        if self.is_sqlite:
            sqlalchemy.event.listen(self._engine, "connect", _configure_sqlite_connection)
        else:
            from facespace.app.storage.postgresql import install_timed_connections  # psycopg is slow to import.

            install_timed_connections(self._engine)
        self._closed = False
        self._write_lock = threading.Lock()  # Queues this process's writers before they check out a connection.
        self._file_lock = _create_file_lock(Path(url.database or "")) if self.is_sqlite else None
        # A previous process may have crashed between an erasure and its checkpoint.
        self._needs_checkpoint = self.is_sqlite

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        remove_abandoned_copies(settings.data_dir)
        if settings.database_url is None:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            return cls.from_sqlite_file(settings.sqlite_file)
        url = parse_postgresql_url(settings.database_url.get_secret_value())
        # Pass libpq's parameters directly to the driver, because SQLAlchemy would validate them by different rules.
        url_parameters = {name: value for name, value in url.query.items() if isinstance(value, str)}
        connect_args = _POSTGRESQL_DEFAULTS | url_parameters
        # Prepared statements are disabled, because they belong to a session, which PgBouncer does not preserve.
        return cls(url.difference_update_query(url_parameters), **connect_args, prepare_threshold=None)

    @classmethod
    def from_sqlite_file(cls, path: Path) -> Self:
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
            min_version = ".".join(map(str, _MIN_SQLITE_VERSION))
            raise FacespaceError(
                f"this Python has SQLite {sqlite3.sqlite_version}; facespace needs {min_version} or newer"
            )
        if not path.exists():
            path.touch(0o600)  # SQLite creates its WAL and shared memory files with the same mode.
        return cls(
            URL.create("sqlite", database=str(path)), isolation_level=None, timeout=TIMEOUT_S, cached_statements=0
        )

    def close(self) -> None:
        self._closed = True
        self._engine.pool.dispose()

    def migrate(self) -> None:
        """Upgrade the schema, and convert the stored names to this Unicode version. If both are current, only read."""
        with self.begin_read() as connection:
            if _is_up_to_date(connection):
                return
        # Alembic is imported lazily, because it is slow to import.
        import alembic.command
        import alembic.config

        with self.begin_write(is_bulk=True) as connection:
            config = alembic.config.Config(attributes={"connection": connection})
            config.set_main_option("script_location", "facespace.app.storage:migrations")
            try:
                alembic.command.upgrade(config, "head")
            except alembic.util.CommandError as error:
                raise FacespaceError("the data was written by a later release of facespace; upgrade") from error

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        """Open a transaction that reads a consistent snapshot."""
        with self._connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else _POSTGRESQL_BEGIN_READ)
            yield connection

    @contextmanager
    def begin_write(self, *, is_bulk: bool = False) -> Iterator[Connection]:
        """Open an exclusive write transaction, which commits atomically and durably unless the block raises.

        If `is_bulk` is true, its statements have no response timeout, because they may rewrite entire tables.
        """
        with self._acquire_write_lock(), self._connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _POSTGRESQL_BEGIN_WRITE)
            if is_bulk:
                self._set_response_timeout(connection, None)
            yield connection
            connection.commit()

    def truncate_wal(self) -> None:
        """Remove deleted data from SQLite's write-ahead log. After a failure, `retry_wal_truncation` completes it."""
        deadline = time.monotonic() + TIMEOUT_S
        while self.is_sqlite and not self._try_checkpoint():
            if time.monotonic() > deadline:
                raise RequestError(
                    "erasure_pending",
                    "the records are deleted, but a long read transaction such as a backup retains their bytes in the "
                    "write-ahead log; the service truncates the log as soon as that transaction ends",
                )
            time.sleep(_CHECKPOINT_RETRY_INTERVAL_S)

    def retry_wal_truncation(self) -> None:
        if self._needs_checkpoint:
            self._try_checkpoint()

    def _try_checkpoint(self) -> bool:
        """Checkpoint and truncate the write-ahead log. Return False if a reader blocked the checkpoint."""
        self._needs_checkpoint = True
        with self._acquire_write_lock(), self._connect() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_CHECKPOINT_BUSY_TIMEOUT_MS}")
            try:
                is_busy = bool(connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar())
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * TIMEOUT_S}")
            self._needs_checkpoint = is_busy
        return not is_busy

    @contextmanager
    def _acquire_write_lock(self) -> Iterator[None]:
        """Serialise writes and checkpoints across threads and, on SQLite, across processes.

        Before 3.51.3, SQLite can corrupt the database if a checkpoint starts while another connection commits. Its
        built-in locks allow that race, so every write and checkpoint also acquires a separate file lock.
        """
        with acquire_lock(self._write_lock, "write"), ExitStack() as stack:
            try:
                if self._file_lock:
                    stack.enter_context(self._file_lock)
            except OSError as error:  # This includes `filelock.Timeout`.
                raise StorageError(error) from None
            yield

    def _set_response_timeout(self, connection: Connection, timeout_s: float | None) -> None:
        if not self.is_sqlite:
            driver_connection: Any = connection.connection.driver_connection
            driver_connection.response_timeout_s = timeout_s

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                self._set_response_timeout(connection, _RESPONSE_TIMEOUT_S)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            raise StorageError(getattr(error, "orig", error)) from None
        finally:
            # Check `_closed` after the connection is released, so that a thread that outlives `close` cannot leave
            # one in the disposed pool.
            if self._closed:
                self.close()


def _is_up_to_date(connection: Connection) -> bool:
    return (
        sqlalchemy.inspect(connection).has_table(name_rules.name)
        and connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == REVISION
        and connection.scalar(select(name_rules)) == unicodedata.unidata_version
    )


def _configure_sqlite_connection(connection: sqlite3.Connection, connection_record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(pragma)


def _create_file_lock(database_path: Path) -> FileLock:
    def chown_to_database_owner(descriptor: int) -> None:
        """Match the database's owner, as SQLite does, so that a command run as root does not lock the service out."""
        if sys.platform != "win32" and os.geteuid() == 0:
            owner_uid = database_path.stat().st_uid
            if owner_uid:
                with suppress(OSError):
                    os.fchown(descriptor, owner_uid, -1)

    return FileLock(
        f"{database_path}.lock",
        TIMEOUT_S,
        0o600,
        poll_interval=_LOCK_POLL_INTERVAL_S,
        on_acquired=chown_to_database_owner,
    )


def read_state_row(connection: Connection) -> Record:
    return connection.execute(select(state)).one()


def count_rows(connection: Connection, table: Table, *conditions: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).select_from(table).where(*conditions)).scalar_one()


def allocate_sequence_number(connection: Connection) -> int:
    """Return a strictly increasing number. It tracks Unix time in microseconds, so none is reused after a restore."""
    return allocate_sequence_numbers(connection, 1)[0]


def allocate_sequence_numbers(connection: Connection, count: int) -> range:
    """Return the next `count` values of `allocate_sequence_number`."""
    now_us = time.time_ns() // 1000
    first_value = case((state.c.sequence_number < now_us, now_us), else_=state.c.sequence_number + 1)
    connection.execute(state.update().values(sequence_number=first_value + (count - 1)))
    # A separate SELECT is used because RETURNING requires SQLite 3.35.
    last_value = connection.execute(select(state.c.sequence_number)).scalar_one()
    return range(last_value + 1 - count, last_value + 1)


def secure_delete_rows(connection: Connection, table: Table, condition: ColumnElement[bool]) -> int:
    """Delete the rows of `table` that match `condition`, and return their count.

    Use this for tables that contain names. On SQLite the table is then rewritten, for the reason given in schema.py.
    """
    row_count = connection.execute(table.delete().where(condition)).rowcount
    if row_count and connection.dialect.name == "sqlite":
        # Between tables with identical indexes, SQLite copies each index in order instead of rebuilding it row by row.
        ddl_query = "SELECT sql FROM main.sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type DESC"
        for ddl_statement in connection.exec_driver_sql(ddl_query, (table.name,)).scalars().all():
            connection.exec_driver_sql(ddl_statement.replace("CREATE TABLE", "CREATE TEMP TABLE"))
        for statement in (
            "INSERT INTO temp.{0} SELECT * FROM main.{0}",
            "DELETE FROM main.{0}",
            "INSERT INTO main.{0} SELECT * FROM temp.{0}",
            "DROP TABLE temp.{0}",
        ):
            connection.exec_driver_sql(statement.format(table.name))
    return row_count
