"""The import job, which enrols the images of a zip file.

The faces and results of each batch are committed together, so an interrupted job resumes after its last batch.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, func

from facespace.app.gallery.enrolment import prepare_new_faces
from facespace.app.gallery.image_id import make_image_id
from facespace.app.gallery.person_name import PersonName
from facespace.app.imaging.cost import Workload, estimate_cost
from facespace.app.imaging.decode import SourceImage
from facespace.app.jobs.budget_channel import BudgetClient
from facespace.app.jobs.single_person import check_directories_are_people
from facespace.app.jobs.zip_names import NamingOptions
from facespace.app.jobs.zip_reader import ImageZipReader, ZipEntry
from facespace.app.runtime.cgroups import count_cores
from facespace.app.storage import gallery, jobs, matchers, schema, versions
from facespace.app.storage.database import Database, read_state_row
from facespace.app.storage.gallery import FaceAlreadyEnrolledError, NewFace
from facespace.app.storage.jobs import JobRun
from facespace.app.storage.scope import Scope
from facespace.app.storage.tombstones import Tombstones
from facespace.core.errors import FacespaceError
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.matcher import Templates
from facespace.models.version import Version

_BATCH_SIZE = 32
_ALL_FACES_BATCH_SIZE = 8  # Smaller, because a batch holds the crops of all its faces in memory.
_MAX_THREADS = 4  # This bounds memory, because each thread holds one decoded image.
_PERSON_NAME_ADAPTER = TypeAdapter[str | None](PersonName | None)
_SKIPPED_ERROR_CODES = ("unsupported_format", "system_file")


@dataclass(frozen=True)
class _EntryResult:
    """The columns of an entry's row in `schema.results`."""

    file: str
    person: str | None
    outcome: str = "refused"
    face_id: int | None = None
    code: str | None = None
    detail: str | None = None
    face_count: int | None = None


type _ProcessedEntry = tuple[_EntryResult, list[NewFace]]


@dataclass(frozen=True)
class _EntryProcessor:
    """Extracts the faces of zip entries. Its methods are thread-safe."""

    reader: ImageZipReader
    version: Version
    search: SearchParameters
    budget: BudgetClient
    all_faces: bool

    def process_entry(self, entry: ZipEntry) -> _ProcessedEntry:
        """Return the provisional result of `entry`, and the faces to store.

        Errors are converted to text, because an exception's traceback would keep the image in memory.
        """
        try:
            result = _EntryResult(entry.name, _PERSON_NAME_ADAPTER.validate_python(entry.person))
        except ValidationError as error:
            return _EntryResult(entry.name, None, code="invalid_person", detail=error.errors()[0]["msg"]), []
        try:
            image = SourceImage(self.reader.read_entry(entry), max_bytes=self.budget.capacity_bytes)
            with self.budget.reserve_memory(estimate_cost(image, self.search, Workload.GREY_CROPS).memory_bytes):
                faces = prepare_new_faces(image, self.version, self.search, all_faces=self.all_faces)
        except FacespaceError as error:
            outcome = "skipped" if error.code in _SKIPPED_ERROR_CODES else "refused"
            return replace(result, outcome=outcome, code=error.code, detail=str(error)), []
        if not faces:
            return replace(result, outcome="skipped", code="no_face", detail="the image has no usable face"), []
        return replace(result, face_count=len(faces) if self.all_faces else None), faces

    def compute_template(self, entry: ZipEntry) -> Templates | None:
        _, faces = self.process_entry(entry)
        return np.frombuffer(faces[0].template[1], np.int8) if faces and faces[0].template else None


def import_zip(
    database: Database, run: JobRun, path: Path, position: int, options: dict[str, Any], budget: BudgetClient
) -> None:
    """Enrol the entries of the zip file at `path` from index `position`, using the job's stored `options`."""
    with database.begin_read() as connection:
        # The base version has the same locator as the active one, and was not trained on any gallery face.
        version = versions.load_version(connection, versions.get_active_version(connection).base)
    naming = NamingOptions(options["person_from"], options.get("person_depth"), options.get("name_encoding"))
    search = SearchParameters(**options["search"])
    all_faces = options.get("all_faces", False)
    batch_size = _ALL_FACES_BATCH_SIZE if all_faces else _BATCH_SIZE
    sface = None
    thread_count = min(max(count_cores() // 2, 1), _MAX_THREADS)  # Leave half of the cores for client requests.
    with ImageZipReader.open(path, naming) as reader, ThreadPoolExecutor(thread_count) as executor:
        while entries := reader.entries[position : position + batch_size]:
            with database.begin_read() as connection:  # The active matcher may change during a long import.
                sface = matchers.load_weights(connection, read_state_row(connection).matcher, sface)
            processor = _EntryProcessor(reader, version.replace_matcher(sface), search, budget, all_faces)
            if position == 0 and naming.infers_person_depth and (matcher := processor.version.model.matcher):
                check_directories_are_people(reader.entries, matcher, processor.compute_template)
            batch = list(executor.map(processor.process_entry, entries))
            with database.begin_write() as connection:
                _store_batch(connection, run, reader.entries, position, batch)
            position += len(batch)
    with database.begin_write() as connection:
        run.finish_job(connection)


def _store_batch(
    connection: Connection, run: JobRun, entries: Sequence[ZipEntry], position: int, batch: Sequence[_ProcessedEntry]
) -> None:
    """Store `batch`, which starts at `entries[position]`, and the job's progress. Erased entries leave no record."""
    scope = run.open_scope(connection)
    tombstones = Tombstones.load(connection, run.job_id, lambda index: entries[index].person)
    last_sequence_number = read_state_row(connection).sequence_number
    rows = [
        {"job_id": run.job_id, "position": index, **vars(_store_faces(scope, result, faces) if faces else result)}
        for index, (result, faces) in enumerate(batch, position)
        if not (
            result.person in tombstones
            or tombstones.has_image_id(make_image_id(result.file))
            or (faces and faces[0].image_digest in tombstones)
        )
    ]
    new_person_count = scope.count_rows(schema.people, schema.people.c.id > last_sequence_number)
    run.update_job(
        connection,
        position=position + len(batch),
        progress=(position + len(batch)) / len(entries),
        crash_count=0,
        people_created=func.coalesce(schema.jobs.c.people_created, 0) + new_person_count,
    )
    if rows:
        jobs.insert_results(connection, rows)


def _store_faces(scope: Scope, result: _EntryResult, faces: list[NewFace]) -> _EntryResult:
    """Enrol the `faces` of one entry, and return `result` with its final outcome."""
    image_id = make_image_id(result.file)
    if result.face_count:
        stored = gallery.enrol_unlabelled_faces(scope, faces, image_id, store_copies=False)
        outcome = "enrolled" if any(is_new for _, is_new in stored) else "duplicate"
        return replace(result, outcome=outcome, face_id=stored[0][0])
    try:
        face_id, is_new = gallery.enrol_face(scope, faces[0], result.person, image_id, store_copies=False)
    except FaceAlreadyEnrolledError as error:
        if not error.is_unlabelled:
            return replace(result, face_id=error.face_id, code=error.code, detail=str(error))
        gallery.reassign_face(scope, error.face_id, result.person)
        return replace(_store_faces(scope, result, faces), outcome="enrolled")
    return replace(result, outcome="enrolled" if is_new else "duplicate", face_id=face_id)
