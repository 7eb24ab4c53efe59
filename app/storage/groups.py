"""Queries for groups of faces. A group is the set of faces with one `group_id`, and exists while it has a face."""

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import ColumnElement, bindparam, case, func, select, tuple_

from facespace.app.errors import RequestError
from facespace.app.storage.database import Record
from facespace.app.storage.schema import faces, image_ids, people, templates
from facespace.app.storage.scope import Scope

_BATCH_SIZE = 4096
_IS_CANDIDATE = faces.c.group_id.is_(None) & faces.c.person_id.is_(None) & ~faces.c.is_group_locked


def require_group(scope: Scope, group_id: int) -> None:
    if not scope.fetch_rows(scope.build_query(faces, faces.c.id).where(faces.c.group_id == group_id).limit(1)):
        raise RequestError("unknown_group", "the gallery has no group with that id; GET /v1/admin/groups lists them")


def list_groups(scope: Scope, after: tuple[int, int] | None, limit: int, *, unnamed: bool) -> Sequence[Record]:
    """Return up to `limit` groups, largest first, that follow the (face count, id) in `after`.

    If `unnamed` is true, omit the groups whose faces all have a person.
    """
    person_id = func.min(faces.c.person_id)
    unlabelled_count = func.count() - func.count(faces.c.person_id)
    query = scope.build_query(
        faces,
        faces.c.group_id.label("id"),
        func.count().label("faces"),
        unlabelled_count.label("unnamed"),
        func.min(faces.c.id).label("face"),
        case((person_id == func.max(faces.c.person_id), person_id)).label("person_id"),
    )
    groups = query.where(faces.c.group_id.is_not(None)).group_by(faces.c.group_id).subquery()
    sort_columns = (-groups.c.faces, groups.c.id)
    conditions = [groups.c.unnamed > 0] if unnamed else []
    if after:
        conditions.append(tuple_(*sort_columns) > (-after[0], after[1]))
    page = select(groups, people.c.name.label("person")).outerjoin(people, people.c.id == groups.c.person_id)
    return scope.fetch_rows(page.where(*conditions).order_by(*sort_columns).limit(limit))


def move_faces(scope: Scope, face_filter: ColumnElement[bool], group_id: int | None) -> None:
    """Move the faces that match `face_filter` to the existing `group_id`, or for None exclude them from grouping."""
    if group_id is not None:
        require_group(scope, group_id)
    scope.update_rows(faces, face_filter, group_id=group_id, is_group_locked=group_id is None)


def remove_if_other_person(scope: Scope, face: Record, person_id: int | None) -> None:
    """Remove `face` from its group if `person_id`, its new person, is not that of another face of the group."""
    if face.group_id is not None and person_id != face.person_id:
        has_person = (faces.c.person_id == person_id) & faces.c.person_id.is_not(None)
        if not scope.count_rows(faces, faces.c.group_id == face.group_id, has_person):
            move_faces(scope, faces.c.id == face.id, None)


def stream_faces_to_group(scope: Scope, embedding_space: str) -> Iterator[Sequence[Record]]:
    """Yield batches of the faces that are in a group or may be added to one, by id. A `template` may be None."""
    columns = (faces.c.id, faces.c.group_id, faces.c.image_digest, faces.c.x, faces.c.y)
    query = (
        scope.build_query(faces, *columns, image_ids.c.image_id, templates.c.template)
        .outerjoin(image_ids)
        .outerjoin(templates, (templates.c.face_id == faces.c.id) & (templates.c.space == embedding_space))
        .where(faces.c.group_id.is_not(None) | _IS_CANDIDATE)
    )
    return scope.connection.execute(query.order_by(faces.c.id).execution_options(yield_per=_BATCH_SIZE)).partitions()


def find_existing_groups(scope: Scope, group_ids: Sequence[int]) -> set[int]:
    query = scope.build_query(faces, faces.c.group_id).where(faces.c.group_id.in_(group_ids)).distinct()
    return {row.group_id for row in scope.fetch_rows(query)}


def add_faces(scope: Scope, group_ids_by_face: Mapping[int, int]) -> None:
    """Set the group of each face, unless an admin has named, moved or erased the face since it was read."""
    if group_ids_by_face:
        statement = faces.update().where(scope.build_filter(faces), faces.c.id == bindparam("face"), _IS_CANDIDATE)
        rows = [{"face": face_id, "group_id": group_id} for face_id, group_id in group_ids_by_face.items()]
        scope.connection.execute(statement, rows)
