"""A test client for the admin routes, and helpers for admin tests."""

import contextlib
import copy
import io
import subprocess
import zipfile
from urllib.parse import quote

import numpy as np
from sqlalchemy import select

from facespace.app.storage import gallery, schema
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Scope
from facespace.models.model_file import parse_model
from testbed.server import wait_for_job
from tests.helpers import decode_image_response, post_image

DOWNGRADE_TO_REVISION_4_SQL = (  # These statements restore the schema of release 0.3.0.
    *(f"DROP TABLE {table}" for table in ("collections", "collection_keys", "person_metadata", "image_ids")),
    *(f"DROP INDEX ix_people_{name}" for name in ("name", "keys", "collection")),
    *(f"DROP INDEX ix_faces_{name}" for name in ("photo", "person", "group", "collection")),
    "DROP INDEX ix_changes_number",
    "DROP INDEX ix_jobs_collection",
    *(f"ALTER TABLE {table} DROP COLUMN collection_id" for table in ("people", "faces", "changes", "jobs")),
    "ALTER TABLE faces DROP COLUMN group_id",
    "ALTER TABLE faces DROP COLUMN is_group_locked",
    "ALTER TABLE results DROP COLUMN face_count",
    "CREATE UNIQUE INDEX ix_people_name ON people (name)",
    "CREATE INDEX ix_people_keys ON people (sort_key, search_key)",
    "CREATE INDEX ix_faces_photo ON faces (photo)",
    "CREATE INDEX ix_faces_person ON faces (person_id, id)",
    "CREATE INDEX ix_changes_number ON changes (number)",
    "DROP TABLE tombstones",
    "DROP TABLE name_rules",
    "ALTER TABLE jobs DROP COLUMN people_created",
    "ALTER TABLE jobs DROP COLUMN error_options",
    "UPDATE alembic_version SET version_num = '0004'",
)
DOWNGRADE_TO_REVISION_2_SQL = (  # These statements restore the schema of release 0.2.0.
    *DOWNGRADE_TO_REVISION_4_SQL,
    "DROP TABLE matchers",
    "ALTER TABLE state DROP COLUMN matcher",
    "ALTER TABLE state DROP COLUMN offered_matcher",
    "DROP INDEX ix_people_keys",
    "ALTER TABLE people DROP COLUMN sort_key",
    "ALTER TABLE people DROP COLUMN search_key",
    "UPDATE alembic_version SET version_num = '0002'",
)


class AdminClient:
    """Wraps the HTTP `client`. `make_image` maps a seed to an encoded face image."""

    def __init__(self, client, make_image):
        self.client = client
        self.make_image = make_image

    def send_request(self, method, path, **kwargs):
        return self.client.request(method, f"/v1/admin/{path}", **kwargs)

    def request_json(self, method, path, **kwargs):
        """Send a request, assert that it succeeds, and return its JSON body or None."""
        response = self.send_request(method, path, **kwargs)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create_key(self, collection, role):
        """Create `collection` if necessary, and return the id and the key of a new key with `role`."""
        self.request_json("PUT", f"collections/{collection}")
        return self.request_json("POST", f"collections/{collection}/keys", json={"role": role})

    def with_key(self, key):
        """Return a client of the same service that sends `key`."""
        client = copy.copy(self.client)
        client.headers = self.client.headers.copy()
        client.headers["Authorization"] = f"Bearer {key}"
        return AdminClient(client, self.make_image)

    def open_collection(self, collection, role="admin"):
        return self.with_key(self.create_key(collection, role)["key"])

    def post_face(self, image, person=None, **options):
        """Post an enrolment and return the response. `image` is an encoded image, or a seed for `make_image`."""
        content = self.make_image(image) if isinstance(image, int) else image
        form = {} if person is None else {"person": person}
        return self.send_request("POST", "faces", files={"image": content}, data=form, params=options)

    def enrol_face(self, image, person=None):
        response = self.post_face(image, person)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def list_items(self, path, **options):
        """Return the items of all pages of `path`."""
        items = []
        while True:
            page = self.request_json("GET", path, params=options)
            items += page["items"]
            if page["next"] is None:
                return items
            options["cursor"] = page["next"]

    def get_face_counts(self):
        return {item["person"]: item["faces"] for item in self.list_items("people")}

    def get_models(self):
        return {item["id"]: item for item in self.list_items("models")}

    def get_active_model_id(self):
        return self.client.get("/v1/model").json()["id"]

    def update_model(self):
        return self.request_json("POST", "models/update")["model"]

    def enrol_and_update(self, image, person=None):
        self.enrol_face(image, person)
        return self.update_model()

    def start_retrain(self, **options):
        return self.request_json("POST", "models/retrain", json=options)["job"]

    def retrain_model(self, **options):
        return self.wait_for_success(self.start_retrain(**options))["model"]

    def start_import(self, content, **options):
        return self.request_json("POST", "faces/import", content=content, params=options)["job"]

    def import_zip(self, content, **options):
        """Import the zip file `content`, and return the results by file name."""
        job = self.wait_for_success(self.start_import(content, **options))
        return {result["file"]: result for result in self.list_items(f"jobs/{job['id']}/results", limit=5)}

    def wait_for_success(self, job_id):
        job = wait_for_job(self.client, job_id)
        assert (job["state"], job["progress"], job["error"]) == ("done", 1, None)
        return job

    def export_model(self, model_id):
        return self.send_request("GET", f"models/{model_id}/file").raise_for_status().content

    def get_eigenfaces(self, model_id):
        return parse_model(self.export_model(model_id)).eigenfaces

    def align_images(self, seeds):
        """Return the aligned crops, with shape (n, side, side), of the images generated from `seeds`."""
        responses = (post_image(self.client, "align", self.make_image(seed)) for seed in seeds)
        return np.stack([np.asarray(decode_image_response(response)) for response in responses])

    def encode_face(self, **options):
        """Encode the image with seed 0, and return a request body for `decode`."""
        body = post_image(self.client, "encode", self.make_image(0), **options).raise_for_status().json()
        return {"model": body["model"], "coefficients": body["faces"][0]["coefficients"]}


def build_person_path(person):
    return f"people?person={quote(person, safe='')}"


def store_legacy_name(settings, face_id, person):
    """Assign `face_id` to `person` without validation. Releases up to 0.2.0 accepted almost any name."""
    with contextlib.closing(Database.from_settings(settings)) as database, database.begin_write() as connection:
        gallery.reassign_face(Scope.for_default(connection), int(face_id), person)


def build_zip(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def dump_all_rows(settings):
    with contextlib.closing(Database.from_settings(settings)) as database, database.begin_read() as connection:
        rows = [row for table in schema.metadata.sorted_tables for row in connection.execute(select(table))]
    return b"".join(value if isinstance(value, bytes) else str(value).encode() for row in rows for value in row)


def read_directory_bytes(directory):
    """Return the concatenated content of all files under `directory`.

    A subprocess reads them, because closing a file in this process would release SQLite's POSIX locks on it.
    """
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return subprocess.run(["cat", *paths], capture_output=True, stdin=subprocess.DEVNULL).stdout
