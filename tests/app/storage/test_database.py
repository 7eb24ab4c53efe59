"""Tests for SQLite locking, older SQLite releases, PgBouncer, and connection settings."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import sqlalchemy

from facespace.app.gallery.backup import create_backup, restore_backup
from facespace.app.settings import Settings, parse_postgresql_url
from facespace.app.storage import database as database_module
from facespace.app.storage.database import Database, StorageError, allocate_sequence_number
from facespace.core.errors import FacespaceError
from testbed.server import ADMIN_HEADERS, ADMIN_KEY, CLIENT_KEY
from tests.support.admin_client import AdminClient, build_zip
from tests.support.cluster import PG_CTL, PGBOUNCER, PostgreSQLServer
from tests.support.service import create_test_client

sqlite_only = pytest.mark.parametrize("database_url", [None])


@pytest.fixture(scope="module")
def postgresql():
    if not (PG_CTL and PGBOUNCER and sys.platform == "linux"):
        pytest.skip("requires PostgreSQL, PgBouncer and Linux")
    with PostgreSQLServer.run_temporary() as server:
        yield server


@pytest.fixture
def sql_listeners():
    """Yield a list of callbacks, each of which is called with every SQL statement before it is executed."""
    listeners = []

    def notify_listeners(connection, cursor, statement, *args):
        for listener in listeners:
            listener(statement)

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", notify_listeners)
    yield listeners
    sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", notify_listeners)


def test_writes_and_checkpoints_are_mutually_exclusive(tmp_path, sql_listeners, monkeypatch):
    """Two `Database` objects share only files, like two processes. The second runs before SQLite takes any lock."""
    monkeypatch.setattr(database_module, "TIMEOUT_S", 0.05)
    first_database = Database.from_sqlite_file(tmp_path / "db")
    second_database = Database.from_sqlite_file(tmp_path / "db")
    fired_triggers = []

    def write_row(database):
        with database.begin_write() as connection:
            allocate_sequence_number(connection)

    def expect_blocked(trigger_sql, operation):
        def check_statement(statement):
            if trigger_sql in statement:
                sql_listeners.clear()
                with pytest.raises(StorageError):
                    operation(second_database)
                fired_triggers.append(trigger_sql)

        sql_listeners.append(check_statement)

    with contextlib.closing(first_database), contextlib.closing(second_database):
        first_database.migrate()
        expect_blocked("wal_checkpoint", write_row)
        first_database.truncate_wal()
        expect_blocked("BEGIN IMMEDIATE", Database.truncate_wal)
        write_row(first_database)
        write_row(second_database)
        second_database.truncate_wal()
    assert fired_triggers == ["wal_checkpoint", "BEGIN IMMEDIATE"]


@pytest.mark.slow
def test_killed_writer_releases_write_lock(tmp_path):
    script = (
        "import os, pathlib, sys; from facespace.app.storage.database import Database\n"
        "with Database.from_sqlite_file(pathlib.Path(sys.argv[1])).begin_write(): os._exit(9)"
    )
    assert subprocess.call([sys.executable, "-c", script, tmp_path / "db"]) == 9
    with contextlib.closing(Database.from_sqlite_file(tmp_path / "db")) as database:
        database.migrate()


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="requires root")
def test_lock_file_created_by_root_belongs_to_database_owner(tmp_path):
    (tmp_path / "db").touch()
    os.chown(tmp_path / "db", 10001, 10001)
    with contextlib.closing(Database.from_sqlite_file(tmp_path / "db")) as database:
        database.migrate()
    assert (tmp_path / "db.lock").stat().st_uid == 10001


@pytest.mark.slow
@sqlite_only
def test_statements_do_not_use_returning_clause(start_service, sql_listeners, model):
    """RETURNING requires SQLite 3.35. Alembic is exempt, because it checks the version first."""
    statements = []
    sql_listeners.append(statements.append)
    with start_service() as admin:
        trained_id = admin.enrol_and_update(0, "Ann")
        admin.request_json("POST", f"models/{model.id}/activate")
        assert admin.request_json("DELETE", "people?person=Ann&models=purge")["models"] == [trained_id]
    assert len(statements) > 50
    assert [statement for statement in statements if "RETURNING" in statement and "alembic" not in statement] == []


def test_unsupported_sqlite_version_fails_at_startup(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    with pytest.raises(FacespaceError, match=r"needs 3\.26 or newer"):
        create_test_client(tmp_path)


@pytest.mark.slow
def test_service_works_with_pgbouncer_in_transaction_mode(postgresql, tmp_path, make_image):
    keys = {"admin_key": ADMIN_KEY, "api_key": CLIENT_KEY}
    with (
        postgresql.run_pgbouncer() as url,
        create_test_client(tmp_path, ADMIN_HEADERS, database_url=url, **keys) as client,
    ):
        admin = AdminClient(client, make_image)
        results = admin.import_zip(build_zip({f"{'AB'[seed % 2]}/{seed}.png": make_image(seed) for seed in range(12)}))
        assert {result["outcome"] for result in results.values()} == {"enrolled"}
        admin.update_model()
        assert admin.request_json("DELETE", "people?person=A&models=keep")["faces"] == 6
        with contextlib.closing(Database.from_settings(Settings(data_dir=tmp_path, database_url=url))) as database:
            create_backup(database, tmp_path / "backup", tmp_path)
            assert restore_backup(database, tmp_path / "backup", tmp_path, replace=True).face_count == 6
            for begin_transaction in (database.begin_read, database.begin_write) * 4:
                with begin_transaction() as connection:
                    assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "20s"


def test_sqlite_connections_enable_fullfsync(tmp_path):
    with contextlib.closing(Database.from_sqlite_file(tmp_path / "db")) as database, database.begin_write() as writer:
        assert writer.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


@pytest.mark.slow
def test_concurrent_writes_succeed_if_default_isolation_is_serializable(postgresql, tmp_path):
    url = f"{postgresql.url}&options={quote('-c default_transaction_isolation=serializable')}"

    def allocate_numbers(_):
        numbers = []
        with contextlib.closing(Database.from_settings(Settings(data_dir=tmp_path, database_url=url))) as database:
            database.migrate()
            for _ in range(20):
                with database.begin_write() as connection:
                    assert connection.exec_driver_sql("SHOW default_transaction_isolation").scalar() == "serializable"
                    numbers.append(allocate_sequence_number(connection))
        return numbers

    with ThreadPoolExecutor(3) as executor:
        assert len(set().union(*executor.map(allocate_numbers, range(3)))) == 60


@contextlib.contextmanager
def freeze_processes(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.slow
def test_frozen_postgresql_times_out_and_recovers(postgresql, tmp_path, monkeypatch):
    def get_backend_pid():
        with database.begin_read() as connection:
            return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()

    settings = Settings(data_dir=tmp_path, database_url=postgresql.url)
    with contextlib.closing(Database.from_settings(settings)) as database:
        with database.begin_read() as connection:
            server_pid = int(connection.exec_driver_sql("SELECT pg_read_file('postmaster.pid')").scalar().split()[0])
        # The pooled connection fails its ping, and so does the attempt to replace it.
        with freeze_processes(server_pid, get_backend_pid()), pytest.raises(StorageError, match="unreachable"):
            get_backend_pid()

        monkeypatch.setattr(database_module, "_RESPONSE_TIMEOUT_S", 1)
        frozen_pid = get_backend_pid()
        with pytest.raises(StorageError), database.begin_write() as connection, freeze_processes(frozen_pid):
            connection.exec_driver_sql("SELECT 1")
        assert get_backend_pid() != frozen_pid
        with database.begin_write(is_bulk=True) as connection:
            assert connection.exec_driver_sql("SELECT 1 FROM pg_sleep(1.2)").scalar() == 1


@pytest.mark.slow
def test_url_with_encoded_hosts_connects_to_first_reachable_host(postgresql, tmp_path):
    reachable_host = quote(sqlalchemy.make_url(postgresql.url).query["host"], safe="")
    unreachable_host = quote(str(tmp_path), safe="")
    for url in (
        f"postgresql://facespace@{reachable_host}/postgres",
        f"postgresql://facespace:p%40ss@{reachable_host}:5432/postgres?connect_timeout=5",
        f"postgresql://facespace@{unreachable_host}:5433,{reachable_host}:5432/postgres?target_session_attrs=read-write",
        f"postgresql://facespace@/postgres?host={unreachable_host},{reachable_host}&port=5432",
    ):
        with (
            contextlib.closing(Database.from_settings(Settings(database_url=url))) as database,
            database.begin_read() as connection,
        ):
            assert connection.exec_driver_sql("SHOW port").scalar() == "5432"


@pytest.mark.parametrize(
    ("url_text", "expected_password", "expected_query"),
    [
        ("postgres://ann:a,b/c@h1:5432,[::1]:5433/x", "a,b/c", {"host": "h1,::1", "port": "5432,5433"}),
        ("postgresql://h1,h2:5433/x?sslmode=require", None, {"host": "h1,h2", "port": ",5433", "sslmode": "require"}),
        ("postgresql://ann:a,b/c@h1/x", "a,b/c", {}),
    ],
)
def test_comma_in_password_is_not_parsed_as_host_list(url_text, expected_password, expected_query):
    url = parse_postgresql_url(url_text)
    assert (url.password, url.database, url.query) == (expected_password, "x", expected_query)


@pytest.mark.slow
def test_port_setting_ignores_kubernetes_service_link(monkeypatch):
    monkeypatch.setenv("FACESPACE_PORT", "tcp://10.96.0.7:80")
    assert (Settings().port, Settings(port=9000).port) == (8000, 9000)
    monkeypatch.setenv("FACESPACE_PORT", "eighty")
    with pytest.raises(ValueError, match="port"):
        Settings()
