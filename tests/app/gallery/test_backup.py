"""Tests for `facespace backup` and `facespace restore`, and for the schema that they depend on."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner

from facespace.app.cli import main
from facespace.app.storage.database import Database
from facespace.app.storage.schema import metadata
from testbed.server import wait_until
from tests.support.admin_client import read_directory_bytes

# Runs the CLI, prints "copied" once the temporary copy contains the gallery, and then blocks until stdin is closed.
PAUSING_CLI_SCRIPT = """
import select, sys
from facespace.app.cli import main
from facespace.app.gallery import backup

def read_batches_and_pause(source, read_batches=backup._read_batches):
    yield from read_batches(source)
    print("copied", flush=True)
    # Poll, because Python does not handle a signal that arrives just before a blocking call until that call returns.
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass

backup._read_batches = read_batches_and_pause
main()
"""


@pytest.fixture
def run_cli(settings, database_url):
    """Return a function that invokes the CLI and returns (exit_code, output)."""

    def run_cli(*arguments, data_dir=settings.data_dir, url=database_url, service_url=None):
        environment = {"FACESPACE_DATA_DIR": str(data_dir), "FACESPACE_DATABASE_URL": url, "FACESPACE_URL": service_url}
        result = CliRunner(env=environment).invoke(main, list(map(str, arguments)), catch_exceptions=False)
        return result.exit_code, result.output

    return run_cli


def take_snapshot(admin):
    faces = admin.list_items("faces")
    crops = [admin.send_request("GET", f"faces/{face['id']}/image").content for face in faces]
    return faces, crops, admin.get_face_counts(), admin.get_models(), admin.get_active_model_id()


def test_migrations_produce_declared_schema(settings):
    with contextlib.closing(Database.from_settings(settings)) as database:
        database.migrate()
        with database.begin_read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.parametrize("pool_event", ["checkout", "reset"])
def test_database_close_closes_checked_out_connection(settings, pool_event):
    database = Database.from_settings(settings)
    close_events = []
    with database.begin_read() as connection:
        pool = connection.engine.pool
    sqlalchemy.event.listen(pool, pool_event, lambda *_: database.close())
    sqlalchemy.event.listen(pool, "close", lambda *_: close_events.append(True))
    with database.begin_read():
        pass
    assert (close_events, pool.checkedin()) == ([True], 0)


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["from SQLite", "to SQLite"])
def test_backup_transfers_gallery_between_running_services(start_service, run_cli, tmp_path, direction):
    sqlite_directory = tmp_path / "sqlite"
    with start_service(database_url=None, data_dir=sqlite_directory) as source, start_service() as target:
        source_options = {"data_dir": sqlite_directory, "url": None}
        target_options = {}
        if direction == "to SQLite":
            source, target = target, source
            source_options, target_options = target_options, source_options
        source.enrol_and_update(0, "김민수")
        code = source.encode_face()
        source.enrol_face(1)
        backup_path = tmp_path / "backup"
        expected_output = f"wrote 1 people, 2 faces and 2 models to {backup_path}\n"
        assert run_cli("backup", backup_path, **source_options) == (0, expected_output)
        assert backup_path.stat().st_mode & 0o077 == 0
        assert run_cli("restore", backup_path, **target_options)[0] == 0
        wait_until(lambda: target.get_active_model_id() == code["model"])
        assert take_snapshot(target) == take_snapshot(source)
        assert target.encode_face() == code
        assert target.update_model() == source.update_model()
        target.enrol_face(2, "Bob")
        assert target.send_request("DELETE", "people?person=김민수").status_code == 409
    assert not list(tmp_path.rglob(".facespace-*"))


@pytest.mark.slow
def test_restore_over_existing_gallery_requires_replace_flag(admin, run_cli, tmp_path, settings):
    admin.enrol_face(0, "Ann")
    run_cli("backup", tmp_path / "backup")
    expected_snapshot = take_snapshot(admin)
    admin.enrol_and_update(1, "Latecomer")
    exit_code, output = run_cli("restore", tmp_path / "backup")
    assert (exit_code, "--replace" in output, len(admin.get_face_counts())) == (1, True, 2)
    assert run_cli("restore", tmp_path / "backup", "--replace")[0] == 0
    wait_until(lambda: take_snapshot(admin) == expected_snapshot)
    assert b"Latecomer" not in read_directory_bytes(settings.data_dir)


@pytest.mark.slow
def test_restore_works_before_first_service_start(start_service, run_cli, tmp_path):
    with start_service() as admin:
        admin.enrol_and_update(0, "Ann")
        expected_snapshot = take_snapshot(admin)
    run_cli("backup", tmp_path / "backup")
    assert run_cli("restore", tmp_path / "backup", data_dir=tmp_path / "new", url=None)[0] == 0
    with start_service(data_dir=tmp_path / "new", database_url=None) as admin:
        assert take_snapshot(admin) == expected_snapshot


@pytest.mark.slow
def test_restore_of_invalid_backup_leaves_database_unchanged(admin, run_cli, tmp_path):
    admin.enrol_face(0, "Ann")
    backup_path = tmp_path / "backup"
    run_cli("backup", backup_path)
    valid_content = backup_path.read_bytes()
    expected_snapshot = take_snapshot(admin)
    offset = len(valid_content) // 2
    corrupted_content = valid_content[:offset] + b"flipped" + valid_content[offset + 7 :]
    for content in (b"", b"words" * 999, valid_content[:offset], corrupted_content):
        backup_path.write_bytes(content)
        exit_code, output = run_cli("restore", backup_path, "--replace")
        assert (exit_code, "is damaged" in output) == (1, True)
    backup_path.write_bytes(valid_content)
    with contextlib.closing(sqlite3.connect(backup_path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "later release" in run_cli("restore", backup_path, "--replace")[1]
    assert take_snapshot(admin) == expected_snapshot


@pytest.mark.slow
def test_backup_rejects_unused_database_and_existing_target(start_service, run_cli, tmp_path, settings):
    backup_path = tmp_path / "backup"
    assert run_cli("backup", backup_path)[0] == 1  # No service has used this database, so it is the wrong one.
    assert not backup_path.exists()
    with start_service():
        backup_path.write_bytes(b"existing content")
        assert "--overwrite" in run_cli("backup", backup_path)[1]
        assert "own database" in run_cli("backup", settings.sqlite_file, "--overwrite")[1]
        assert backup_path.read_bytes() == b"existing content"
        assert run_cli("backup", backup_path, "--overwrite")[0] == 0


@pytest.mark.parametrize("database_url", [None])
def test_serve_rejects_corrupt_database(run_cli, settings):
    settings.data_dir.mkdir()
    settings.sqlite_file.write_bytes(os.urandom(9999))
    exit_code, output = run_cli("serve")
    assert (exit_code, "is damaged" in output) == (1, True)


@pytest.fixture
def start_paused_cli(settings, database_url):
    """Return a context manager that runs `PAUSING_CLI_SCRIPT`, and yields its process once it has paused."""

    @contextlib.contextmanager
    def start_paused_cli(*arguments):
        variables = {"FACESPACE_DATA_DIR": str(settings.data_dir), "FACESPACE_DATABASE_URL": database_url or ""}
        command = [sys.executable, "-c", PAUSING_CLI_SCRIPT, *arguments]
        environment = os.environ | variables
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"copied\n"
            yield process

    return start_paused_cli


@pytest.fixture
def backup_path(start_service, run_cli, tmp_path):
    """Return the path of a backup that contains one person and is outside the data directory."""
    with start_service() as admin:
        admin.enrol_face(0, "Ann")
    path = tmp_path / "backups" / "backup"
    path.parent.mkdir()
    assert run_cli("backup", path)[0] == 0
    return path


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [("backup", "--overwrite"), ("restore", "--replace")], ids=["backup", "restore"])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_scratch_copy_is_removed_on_sigterm_or_by_next_command(
    backup_path, start_paused_cli, run_cli, tmp_path, arguments, signal_number
):
    with start_paused_cli(*arguments, backup_path) as process:
        process.send_signal(signal_number)
        assert process.wait() != 0
    if signal_number == signal.SIGKILL:
        assert list(tmp_path.rglob("backup.db"))
        assert '"Ann"' in run_cli("gallery", "people")[1]
    assert not list(tmp_path.rglob(".facespace-*"))


@pytest.mark.slow
def test_service_removes_abandoned_scratch_copy_but_not_locked_one(
    backup_path, start_paused_cli, start_service, run_cli, tmp_path
):
    with (
        start_paused_cli("backup", tmp_path / "killed") as killed_process,
        start_paused_cli("backup", tmp_path / "complete") as running_process,
        start_service(),
    ):
        assert len(list(tmp_path.rglob("backup.db"))) == 2
        killed_process.kill()
        wait_until(lambda: len(list(tmp_path.rglob("backup.db"))) == 1)
        running_process.stdin.close()
        assert running_process.wait() == 0
    assert run_cli("restore", tmp_path / "complete", "--replace")[1].startswith("restored 1 people")


@pytest.mark.slow
def test_scratch_copies_without_marker_file_are_removed(backup_path, run_cli, settings):
    """Release 0.2.0 wrote no marker files, and a container's marker files are lost with its data directory."""
    abandoned_paths = [
        directory / ".facespace-k3x9_q1z" / "backup.db" for directory in (settings.data_dir, backup_path.parent)
    ]
    unrelated_path = backup_path.parent / ".facespace-notes" / "notes.txt"
    for path in (*abandoned_paths, unrelated_path):
        path.parent.mkdir()
        path.write_bytes(b"Ann")
    assert run_cli("backup", backup_path, "--overwrite")[0] == 0
    assert [path.exists() for path in (*abandoned_paths, unrelated_path)] == [False, False, True]


