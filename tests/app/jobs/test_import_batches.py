"""Tests for what an import stores. The job runs in the test process, so that a test can act between its batches."""

import itertools
from contextlib import closing

import pytest
from sqlalchemy import select

from facespace.app.jobs import zip_import
from facespace.app.jobs.budget_channel import BudgetClient
from facespace.app.jobs.runner import run_job
from facespace.app.limits import MAX_DECODE_BYTES
from facespace.app.storage import erasure, gallery, jobs, schema, versions
from facespace.app.storage.database import Database, count_rows
from facespace.app.storage.scope import Scope
from facespace.models.model_file import DEFAULT_MODEL_PATH
from facespace.models.version import Version
from tests.support.admin_client import build_zip, read_directory_bytes

pytestmark = pytest.mark.slow

ERASED_NAME = "Zo\u00eb Erased"


@pytest.fixture
def database(settings):
    with closing(Database.from_settings(settings)) as database:
        database.migrate()
        with database.begin_write() as connection:
            versions.add_external_version(connection, version := Version.parse(DEFAULT_MODEL_PATH.read_bytes()), "file")
            versions.activate_version(connection, version.id)
        yield database


@pytest.fixture
def run_import(database, settings, make_image, monkeypatch):
    """Return a function that imports `seeds`, which maps file names to seeds of `make_image`, and returns the job.

    `interrupt` is called with a write transaction after batch `batch_index` is processed, but before it is stored.
    """
    monkeypatch.setattr(zip_import, "_BATCH_SIZE", 2)
    settings.imports_dir.mkdir(parents=True)
    begin_write = database.begin_write

    def run_import(seeds, interrupt=None, batch_index=0, **options):
        zip_path = settings.imports_dir / "a.zip"
        zip_path.write_bytes(build_zip({name: make_image(seed) for name, seed in seeds.items()}))
        with begin_write() as connection:
            job_options = {"zip": "a.zip", "person_from": "folder", "search": {}} | options
            run = jobs.claim_job(connection, jobs.submit_job(Scope.for_default(connection), "import", job_options))
        write_indexes = itertools.count()

        def begin_interrupted_write():
            if interrupt and next(write_indexes) == batch_index:
                with begin_write() as connection:
                    interrupt(connection)
            return begin_write()

        with monkeypatch.context() as patch:
            patch.setattr(database, "begin_write", begin_interrupted_write)
            run_job(database, settings, run, BudgetClient(MAX_DECODE_BYTES))
        zip_path.unlink()
        with database.begin_read() as connection:
            assert count_rows(connection, schema.tombstones) == 0
            return jobs.get_job(connection, run.job_id)

    return run_import


def get_face_counts(database):
    with database.begin_read() as connection:
        return {row.person: row.faces for row in gallery.list_people(Scope.for_default(connection), "", 100)}


def get_outcomes(database, job):
    with database.begin_read() as connection:
        return {row.file: row.outcome for row in jobs.list_results(connection, job.id, -1, 100, None)}


def test_image_erased_before_its_import_reaches_it_stays_erased(run_import, database):
    def erase_image(connection):
        assert erasure.erase_image(Scope.for_default(connection), "2.png", None).faces == 0

    job = run_import({"1.png": 0, "2.png": 1}, erase_image, all_faces=True, person_from="none")
    assert get_outcomes(database, job) == {"1.png": "enrolled"}


