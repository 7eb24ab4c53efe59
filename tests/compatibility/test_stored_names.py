"""Pins the names that 0.3.0 deployments depend on: job options, tables, columns and environment variables."""

import contextlib
import inspect
import io
import json
import sqlite3
import zipfile

import pytest

from facespace.app.gallery.reencoding import reencode_and_activate
from facespace.app.gallery.training import retrain_model
from facespace.app.settings import Settings
from facespace.app.storage.schema import metadata
from facespace.core.eigen.clusters import Clustering
from facespace.core.locate.locator import SearchParameters
from tests.support.service import create_test_client

EXPECTED_COLUMNS = {
    "state": "id gallery clock restored active offered matcher offered_matcher",
    "collections": "id name",
    "collection_keys": "id collection_id role digest",
    "person_metadata": "person_id filler content",
    "image_ids": "face_id image_id",
    "people": "id collection_id name search_key sort_key",
    "faces": "id collection_id person_id photo x y scale group_id is_group_locked",
    "pixels": "face_id framing filler aligned crop",
    "templates": "face_id space filler template",
    "changes": "face_id collection_id number",
    "parts": "id filler content",
    "matchers": "space cohort graph",
    "versions": "id locator_id number used origin base last_face faces source components most_components "
    "variance_explained drift matches clusters clustering kept learnt_erased_faces",
    "jobs": "id collection_id kind state options progress position run beat deaths model error error_options "
    "people_created",
    "results": "job_id position file person outcome face_id code detail face_count",
    "tombstones": "job_id digest position",
    "name_rules": "unicode_version",
}
SEARCH_OPTIONS = {"min_face": 40, "max_angle": 30, "max_faces": 2, "min_confidence": 0.5, "exhaustive": False}
CLUSTERING_OPTIONS = {"count": "auto", "least_size": 8, "start": "best"}


def read_job_options(data_directory, job_id):
    with contextlib.closing(sqlite3.connect(data_directory / "facespace.db")) as connection:
        (options,) = connection.execute("SELECT options FROM jobs WHERE id = ?", (int(job_id),)).fetchone()
    return json.loads(options)


def test_table_and_column_names_are_unchanged():
    columns = {name: {column.name for column in table.columns} for name, table in metadata.tables.items()}
    assert columns == {name: set(column_names.split()) for name, column_names in EXPECTED_COLUMNS.items()}


def test_retrain_job_stores_unchanged_option_names(tmp_path):
    with create_test_client(tmp_path, {"Authorization": "Bearer the-admin-key"}, admin_key="the-admin-key") as client:
        body = {"source": "all", "components": 20, "clusters": "auto", "min_cluster_size": 8}
        job_id = client.post("/v1/admin/models/retrain", json=body).raise_for_status().json()["job"]
    assert read_job_options(tmp_path, job_id) == {"source": "all", "components": 20, "clustering": CLUSTERING_OPTIONS}


def test_import_job_stores_unchanged_option_names(tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("Ann/1.txt", b"not an image")
    naming_options = {"person_from": "folder", "person_depth": 1, "name_encoding": "cp850"}
    query = {"min_face": 40, "max_angle": 30, "max_faces": 2, "min_confidence": 0.5, **naming_options}
    with create_test_client(tmp_path, {"Authorization": "Bearer the-admin-key"}, admin_key="the-admin-key") as client:
        response = client.post("/v1/admin/faces/import", content=buffer.getvalue(), params=query)
        job_id = response.raise_for_status().json()["job"]
    options = read_job_options(tmp_path, job_id)
    assert options.pop("zip").endswith(".zip")
    assert options == {"search": SEARCH_OPTIONS, **naming_options}


@pytest.mark.parametrize(
    ("consumer", "stored_options"),
    [
        (retrain_model, {"source": "all", "components": 20, "until": 1, "clustering": CLUSTERING_OPTIONS}),
        (reencode_and_activate, {"model": None}),
        (SearchParameters, SEARCH_OPTIONS),
        (Clustering, CLUSTERING_OPTIONS),
    ],
    ids=["retrain", "reencode", "search", "clustering"],
)
def test_stored_job_options_are_accepted_as_keywords(consumer, stored_options):
    assert stored_options.keys() <= inspect.signature(consumer).parameters.keys()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("FACESPACE_HOST", "localhost"),
        ("FACESPACE_PORT", "8123"),
        ("FACESPACE_WORKERS", "3"),
        ("FACESPACE_QUEUE", "7"),
        ("FACESPACE_UPLOAD_MEMORY", "100"),
        ("FACESPACE_CLIENT_TIMEOUT", "5"),
        ("FACESPACE_ROOT_PATH", "/faces"),
        ("FACESPACE_CORS_ORIGINS", "https://app.example.com"),
        ("FACESPACE_LOG_FORMAT", "json"),
        ("FACESPACE_LOG_LEVEL", "error"),
        ("FACESPACE_DATA_DIR", "data"),
        ("FACESPACE_MODEL", "model.npz"),
        ("FACESPACE_MATCHER", "sface"),
        ("FACESPACE_API_KEY", "the-client-key"),
        ("FACESPACE_ADMIN_KEY", "the-admin-key"),
        ("FACESPACE_METRICS_KEY", "the-metrics-key"),
        ("FACESPACE_DATABASE_URL", "postgresql://user@database.invalid/facespace"),
    ],
)
def test_settings_read_environment_variable(monkeypatch, variable, value):
    default_settings = Settings()
    monkeypatch.setenv(variable, value)
    assert Settings().model_dump() != default_settings.model_dump()
