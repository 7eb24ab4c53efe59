"""The gallery operations that need only the database. This module imports neither NumPy nor Numba."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from sqlalchemy import ColumnElement

from facespace.app.errors import RequestError
from facespace.app.gallery.options import (
    FacesQuery,
    GroupsQuery,
    KeyRequest,
    PeopleQuery,
    Reassignment,
    Renaming,
    ResultsQuery,
)
from facespace.app.gallery.pagination import ID_PATTERN, ID_UPPER_BOUND, CountedPage, Page, PageQuery
from facespace.app.gallery.results import (
    Collection,
    Enrolled,
    FaceGroup,
    FileResult,
    GalleryFace,
    GalleryPerson,
    IssuedKey,
    Job,
    ModelVersion,
    ReassignedFaces,
    Stored,
    StoredKey,
)
from facespace.app.gallery.zip_spool import delete_spool_file
from facespace.app.settings import Settings
from facespace.app.storage import collections, gallery, groups, jobs, schema, versions
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Access, CollectionKey, Scope, open_scope

_MAX_POSITION = 2**31 - 1


def parse_id(text: str) -> int:
    """Parse the id of a face, job or key. Invalid `text` returns 0, which matches no row."""
    return int(text) if ID_PATTERN.fullmatch(text) else 0


def _reassign_faces(scope: Scope, face_filter: ColumnElement[bool], reassignment: Reassignment) -> None:
    """Apply the fields that are set in `reassignment` to the faces that match `face_filter`."""
    if "person" in reassignment.model_fields_set:
        gallery.reassign_faces(scope, face_filter, reassignment.person)
    if "group" in reassignment.model_fields_set:
        groups.move_faces(scope, face_filter, None if reassignment.group is None else parse_id(reassignment.group))


class GalleryRecords:
    """Lists and edits the people, faces, jobs and model records. Each method is one blocking transaction.

    People, faces and jobs are those of the default collection, or of the one that `with_access` selects.
    """

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._access = Access()

    def with_access(self, access: Access) -> Self:
        """Return a view of the collection that `access` selects. It shares this object's database and caches."""
        view = copy.copy(self)
        view._access = access
        return view

    def list_collections(self, query: PageQuery) -> Page[Collection]:
        is_after_cursor = schema.collections.c.name > query.decode_cursor()
        with self._database.begin_read() as connection:
            rows = collections.list_collections(connection, query.limit + 1, is_after_cursor)
        return query.build_page(Page[Collection], rows, "id")

    def create_collection(self, name: str) -> Stored[Collection]:
        with self._database.begin_write() as connection:
            is_new = collections.create_collection(connection, name)
            (row,) = collections.list_collections(connection, 1, schema.collections.c.name == name)
        return Stored(Collection.model_validate(row), is_new)

    def list_keys(self, collection: str, query: PageQuery) -> Page[StoredKey]:
        with self.with_access(Access(collection))._begin_read() as scope:
            rows = collections.list_keys(scope, query.decode_numeric_cursor(0), query.limit + 1)
        return query.build_page(Page[StoredKey], rows, "id")

    def create_key(self, collection: str, request: KeyRequest) -> IssuedKey:
        with self.with_access(Access(collection))._begin_write() as scope:
            key_id, key = collections.create_key(scope, request.role)
        return IssuedKey(id=str(key_id), key=key)

    def revoke_key(self, collection: str, key_id: str) -> None:
        with self.with_access(Access(collection))._begin_write() as scope:
            collections.revoke_key(scope, parse_id(key_id))

    def authenticate_key(self, key: str) -> CollectionKey:
        with self._database.begin_read() as connection:
            return collections.authenticate_key(connection, key)

    def list_people(self, query: PeopleQuery) -> CountedPage[GalleryPerson]:
        conditions = gallery.build_people_filter(query.search, query.name)
        with self._begin_read() as scope:
            rows = gallery.list_people(scope, query.decode_cursor(), query.limit + 1, *conditions)
            total = None if query.cursor else scope.count_rows(schema.people, *conditions)
        return query.build_page(CountedPage[GalleryPerson], rows, "person", total)

    def update_person(self, person: str, renaming: Renaming) -> GalleryPerson:
        """Rename `person`, merge them into `renaming.person` if `renaming.merge` is set, or replace their metadata."""
        new_name = renaming.person or person
        with self._begin_write() as scope:
            if renaming.must_exist and gallery.find_person_id(scope, new_name) is None:
                raise RequestError(
                    "merge_target_missing", "the person to merge with was renamed or erased, so nothing was changed"
                )
            if renaming.person:
                gallery.rename_person(scope, person, new_name, merge=renaming.merge)
            person_id = gallery.get_person_id(scope, new_name)
            if renaming.sets_metadata:
                gallery.set_metadata(scope, person_id, renaming.metadata)
            return GalleryPerson.model_validate(gallery.list_people(scope, "", 1, schema.people.c.id == person_id)[0])

    def list_faces(self, query: FacesQuery) -> CountedPage[GalleryFace]:
        with self._begin_read() as scope:
            conditions = gallery.build_face_filter(scope, query.person, unnamed=query.unnamed)
            if query.image_id is not None:
                conditions.append(gallery.build_image_filter(query.image_id))
            if query.group is not None:
                conditions.append(schema.faces.c.group_id == parse_id(query.group))
            rows = gallery.list_faces(scope, query.decode_numeric_cursor(0), query.limit + 1, *conditions)
            total = None if query.cursor else scope.count_rows(schema.faces, *conditions)
        return query.build_page(CountedPage[GalleryFace], rows, "id", total)

    def get_face(self, face_id: str) -> GalleryFace:
        with self._begin_read() as scope:
            return GalleryFace.model_validate(gallery.get_face(scope, parse_id(face_id)))

    def get_face_image(self, face_id: str) -> bytes:
        """Return the stored crop of `face_id` as PNG."""
        with self._begin_read() as scope:
            return gallery.get_crop(scope, parse_id(face_id))

    def reassign_face(self, face_id: str, reassignment: Reassignment) -> Enrolled:
        numeric_id = parse_id(face_id)
        with self._begin_write() as scope:
            face_filter = schema.faces.c.id == numeric_id
            if "group" in reassignment.model_fields_set:
                gallery.get_face(scope, numeric_id)  # This raises if the face does not exist.
                _reassign_faces(scope, face_filter, reassignment)
            else:
                gallery.reassign_face(scope, numeric_id, reassignment.person)
            return Enrolled.model_validate(gallery.get_face(scope, numeric_id))

    def list_groups(self, query: GroupsQuery) -> Page[FaceGroup]:
        with self._begin_read() as scope:
            rows = groups.list_groups(scope, query.decode_pair_cursor(), query.limit + 1, unnamed=query.unnamed)
        return query.build_page(Page[FaceGroup], rows, "faces,id")

    def reassign_group(self, group_id: str, reassignment: Reassignment) -> ReassignedFaces:
        """Name every face of `group_id`, or merge the group into another, or dissolve it."""
        face_filter = schema.faces.c.group_id == parse_id(group_id)
        with self._begin_write() as scope:
            groups.require_group(scope, parse_id(group_id))
            face_count = scope.count_rows(schema.faces, face_filter)
            _reassign_faces(scope, face_filter, reassignment)
        return ReassignedFaces(faces=face_count, person=reassignment.person)

    def list_models(self, query: PageQuery) -> Page[ModelVersion]:
        with self._database.begin_read() as connection:
            rows = versions.list_versions(connection, query.decode_numeric_cursor(ID_UPPER_BOUND), query.limit + 1)
        return query.build_page(Page[ModelVersion], rows, "number")

    def get_model_record(self, model_id: str) -> ModelVersion:
        with self._database.begin_read() as connection:
            return ModelVersion.model_validate(versions.get_record(connection, model_id))

    def list_jobs(self, query: PageQuery) -> Page[Job]:
        before_id = query.decode_numeric_cursor(ID_UPPER_BOUND)
        with self._begin_read() as scope:
            rows = jobs.list_jobs(scope.connection, before_id, query.limit + 1, *self._build_job_filter(scope))
        return query.build_page(Page[Job], rows, "id")

    def get_job(self, job_id: str) -> Job:
        """Return the job's status. If it is an import that has ended, delete its zip file first."""
        with self._begin_read() as scope:
            row = jobs.get_job(scope.connection, parse_id(job_id), *self._build_job_filter(scope))
            zip_path = jobs.get_zip_path(self._settings, row)
            outcomes = jobs.count_outcomes(scope.connection, row.id) if zip_path else None
        if zip_path and row.state not in jobs.ACTIVE_STATES:
            delete_spool_file(zip_path)
        return Job.model_validate(row._asdict() | {"outcomes": outcomes})

    def cancel_job(self, job_id: str) -> Job:
        with self._begin_write() as scope:
            row = jobs.get_job(scope.connection, parse_id(job_id), *self._build_job_filter(scope))
            if self._access.key and row.kind in jobs.MODEL_JOB_KINDS:
                raise RequestError("forbidden", "only the service's admin key can cancel a retrain")
            if row.state in ("done", "failed"):
                raise RequestError("job_ended", "the job has ended already, so it cannot be cancelled")
            jobs.terminate_job(scope.connection, row.id, "cancelled")
        return self.get_job(job_id)

    def list_job_results(self, job_id: str, query: ResultsQuery) -> Page[FileResult]:
        with self._begin_read() as scope:
            job = jobs.get_job(scope.connection, parse_id(job_id), *self._build_job_filter(scope))
            after_position = query.decode_numeric_cursor(-1, _MAX_POSITION)
            rows = jobs.list_results(scope.connection, job.id, after_position, query.limit + 1, query.outcome)
        return query.build_page(Page[FileResult], rows, "position")

    def _build_job_filter(self, scope: Scope) -> list[ColumnElement[bool]]:
        """Return conditions for the visible jobs. The service's admin sees all, unless it names a collection.

        A re-encode job covers all collections, so no collection key sees it.
        """
        if self._access.key:
            return [scope.build_filter(schema.jobs), schema.jobs.c.kind != "reencode"]
        return [scope.build_filter(schema.jobs)] if self._access.collection else []

    @contextmanager
    def _begin_read(self) -> Iterator[Scope]:
        with self._database.begin_read() as connection:
            yield open_scope(connection, self._access)

    @contextmanager
    def _begin_write(self, *, is_bulk: bool = False) -> Iterator[Scope]:
        with self._database.begin_write(is_bulk=is_bulk) as connection:
            yield open_scope(connection, self._access)