@pytest.mark.parametrize(("batch_index", "stored_name"), [(0, ERASED_NAME), (1, ERASED_NAME), (1, "Renamed Erased")])
def test_person_erased_during_import_stays_erased(run_import, database, settings, batch_index, stored_name):
    def erase_person(connection):
        if stored_name != ERASED_NAME:
            gallery.rename_person(Scope.for_default(connection), ERASED_NAME, stored_name, merge=False)
        assert erasure.erase_person(Scope.for_default(connection), stored_name, None).faces == batch_index
        rows = [row for table in (schema.tombstones, schema.results) for row in connection.execute(select(table))]
        assert "Erased" not in str(rows)

    directory = "Zoe\u0308 Erased"  # macOS decomposes accents.
    seeds = {
        f"{directory}/1.png": 1,
        "Bob/1.png": 0,
        f"{directory}/2.png": 3,
        f"{directory}/.hidden": 5,
        "Bob/2.png": 2,
    }
    job = run_import(seeds, erase_person, batch_index)
    assert (job.state, get_face_counts(database)) == ("done", {"Bob": 2})
    assert get_outcomes(database, job) == {"Bob/1.png": "enrolled", "Bob/2.png": "enrolled"}
    database.truncate_wal()
    assert b"Erased" not in read_directory_bytes(settings.data_dir)
    run_import(seeds)  # An import that is uploaded after the erasure is not affected.
    assert get_face_counts(database) == {"Bob": 2, ERASED_NAME: 2}


def test_face_erased_during_reimport_stays_erased(run_import, database):
    def erase_first_face(connection):
        erasure.erase_face(
            Scope.for_default(connection), gallery.list_faces(Scope.for_default(connection), 0, 1)[0].id, None
        )

    run_import({"Ann/1.png": 1, "Ann/2.png": 3})
    job = run_import({"Ann/1.png": 1, "Ann/2.png": 3, "Ann/3.png": 5}, erase_first_face)
    assert get_outcomes(database, job) == {"Ann/2.png": "duplicate", "Ann/3.png": "enrolled"}


def test_cancelling_import_deletes_its_tombstones(database):
    with database.begin_write() as connection:
        job_id = jobs.submit_job(Scope.for_default(connection), "import", {"zip": "a.zip"})
        erasure.erase_person(Scope.for_default(connection), ERASED_NAME, None)
        assert count_rows(connection, schema.tombstones) == 1
        jobs.terminate_job(connection, job_id, "cancelled")
        assert count_rows(connection, schema.tombstones) == 0


def test_reimport_labels_unlabelled_faces_and_counts_new_people(run_import, database):
    assert run_import({"Ann/1.png": 1}).people_created == 1
    seeds = {"Ann/2.png": 3, "Bob/1.png": 0, "Bob/2.png": 2}
    assert run_import(seeds, person_from="none").people_created == 0
    job = run_import(seeds | {"Bob/wrong.png": 1}, person_depth=1)
    assert get_outcomes(database, job) == dict.fromkeys(seeds, "enrolled") | {"Bob/wrong.png": "refused"}
    assert (job.people_created, get_face_counts(database)) == (1, {"Ann": 2, "Bob": 2})


@pytest.mark.parametrize(("parent", "depth", "hint"), [("Cy/", 2, "`person_depth` to 1 if"), ("", 1, "move them")])
def test_albums_of_one_person_require_person_depth(run_import, database, parent, depth, hint):
    seeds = {f"{parent}beach/1.png": 1, f"{parent}beach/2.png": 3, f"{parent}office/1.png": 5}
    job = run_import(seeds)
    assert (job.state, get_outcomes(database, job), get_face_counts(database)) == ("failed", {}, {})
    assert hint in job.error
    assert [name for name, *_ in job.error_options] == ["person_depth"]
    assert run_import(seeds, person_depth=depth).people_created == 2


@pytest.mark.parametrize(
    "seeds",
    [
        {"Team/Ann/1.png": 1, "Team/Bob/1.png": 0},
        {"Team/Ann/1.png": 1, "Team/Anna/1.png": 3, "Team/Bob/1.png": 0},
        {f"Team/Bob/{seed}.png": seed for seed in (0, 2, 4, 6, 8, 1)} | {"Team/Ann/1.png": 3},
    ],
    ids=["two people", "one person under two of three names", "misfiled image"],
)
def test_directories_of_different_people_are_imported(run_import, database, seeds):
    job = run_import(seeds)
    assert (job.state, job.people_created) == ("done", len({name.split("/")[1] for name in seeds}))
