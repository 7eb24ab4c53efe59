"""Tests for an import whose zip file was lost with a replica that did not share its imports directory."""

from contextlib import closing

import pytest

from facespace.app.jobs import supervisor
from facespace.app.storage import jobs
from facespace.app.storage.database import Database
from testbed.server import wait_for_job


@pytest.mark.slow
def test_import_with_missing_zip_fails_with_hint(admin, settings, monkeypatch):
    monkeypatch.setattr(supervisor, "_ZIP_LEASE_S", 0.5)
    with closing(Database.from_settings(settings)) as database, database.begin_write() as connection:
        job_id = jobs.insert_job(connection, "import", {"zip": "missing.zip", "person_from": "folder", "search": {}})
    job = wait_for_job(admin.client, job_id)
    assert job["state"] == "failed"
    assert "import it again" in job["error"]