@pytest.mark.slow
def test_backup_and_restore_require_explicit_location_if_service_url_is_set(backup_path, run_cli, settings):
    location_flags = ["--data-dir", settings.data_dir]
    if settings.database_url:
        location_flags += ["--database-url", settings.database_url.get_secret_value()]
    for arguments in (["backup", backup_path, "--overwrite"], ["restore", backup_path, "--replace"]):
        exit_code, output = run_cli(*arguments, service_url="http://faces.invalid")
        assert (exit_code, "FACESPACE_URL is set" in output) == (2, True)
        assert run_cli(*arguments, *location_flags, service_url="http://faces.invalid")[0] == 0


@pytest.mark.slow
def test_data_dir_option_overrides_database_url_variable(backup_path, run_cli, tmp_path):
    """The variable names a socket directory that does not exist, so the commands fail if they use it."""
    url = f"postgresql:///live?host={tmp_path / 'missing'}"
    database_path = tmp_path / "scratch" / "facespace.db"
    exit_code, output = run_cli("restore", backup_path, "--replace", "--data-dir", database_path.parent, url=url)
    assert (exit_code, output.endswith(f" into {database_path}\n")) == (0, True), output
    assert '"Ann"' in run_cli("gallery", "people", "--data-dir", database_path.parent, url=url)[1]
    assert run_cli("backup", tmp_path / "copy", "--data-dir", database_path.parent, url=url)[0] == 0
