"""Incremental update and retraining of the eigenfaces, on the faces of the default collection.

Both use optimistic concurrency: they train without the write lock, and commit only if their inputs are unchanged.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sqlalchemy import Connection

from facespace.app.errors import RequestError
from facespace.app.gallery import activation, enrolment
from facespace.app.gallery.model_cache import ModelCache
from facespace.app.gallery.options import Retraining
from facespace.app.gallery.results import RETRAIN_DRIFT_THRESHOLD, Stability, Updated
from facespace.app.storage import gallery, jobs, templates, training_faces, versions
from facespace.app.storage.database import Database, read_state_row
from facespace.app.storage.jobs import JobRun
from facespace.app.storage.literals import TrainingSource
from facespace.app.storage.scope import Scope
from facespace.core.arrays import UInt8Array
from facespace.core.eigen.clusters import Clustering
from facespace.core.eigen.stability import BasisChange, measure_basis_change
from facespace.core.errors import Option
from facespace.models.version import GalleryTrainingError, TrainingBatches, Version, make_too_few_faces_error

_BATCH_SIZE = 1024
_READ_PROGRESS_FRACTION = 0.9  # The progress of a retrain job once it has read all faces.


def update_model(database: Database, model_cache: ModelCache) -> Updated:
    """Update the active model with the faces that were enrolled after it was trained, and activate the result."""
    start_sequence = 0
    while True:
        with database.begin_read() as connection:
            active_record = versions.get_active_version(connection)
            last_face_id = training_faces.get_last_face_id(connection)
            if last_face_id <= active_record.last_face:
                break
            state_row = read_state_row(connection)
            start_sequence = start_sequence or state_row.sequence_number
            is_newly_trained = active_record.number > start_sequence and active_record.origin in ("update", "retrain")
            if active_record.activation_sequence > start_sequence and not is_newly_trained:
                raise RequestError(
                    "superseded", f"model {active_record.id} was activated during the update, and was not modified"
                )
            old_version = model_cache.get_cached_version(active_record.id)
            if not old_version:
                old_version = versions.load_version(connection, active_record.id)
            reader = _AlignedFaceReader(database, state_row.gallery, old_version, active_record.last_face)
        version = old_version.update_eigenfaces(reader.read_batches(last_face_id), base_id=active_record.base)
        basis_change = measure_basis_change(old_version.model.eigenfaces, version.model.eigenfaces)
        with model_cache.begin_switch(version), database.begin_write() as connection:
            current_record = versions.get_active_version(connection)
            is_same_activation = current_record.activation_sequence == active_record.activation_sequence
            if is_same_activation and reader.face_count and reader.is_consistent(connection):
                activation.add_trained_version(
                    connection, version, "update", learnt_erased_faces=current_record.learnt_erased_faces
                )
                return _build_update_result(version.id, version.model.drift, basis_change)
    model_cache.refresh()
    return _build_update_result(active_record.id, active_record.drift, None)


def _build_update_result(model_id: str, drift: float, basis_change: BasisChange | None) -> Updated:
    stability = Stability.model_validate(basis_change) if basis_change else None
    return Updated(model=model_id, drift=drift, retrain_advised=drift > RETRAIN_DRIFT_THRESHOLD, stability=stability)


def submit_retrain_job(connection: Connection, options: Retraining) -> int:
    """Queue a job that calls `retrain_model`, and return its id. Raise if there are too few faces for `options`."""
    scope = Scope.for_default(connection)
    if options.source == "gallery" and len(gallery.list_faces(scope, 0, 2)) < 2:
        raise make_too_few_faces_error()
    min_face_count = 0 if options.clusters in (None, 1, "auto") else 2 * options.min_cluster_size
    if len(gallery.list_faces(scope, 0, min_face_count)) < min_face_count:
        raise GalleryTrainingError(
            t"two clusters need {min_face_count} faces; enrol more, or lower {Option('min_cluster_size')}"
        )
    clustering = None
    if options.clusters:
        clustering = dataclasses.asdict(Clustering(options.clusters, options.min_cluster_size, options.cluster_start))
    job_options = {"source": options.source, "components": options.components, "clustering": clustering}
    return jobs.submit_job(scope, "retrain", job_options)


def retrain_model(
    database: Database,
    run: JobRun,
    source: TrainingSource = "all",
    components: int | None = None,
    until: int | None = None,
    clustering: dict[str, Any] | None = None,
) -> None:
    """Retrain the active model on the faces with id <= `until` (default: all), and finish the job of `run`.

    `source` is "all" to include the base model's statistics. The parameters after `run` are the job's stored options,
    so their names must not change.
    """
    clustering_options = Clustering(**clustering) if clustering else None
    while not _try_retrain(database, run, source == "all", components, until, clustering_options):
        pass  # The base model or the training faces changed, so start again.


def _try_retrain(
    database: Database,
    run: JobRun,
    includes_base: bool,
    component_count: int | None,
    max_face_id: int | None,
    clustering: Clustering | None,
) -> bool:
    """Retrain and commit. Return False, without committing, if the base model changed or a training face was erased."""
    with database.begin_read() as connection:
        active_record = versions.get_active_version(connection)
        base_record = versions.get_record(connection, active_record.base)
        base_version = versions.load_version(connection, active_record.base)
        after_id = base_record.last_face if includes_base else 0
        last_face_id = max(max_face_id or training_faces.get_last_face_id(connection), active_record.last_face)
        total_count = training_faces.count_faces_between(connection, after_id, last_face_id)
        gallery_id = read_state_row(connection).gallery

    def report_progress(face_count: int) -> None:
        with database.begin_write() as connection:
            run.update_job(connection, progress=_READ_PROGRESS_FRACTION * face_count / max(total_count, face_count))

    reader = _AlignedFaceReader(database, gallery_id, base_version, after_id, report_progress)
    version = base_version.retrain_eigenfaces(
        reader.read_batches(last_face_id),
        includes_base=includes_base,
        components=component_count,
        clustering=clustering,
    )
    while True:
        with database.begin_write() as connection:
            active_record = versions.get_active_version(connection)
            if active_record.base != base_record.id or not reader.is_consistent(connection):
                return False
            if active_record.last_face <= last_face_id:
                run.finish_job(connection, version.id)
                has_erased_faces = includes_base and versions.get_record(connection, base_record.id).learnt_erased_faces
                activation.add_trained_version(connection, version, "retrain", learnt_erased_faces=has_erased_faces)
                return True
            last_face_id = max(training_faces.get_last_face_id(connection), active_record.last_face)
        # A concurrent update added newer faces to the active model. Add them here too, so that it is not lost.
        version = version.update_eigenfaces(reader.read_batches(last_face_id), base_id=base_record.id)


class _AlignedFaceReader:
    """Streams the aligned crops of the faces with id > `after_id`, using one short transaction per batch."""

    def __init__(
        self,
        database: Database,
        gallery_id: str,
        version: Version,
        after_id: int,
        on_progress: Callable[[int], None] | None = None,
    ) -> None:
        self._database = database
        self._gallery_id = gallery_id
        self._version = version
        self._on_progress = on_progress
        self._after_id = after_id
        self._cursor_id = after_id  # All faces up to this id have been read.
        self.face_count = 0

    def read_batches(self, last_id: int) -> TrainingBatches:
        """Return lazy batches of the faces with id <= `last_id`, continuing from where the previous call ended."""
        return TrainingBatches(self._gallery_id, last_id, self._iter_aligned_faces(last_id))

    def is_consistent(self, connection: Connection) -> bool:
        """Return whether every face that was read still exists. Ids only increase, so comparing counts suffices."""
        if read_state_row(connection).gallery != self._gallery_id:
            return False
        return training_faces.count_faces_between(connection, self._after_id, self._cursor_id) == self.face_count

    def _iter_aligned_faces(self, last_id: int) -> Iterator[UInt8Array]:
        """Yield arrays of shape (n, side, side). Faces stored with another alignment id are realigned and saved."""
        alignment_id = enrolment.get_alignment_id(self._version)
        side_px = self._version.model.eigenfaces.side
        while self._cursor_id < last_id:
            with self._database.begin_read() as connection:
                rows = training_faces.list_aligned_faces(connection, self._cursor_id, last_id, _BATCH_SIZE)
                stale_ids = [row.face_id for row in rows if row.alignment_id != alignment_id]
                crops = templates.get_crops(connection, stale_ids) if stale_ids else {}
            self._cursor_id = rows[-1].face_id if len(rows) == _BATCH_SIZE else last_id
            self.face_count += len(rows)
            realigned_by_id = {face_id: enrolment.realign_crop(crop, self._version) for face_id, crop in crops.items()}
            if realigned_by_id:
                with self._database.begin_write() as connection:
                    training_faces.update_aligned_faces(connection, alignment_id, realigned_by_id)
            if rows:
                pixel_bytes = b"".join(realigned_by_id.get(row.face_id, row.aligned) for row in rows)
                yield np.frombuffer(pixel_bytes, np.uint8).reshape(-1, side_px, side_px)
                if self._on_progress:
                    self._on_progress(self.face_count)
