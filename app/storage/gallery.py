"""Queries for people and their faces. A person is deleted together with their last face."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Select, exists, func, select, tuple_

from facespace.app.errors import RequestError
from facespace.app.storage import groups, templates
from facespace.app.storage.collation import make_search_key, make_sort_key
from facespace.app.storage.database import Record, allocate_sequence_number, allocate_sequence_numbers
from facespace.app.storage.schema import faces, image_ids, people, person_metadata, pixels, results
from facespace.app.storage.scope import Scope

if TYPE_CHECKING:  # This module loads Numba, which listing commands do not need.
    from facespace.core.geometry.pose import Pose

# Centre distance, as a fraction of the face side, below which two faces in one image are duplicates.
_DUPLICATE_DISTANCE_RATIO = 0.25
_METADATA = select(person_metadata.c.content).where(person_metadata.c.person_id == people.c.id).label("metadata")


@dataclass(frozen=True)
class NewFace:
    """The data stored for an enrolled face. schema.py describes the formats."""

    image_digest: bytes
    pose: Pose
    alignment_id: str
    aligned: bytes
    crop: bytes
    template: tuple[str, bytes] | None = None  # (embedding space, template)


class FaceAlreadyEnrolledError(RequestError):
    """The face is already stored as `face_id`, with a different person or, if `is_unlabelled`, with none."""

    def __init__(self, face_id: int, *, is_unlabelled: bool) -> None:
        detail = f"this face is enrolled as {face_id} with another `person`; PATCH /v1/admin/faces/{face_id} changes it"
        super().__init__("face_already_enrolled", detail)
        self.face_id = face_id
        self.is_unlabelled = is_unlabelled


def make_unknown_face_error() -> RequestError:
    return RequestError("unknown_face", "the gallery has no face with that id; GET /v1/admin/faces lists them")


def make_unknown_person_error() -> RequestError:
    return RequestError("unknown_person", "the gallery has no such person; GET /v1/admin/people lists them")


def enrol_face(
    scope: Scope, face: NewFace, person: str | None, image_id: str | None = None, *, store_copies: bool = True
) -> tuple[int, bool]:
    """Store `face` for `person` unless it is a duplicate, and return (face_id, is_new).

    If `store_copies` is true, a face that is stored under another image id is not a duplicate.
    """
    (duplicate,) = _find_duplicates(scope, [face], image_id if store_copies else None)
    if duplicate and duplicate.person != person:
        raise FaceAlreadyEnrolledError(duplicate.id, is_unlabelled=duplicate.person is None)
    return _store_faces(scope, [face], [duplicate], person, image_id)[0]


def enrol_unlabelled_faces(
    scope: Scope, new_faces: Sequence[NewFace], image_id: str | None, *, store_copies: bool = True
) -> list[tuple[int, bool]]:
    """Call `enrol_face` for `new_faces`, which are from one image, with no person. A duplicate keeps its person."""
    if not new_faces:
        return []
    duplicates = list(_find_duplicates(scope, new_faces, image_id if store_copies else None))
    return _store_faces(scope, new_faces, duplicates, None, image_id)


def get_face(scope: Scope, face_id: int) -> Record:
    if row := get_faces_by_id(scope, [face_id]).get(face_id):
        return row
    raise make_unknown_face_error()


def get_faces_by_id(scope: Scope, face_ids: Sequence[int]) -> dict[int, Record]:
    return {row.id: row for row in scope.fetch_rows(_build_faces_query(scope).where(faces.c.id.in_(face_ids)))}


def get_image_faces(scope: Scope, image_id: str) -> Sequence[Record]:
    return scope.fetch_rows(_build_faces_query(scope).where(build_image_filter(image_id)))


def get_crop(scope: Scope, face_id: int) -> bytes:
    if rows := scope.fetch_rows(scope.build_query(pixels, pixels.c.crop).where(pixels.c.face_id == face_id)):
        return bytes(rows[0].crop)
    raise make_unknown_face_error()


def build_face_filter(scope: Scope, person: str | None, *, unnamed: bool) -> list[ColumnElement[bool]]:
    """Return conditions that select the faces of `person` and, if `unnamed` is true, only unlabelled faces."""
    conditions: list[ColumnElement[bool]] = [faces.c.person_id.is_(None)] if unnamed else []
    if person is not None:
        person_id = (
            scope.build_query(people, people.c.id).where(people.c.name == person).correlate(None).scalar_subquery()
        )
        conditions.append(faces.c.person_id == person_id)
    return conditions


def build_image_filter(image_id: str) -> ColumnElement[bool]:
    return faces.c.id.in_(select(image_ids.c.face_id).where(image_ids.c.image_id == image_id).correlate(None))


def list_faces(scope: Scope, after_id: int, limit: int, *conditions: ColumnElement[bool]) -> Sequence[Record]:
    query = _build_faces_query(scope).where(faces.c.id > after_id, *conditions)
    return scope.fetch_rows(query.order_by(faces.c.id).limit(limit))


def build_people_filter(search: str, name: str | None) -> list[ColumnElement[bool]]:
    """Return conditions for names that contain every word of `search` and equal `name`, ignoring case and accents."""
    words = set(make_search_key(search).split())
    conditions = [people.c.search_key.contains(word, autoescape=True) for word in words]
    if name is not None:
        # The condition on `sort_key` lets the database use the index ix_people_keys.
        conditions += [people.c.sort_key == make_sort_key(name), people.c.search_key == make_search_key(name)]
    return conditions


def list_people(scope: Scope, after_name: str, limit: int, *conditions: ColumnElement[bool]) -> Sequence[Record]:
    """Return up to `limit` people in natural sort order, starting after `after_name`, which need not exist."""
    face_count = select(func.count()).where(faces.c.person_id == people.c.id).scalar_subquery()
    sort_columns = (people.c.sort_key, people.c.name)
    is_after_cursor = tuple_(*sort_columns) > (make_sort_key(after_name), after_name)
    query = scope.build_query(people, people.c.name.label("person"), face_count.label("faces"), _METADATA)
    return scope.fetch_rows(query.where(is_after_cursor, *conditions).order_by(*sort_columns).limit(limit))


def find_person_id(scope: Scope, person: str) -> int | None:
    rows = scope.fetch_rows(scope.build_query(people, people.c.id).where(people.c.name == person))
    return rows[0].id if rows else None


def get_person_id(scope: Scope, person: str) -> int:
    if person_id := find_person_id(scope, person):
        return person_id
    raise make_unknown_person_error()


def set_metadata(scope: Scope, person_id: int, metadata: Mapping[str, Any] | None) -> None:
    """Replace the metadata of `person_id`, an id from `get_person_id`. None deletes it."""
    scope.delete_rows(person_metadata, person_metadata.c.person_id == person_id)
    if metadata is not None:
        scope.connection.execute(person_metadata.insert(), {"person_id": person_id, "content": metadata})


def get_people_by_id(scope: Scope, person_ids: Sequence[int]) -> dict[int, Record]:
    """Return the (id, name, metadata) of each of `person_ids` that exists."""
    return scope.fetch_rows_by_id(people, person_ids, people.c.id, people.c.name, _METADATA)


def reassign_face(scope: Scope, face_id: int, person: str | None) -> None:
    """Assign `face_id` to `person`. It leaves its group, unless another face of the group has that person."""
    face = get_face(scope, face_id)
    groups.remove_if_other_person(scope, face, _get_or_create_person(scope, person))
    reassign_faces(scope, faces.c.id == face_id, person)


def reassign_faces(scope: Scope, face_filter: ColumnElement[bool], person: str | None) -> None:
    """Assign the faces that match `face_filter`, of which there must be at least one, to `person`."""
    old_people = scope.fetch_rows(scope.build_query(faces, faces.c.person_id).where(face_filter).distinct())
    templates.record_face_changes(scope, face_filter)
    scope.update_rows(faces, face_filter, person_id=_get_or_create_person(scope, person))
    for row in old_people:
        delete_person_if_empty(scope, row.person_id)


def rename_person(scope: Scope, old_name: str, new_name: str, *, merge: bool) -> None:
    """Rename a person. `merge` must be true if `new_name` exists, who inherits the metadata if they have none."""
    source_id = get_person_id(scope, old_name)
    target_id = find_person_id(scope, new_name)
    if target_id in (None, source_id):
        scope.update_rows(people, people.c.id == source_id, name=new_name)
    elif merge:
        if not scope.count_rows(person_metadata, person_metadata.c.person_id == target_id):
            scope.update_rows(person_metadata, person_metadata.c.person_id == source_id, person_id=target_id)
        templates.record_face_changes(scope, faces.c.person_id == source_id)
        scope.update_rows(faces, faces.c.person_id == source_id, person_id=target_id)
        delete_person_if_empty(scope, source_id)
    else:
        raise RequestError("person_exists", "a person with that name already exists; add merge=true to merge the two")
    # The file names in import results contain `old_name`, so those rows must be deleted when `new_name` is erased.
    scope.update_rows(results, results.c.person == old_name, person=new_name)


def delete_person_if_empty(scope: Scope, person_id: int | None) -> bool:
    """Delete `person_id` if no face refers to it, and return whether it was deleted."""
    if person_id is None or scope.connection.scalar(select(exists().where(faces.c.person_id == person_id))):
        return False
    scope.delete_rows(person_metadata, person_metadata.c.person_id == person_id)
    return bool(scope.secure_delete_rows(people, people.c.id == person_id))


def _build_faces_query(scope: Scope) -> Select[*tuple[Any, ...]]:
    columns = (people.c.name.label("person"), image_ids.c.image_id, faces.c.group_id.label("group"))
    return scope.build_query(faces, faces, *columns).outerjoin(people).outerjoin(image_ids)


def _find_duplicates(scope: Scope, new_faces: Sequence[NewFace], image_id: str | None) -> Iterator[Record | None]:
    """Yield the stored duplicate, or None, of each of `new_faces`. With `image_id`, ignore those of other image ids."""
    query = _build_faces_query(scope).where(faces.c.image_digest == new_faces[0].image_digest)
    if image_id is not None:
        query = query.where(func.coalesce(image_ids.c.image_id, image_id) == image_id)
    rows = sorted(scope.fetch_rows(query), key=lambda row: (row.x, row.id))
    for face in new_faces:
        pose = face.pose
        start, stop = (bisect_left(rows, pose.x + side * pose.scale, key=lambda row: row.x) for side in (-1, 1))
        duplicates = (
            row
            for row in rows[start:stop]
            if abs(complex(row.x, row.y) - pose.centre) < _DUPLICATE_DISTANCE_RATIO * min(row.scale, pose.scale)
        )
        yield next(duplicates, None)


def _store_faces(
    scope: Scope,
    new_faces: Sequence[NewFace],
    duplicates: Sequence[Record | None],
    person: str | None,
    image_id: str | None,
) -> list[tuple[int, bool]]:
    """Insert each of `new_faces` that has no entry in `duplicates`. A duplicate without an image id gets `image_id`."""
    missing_faces = [face for face, duplicate in zip(new_faces, duplicates, strict=True) if not duplicate]
    new_ids = _insert_faces(scope, missing_faces, person) if missing_faces else range(0)
    ids_without_image_id = {*new_ids, *(row.id for row in duplicates if row and row.image_id is None)}
    if image_id is not None and ids_without_image_id:
        rows = [{"face_id": face_id, "image_id": image_id} for face_id in ids_without_image_id]
        scope.connection.execute(image_ids.insert(), rows)
    remaining_ids = iter(new_ids)
    return [(duplicate.id, False) if duplicate else (next(remaining_ids), True) for duplicate in duplicates]


def _insert_faces(scope: Scope, new_faces: Sequence[NewFace], person: str | None) -> range:
    """Insert `new_faces`, whose templates are from one matcher, and return their ids."""
    common_fields = {"collection_id": scope.collection_id, "person_id": _get_or_create_person(scope, person)}
    face_ids = allocate_sequence_numbers(scope.connection, len(new_faces))
    faces_by_id = dict(zip(face_ids, new_faces, strict=True))
    face_rows = []
    pixel_rows = []
    for face_id, face in faces_by_id.items():
        pose_fields = {"x": face.pose.x, "y": face.pose.y, "scale": face.pose.scale}
        face_rows.append({"id": face_id, "image_digest": face.image_digest, **pose_fields, **common_fields})
        pixel_rows.append(
            {"face_id": face_id, "alignment_id": face.alignment_id, "aligned": face.aligned, "crop": face.crop}
        )
    scope.connection.execute(faces.insert(), face_rows)
    scope.connection.execute(pixels.insert(), pixel_rows)
    if new_faces[0].template:
        templates_by_id = {face_id: face.template[1] for face_id, face in faces_by_id.items() if face.template}
        templates.insert_templates(scope.connection, new_faces[0].template[0], templates_by_id)
    templates.record_face_changes(scope, faces.c.id.between(face_ids[0], face_ids[-1]))
    return face_ids


def _get_or_create_person(scope: Scope, person: str | None) -> int | None:
    if person is None:
        return None
    person_id = find_person_id(scope, person)
    if person_id is None:
        person_id = allocate_sequence_number(scope.connection)
        scope.insert_row(people, {"id": person_id, "name": person})
    return person_id
