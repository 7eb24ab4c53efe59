"""The operations on a gallery and its models, which the routes and the local commands both call."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, override

from facespace.app.gallery import activation, identification, reencoding, training
from facespace.app.gallery.enrolment import prepare_new_faces
from facespace.app.gallery.model_cache import ModelCache
from facespace.app.gallery.model_images import render_eigenface, render_mean_face
from facespace.app.gallery.options import EnrolQuery, ImportQuery, NearestQuery, Retraining, VerifyQuery
from facespace.app.gallery.records import GalleryRecords, parse_id
from facespace.app.gallery.results import (
    Activated,
    Chosen,
    Enrolled,
    EnrolledFaces,
    Erased,
    Job,
    Nearest,
    Spectrum,
    Started,
    Stored,
    Updated,
)
from facespace.app.gallery.startup import StartupModel
from facespace.app.gallery.template_cache import TemplateCache
from facespace.app.gallery.zip_spool import create_spool_file, delete_spool_file, validate_and_sync_zip
from facespace.app.imaging.decode import SourceImage
from facespace.app.library.images import to_image_source
from facespace.app.library.operations import build_search, require_matcher
from facespace.app.library.options import IdentifyOptions
from facespace.app.library.results import IdentifyReply, VerifyReply
from facespace.app.settings import Settings
from facespace.app.storage import erasure, gallery, jobs, schema, versions
from facespace.app.storage.database import Database
from facespace.app.storage.literals import ErasurePolicy
from facespace.app.storage.scope import Access, Scope
from facespace.models.version import Version


class GalleryService(GalleryRecords):
    """Adds the operations that need a model. All methods block, and are thread-safe.

    An operation on an image has a step that uses only the engine, and steps that use only the database. The routes
    call the steps in different thread pools, so that a slow database occupies no engine thread.
    """

    def __init__(self, settings: Settings, database: Database, startup: StartupModel) -> None:
        super().__init__(settings, database)
        self.model_cache = ModelCache(database, startup)
        self.template_cache = TemplateCache(database, self.model_cache)

    def enrol_faces(self, content: bytes, options: EnrolQuery) -> Stored[Enrolled | EnrolledFaces]:
        """Enrol one face of the image file `content`, or with `options.all_faces` every usable face."""
        return self.store_faces(self.prepare_faces(_open_image(content), options), options)

    def prepare_faces(self, image: SourceImage, options: EnrolQuery) -> list[gallery.NewFace]:
        """Run the engine step of `enrol_faces`."""
        version = self.model_cache.get_serving_version()
        return prepare_new_faces(image, version, build_search(options), options.face, all_faces=options.all_faces)

    def store_faces(self, faces: list[gallery.NewFace], options: EnrolQuery) -> Stored[Enrolled | EnrolledFaces]:
        """Run the database step of `enrol_faces`."""
        with self._begin_write() as scope:
            if not options.all_faces:
                face_id, is_new = gallery.enrol_face(scope, faces[0], options.person, options.image_id)
                return Stored(Enrolled(id=str(face_id), person=options.person), is_new)
            is_new_by_id = dict(gallery.enrol_unlabelled_faces(scope, faces, options.image_id))
            rows_by_id = gallery.get_faces_by_id(scope, list(is_new_by_id))
        result = EnrolledFaces.model_validate({"items": [rows_by_id[face_id] for face_id in is_new_by_id]})
        return Stored(result, any(is_new_by_id.values()))

    def start_grouping(self) -> Started:
        """Start a job that groups the unlabelled faces by person."""
        require_matcher(self.model_cache.get_serving_version().model)
        with self._begin_write() as scope:
            return Started(job=str(jobs.submit_job(scope, "group", {})))

    def open_search(self, model_id: str | None = None) -> identification.GallerySearch:
        """Return a search over the collection's faces, for probes that `model_id` or else the active model encodes."""
        active_version, index = self.template_cache.get_current_index(self._access)
        version = active_version
        if model_id:
            version = self.model_cache.get_serving_version(self.model_cache.load_version(model_id))
        if self._access.key:
            version = self.model_cache.load_public_version(version)
        return identification.GallerySearch(self._begin_read, version.model, active_version.model, index)

    def identify_faces(self, content: bytes, options: IdentifyOptions, *, include_candidates: bool) -> IdentifyReply:
        """Identify each face of the image file `content`."""
        search = self.open_search(options.model)
        matches = search.match_faces(_open_image(content), options)
        return search.resolve_person_names(matches, include_candidates=include_candidates)

    def verify_person(self, content: bytes, options: VerifyQuery) -> VerifyReply:
        """Decide whether the image file `content` shows `options.person`."""
        search = self.open_search(options.model)
        return search.verify_person(_open_image(content), search.get_person_id(options.person or ""), options)

    def search_faces(self, content: bytes, options: NearestQuery) -> Nearest:
        """Return the stored faces that are most similar to one face of the image file `content`."""
        search = self.open_search()
        return search.find_nearest_faces(search.compute_probe_template(_open_image(content), options), options)

    def erase_face(self, face_id: str, policy: ErasurePolicy | None) -> Erased:
        with self._begin_erasure() as scope:
            return Erased.model_validate(erasure.erase_face(scope, parse_id(face_id), policy))

    def erase_image(self, image_id: str, policy: ErasurePolicy | None) -> Erased:
        with self._begin_erasure() as scope:
            return Erased.model_validate(erasure.erase_image(scope, image_id, policy))

    def erase_person(self, person: str, policy: ErasurePolicy | None) -> Erased:
        with self._begin_erasure() as scope:
            return Erased.model_validate(erasure.erase_person(scope, person, policy))

    def erase_collection(self, name: str, policy: ErasurePolicy | None) -> Erased:
        with self.with_access(Access(name))._begin_erasure(is_bulk=True) as scope:
            collection_jobs = scope.fetch_rows(scope.build_query(schema.jobs))
            result = erasure.erase_collection(scope, policy)
            for job in collection_jobs:
                if zip_path := jobs.get_zip_path(self._settings, job):
                    delete_spool_file(zip_path)
        return Erased.model_validate(result)

    def import_zip(self, chunks: Iterable[bytes], options: ImportQuery) -> Started:
        """Start a job that enrols every image in the zip file whose content is `chunks`."""
        with create_spool_file(self._settings.imports_dir) as spool_file:
            spool_file.writelines(chunks)
            return self.submit_import(spool_file, options)

    def submit_import(self, spool_file: IO[bytes], options: ImportQuery) -> Started:
        """Start an import job for `spool_file`, a file from `create_spool_file` that contains a zip archive."""
        validate_and_sync_zip(spool_file)
        job_options = {
            "zip": Path(spool_file.name).name,
            "search": dataclasses.asdict(build_search(options)),
            **options.model_dump(include={"person_from", "person_depth", "name_encoding"}),
            **({"all_faces": True, "person_from": "none"} if options.all_faces else {}),
        }
        with self._begin_write() as scope:
            return Started(job=str(jobs.submit_job(scope, "import", job_options)))

    @override
    def get_job(self, job_id: str) -> Job:
        """Return the job's status. Once it is reported as ended, the model that it activated is being served."""
        job = super().get_job(job_id)
        if job.model:
            self.model_cache.refresh()
        return job

    def get_active_model_id(self) -> str:
        return self.model_cache.active_version.id

    def update_model(self) -> Updated:
        """Update the active model with the faces that it was not trained on, and activate the result."""
        return training.update_model(self._database, self.model_cache)

    def retrain_model(self, options: Retraining) -> Started:
        """Start a job that recomputes the eigenfaces and activates the result."""
        with self._database.begin_write() as connection:
            return Started(job=str(training.submit_retrain_job(connection, options)))

    def activate_model(self, model_id: str) -> Activated:
        """Activate `model_id`, or start a job that activates it after re-encoding the gallery."""
        version = self.model_cache.load_version(model_id)
        reencoding.reencode_small_gallery(self._database, version)
        with self.model_cache.begin_switch(version), self._database.begin_write() as connection:
            job_id = activation.select_version(connection, model_id)
        return Activated(model=model_id, job=str(job_id) if job_id else None)

    def delete_model(self, model_id: str) -> None:
        with self._begin_erasure() as scope:
            activation.delete_unused_version(scope.connection, model_id)

    def import_model(self, chunks: Iterable[bytes]) -> Stored[Chosen]:
        """Validate and store the model file whose content is `chunks`, without activating it."""
        version = Version.parse(b"".join(chunks))
        with self._database.begin_write() as connection:
            return Stored(Chosen(model=version.id), versions.add_external_version(connection, version, "import"))

    def export_model(self, model_id: str) -> bytes:
        with self._database.begin_read() as connection:
            return versions.load_version(connection, model_id).archive.to_bytes()

    def draw_eigenface(self, model_id: str, index: int | None) -> bytes:
        """Return eigenface `index` of `model_id` as PNG, or its mean face if `index` is None."""
        model = self.model_cache.load_version(model_id).model
        return render_mean_face(model) if index is None else render_eigenface(model, index)

    def get_spectrum(self, model_id: str) -> Spectrum:
        eigenfaces = self.model_cache.load_version(model_id).model.eigenfaces
        return Spectrum(
            model=model_id, variances=eigenfaces.variances.tolist(), total_variance=eigenfaces.total_variance
        )

    @contextmanager
    def _begin_erasure(self, *, is_bulk: bool = False) -> Iterator[Scope]:
        """Yield a write transaction. After the commit, purge deleted data from the caches and SQLite's WAL."""
        with self._begin_write(is_bulk=is_bulk) as scope:
            yield scope
        try:
            self.model_cache.refresh()
            self.template_cache.drop_erased_templates(scope.collection_id)
        finally:
            self._database.truncate_wal()


def _open_image(content: bytes) -> SourceImage:
    return SourceImage(to_image_source(content))
