"""Tests for the upgrade of a database from an earlier schema revision or Unicode version."""

import unicodedata
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import select, text

from facespace.app.storage import database as database_module
from facespace.app.storage import erasure, gallery, jobs, schema
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Scope
from facespace.core.geometry.pose import Pose
from tests.support.admin_client import DOWNGRADE_TO_REVISION_4_SQL

# Maps an NFC name to its search and sort key, as computed by Python 3.11 (Unicode 14.0).
UNICODE_14_KEYS = {
    "Ann\U00010efd": "ann\U00010efd",  # Unicode 15.0 added this combining mark.
    "\ua7cbob": "\ua7cbob",  # Unicode 16.0 added this capital of U+0264.
    "A\u0897\u0323": "a\u0897",  # In Unicode 16.0, the NFC form of this name is the next one.
    "\u1ea0\u0897": "a\u0897",
    "Zoë": "zoe",
}


@pytest.fixture
def database(settings):
    with closing(Database.from_settings(settings)) as database:
        database.migrate()
        yield database


@pytest.mark.parametrize(
    "downgrade_statements", [DOWNGRADE_TO_REVISION_4_SQL, ["UPDATE name_rules SET unicode_version = '14.0.0'"]]
)
def test_names_stored_under_unicode_14_are_found_after_migration(database, downgrade_statements):
    with database.begin_write() as connection:
        for name, key in UNICODE_14_KEYS.items():
            gallery.enrol_face(
                Scope.for_default(connection), gallery.NewFace(name.encode(), Pose(0, 0, 1, 0), "", b"", b""), name
            )
            statement = text("UPDATE people SET search_key = :key, sort_key = :key WHERE name = :name")
            connection.execute(statement, {"key": key, "name": name})
        job_id = jobs.insert_job(connection, "import", {"zip": "a.zip"}, state="done")
        row = {"job_id": job_id, "position": 0, "file": "1.jpg", "person": "\U000105d2\u0307", "outcome": "refused"}
        jobs.insert_results(connection, [row])
        for statement in downgrade_statements:
            connection.exec_driver_sql(statement)
    database.migrate()

    def find_people(search="", name=None):
        conditions = gallery.build_people_filter(search, name)
        rows = gallery.list_people(Scope.for_default(connection), "", 10, *conditions)
        return [(row.person, row.faces) for row in rows]

    with database.begin_write() as connection:
        assert find_people(name="Ann\U00010efd") == [("Ann\U00010efd", 1)]
        assert find_people(search="\ua7cbob") == [("\ua7cbob", 1)]
        assert find_people(name="A\u0897\u0323") == [("\u1ea0\u0897", 2)]
        assert find_people(search="zoe") == [("Zoë", 1)]
        assert erasure.erase_person(Scope.for_default(connection), "\U000105c9", None).faces == 0
        assert jobs.count_outcomes(connection, job_id) == {}
        assert jobs.get_job(connection, job_id).people_created is None
        assert connection.scalars(select(schema.name_rules)).all() == [unicodedata.unidata_version]


def test_migrating_current_database_needs_no_write_lock(database, monkeypatch):
    assert ScriptDirectory(Path(schema.__file__).with_name("migrations")).get_current_head() == schema.REVISION
    monkeypatch.setattr(database_module, "TIMEOUT_S", 0.05)
    with database.begin_write():
        database.migrate()
