"""The benchmark harness: a running service, and factories for the inputs of the cases."""

import contextlib
import itertools
import time
import zipfile

import numpy as np
from sqlalchemy import create_engine

from benchmarks import synthetic_data
from benchmarks.scale.cases import require_success
from facespace.app.settings import Settings
from facespace.app.storage.database import Database
from testbed.memory import list_process_tree
from testbed.server import read_cpu_seconds, wait_until

_IDLE_SAMPLE_INTERVAL_S = 0.3
_MAX_IDLE_CPU_FRACTION = 0.15  # of one core


class Harness:
    """`workload` is the parameter of the current table column: an image, an image count or a gallery size."""

    def __init__(self, server, directory, database_url):
        self.server = server
        self.directory = directory
        self.workload = None
        self._database_url = database_url
        self._face_images = synthetic_data.generate_face_images()
        self._name_counter = itertools.count()
        self._rng = np.random.default_rng(0)

    def send_admin_request(self, method, path, **request_arguments):
        """Send a request to `path` under /v1/admin/, and return its JSON body, or None if the body is empty."""
        response = require_success(self.server.client.request(method, f"/v1/admin/{path}", **request_arguments))
        return response.json() if response.content else None

    def list_items(self, path, **query):
        return self.send_admin_request("GET", path, params=query)["items"]

    def make_face_image(self):
        """Return an encoded face image that has not been enrolled."""
        return next(self._face_images)

    def make_unique_copy(self, image_bytes):
        """Append a unique trailer to `image_bytes`, so that enrolment does not treat the copy as a duplicate."""
        return image_bytes + self.make_name().encode()

    def make_name(self):
        return f"new-{next(self._name_counter)}"

    def make_path(self, suffix=""):
        """Return an unused path in `directory`."""
        return self.directory / f"{self.make_name()}{suffix}"

    def write_file(self, content, suffix=""):
        path = self.make_path(suffix)
        path.write_bytes(content)
        return path

    def write_zip(self, image_bytes, image_count):
        """Write `image_count` unique copies of `image_bytes`, five per person, to a zip file, and return its path."""
        path = self.make_path(".zip")
        with zipfile.ZipFile(path, "w") as archive:
            for index in range(image_count):
                archive.writestr(f"Photos/{path.stem}-{index // 5}/{index}.jpg", self.make_unique_copy(image_bytes))
        return path

    def enrol_face(self):
        """Enrol one face under a new person, and return the response, which has `id` and `person`."""
        return self.send_admin_request(
            "POST", "faces", content=self.make_face_image(), params={"person": self.make_name()}
        )

    def enrol_and_update_model(self):
        """Call `enrol_face`, update the active model with that face, and return the face."""
        face = self.enrol_face()
        self.send_admin_request("POST", "models/update")
        return face

    def get_import_result(self):
        """Return the first result of an import job, which has `face` and `person`."""
        return self.list_items(f"jobs/{self.get_import_job_id()}/results", limit=1)[0]

    def get_active_model_id(self):
        return next(model["id"] for model in self.list_items("models") if model["active"])

    def create_inactive_model(self):
        """Store a new model version, leave it inactive, and return its id."""
        previous_id = self.get_active_model_id()
        self.enrol_and_update_model()
        new_id = self.get_active_model_id()
        self.send_admin_request("POST", f"models/{previous_id}/activate")
        return new_id

    def make_model_file(self):
        """Return the file content of a model that the service does not store."""
        model_id = self.create_inactive_model()
        content = require_success(self.server.client.get(f"/v1/admin/models/{model_id}/file")).content
        self.send_admin_request("DELETE", f"models/{model_id}")
        return content

    def start_retrain_job(self):
        """Start a retrain job, and return its id."""
        return self.send_admin_request("POST", "models/retrain")["job"]

    def get_import_job_id(self):
        return next(job["id"] for job in self.list_items("jobs", limit=1000) if job["kind"] == "import")

    def cancel_jobs(self):
        job_ids = [job["id"] for job in self.list_items("jobs", limit=5) if job["state"] in ("queued", "running")]
        for job_id in job_ids:
            # The status is not checked, since the job may have just finished.
            self.server.client.delete(f"/v1/admin/jobs/{job_id}")
        if job_ids:
            self.wait_until_idle()

    def wait_until_idle(self):
        """Block until every process of the service has finished its background work."""

        def is_idle():
            with contextlib.suppress(OSError):  # a job's process has just exited
                initial_seconds = {pid: read_cpu_seconds(pid) for pid in list_process_tree(self.server.process.pid)}
                time.sleep(_IDLE_SAMPLE_INTERVAL_S)
                return all(
                    read_cpu_seconds(pid) - seconds < _MAX_IDLE_CPU_FRACTION * _IDLE_SAMPLE_INTERVAL_S
                    for pid, seconds in initial_seconds.items()
                )

        wait_until(is_idle, timeout=600)

    def grow_gallery(self, face_count):
        """Stop the service, and insert `face_count` synthetic faces directly into its database."""
        # Unlike SIGKILL, SIGTERM makes the process exit only after every worker has closed the database.
        self.server.process.terminate()
        self.server.process.wait()
        if self._database_url:
            with contextlib.closing(Database.from_settings(Settings(database_url=self._database_url))) as database:
                synthetic_data.populate_gallery(database, face_count, self._rng)
        else:
            engine = create_engine(f"sqlite:///{Settings(data_dir=self.server.data_dir).sqlite_file}")
            with engine.begin() as connection:
                for pragma in ("journal_mode = OFF", "cache_size = -200000"):
                    connection.exec_driver_sql(f"PRAGMA {pragma}")
                synthetic_data.add_faces(connection, face_count, self._rng)
            engine.dispose()
