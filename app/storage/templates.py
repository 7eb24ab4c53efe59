"""Face templates per embedding space, and the change log from which workers update their in-memory indexes.

The embedding space of a built-in matcher is identified by the model's `locator_id`. All collections share the active
space, so re-encoding covers them all.
"""

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, case, exists, func, literal, select

from facespace.app.storage.database import Record, allocate_sequence_number, count_rows
from facespace.app.storage.schema import changes, collections, faces, pixels, state, templates
from facespace.app.storage.scope import Scope
from facespace.core.match.person_ids import NO_PERSON, UNLABELLED

_BATCH_SIZE = 4096


def insert_templates(connection: Connection, embedding_space: str, templates_by_id: Mapping[int, bytes]) -> None:
    """Store `templates_by_id`, skipping faces that were erased or already have a template in `embedding_space`."""
    query = select(faces.c.id).where(faces.c.id.in_(templates_by_id), ~_has_template(embedding_space))
    rows = [
        {"face_id": face_id, "space": embedding_space, "template": templates_by_id[face_id]}
        for face_id in connection.scalars(query).all()
    ]
    if rows:
        connection.execute(templates.insert(), rows)


def list_faces_without_template(
    connection: Connection, embedding_space: str, limit: int, after_id: int = 0
) -> Sequence[int]:
    query = select(faces.c.id).where(faces.c.id > after_id, ~_has_template(embedding_space)).order_by(faces.c.id)
    return connection.scalars(query.limit(limit)).all()


def count_faces_without_template(connection: Connection, embedding_space: str) -> int:
    return count_rows(connection, faces, ~_has_template(embedding_space))


def get_crops(connection: Connection, face_ids: Sequence[int]) -> dict[int, bytes]:
    """Return the stored crops of `face_ids`, of any collection, from which their templates are computed."""
    rows = connection.execute(select(pixels.c.face_id, pixels.c.crop).where(pixels.c.face_id.in_(face_ids)))
    return {row.face_id: row.crop for row in rows}


def record_face_changes(scope: Scope, face_filter: ColumnElement[bool]) -> None:
    """Log the faces that match `face_filter` as changed. Call it after an enrolment, or before an erasure or move."""
    connection = scope.connection
    face_ids = scope.build_query(faces, faces.c.id).where(face_filter)
    connection.execute(changes.delete().where(changes.c.face_id.in_(face_ids)))
    sequence_number = literal(allocate_sequence_number(connection), changes.c.number.type)
    change_rows = face_ids.add_columns(faces.c.collection_id, sequence_number)
    connection.execute(changes.insert().from_select(["face_id", "collection_id", "number"], change_rows))


def get_last_changes(connection: Connection, collection_id: int | None = None) -> dict[int, tuple[int, int]]:
    """Map `collection_id`, or every collection id, to the sequence numbers of the last restore and its last change."""
    last_change = select(func.max(changes.c.number)).where(changes.c.collection_id == collections.c.id)
    query = select(collections.c.id, select(state.c.restored).scalar_subquery(), last_change.scalar_subquery())
    if collection_id is not None:
        query = query.where(collections.c.id == collection_id)
    return {row_id: (restored, changed or 0) for row_id, restored, changed in connection.execute(query)}


def stream_changed_templates(
    scope: Scope, embedding_space: str, after_sequence: int | None
) -> Iterator[Sequence[Record]]:
    """Yield batches of (face_id, person_id, template) for the faces changed since `after_sequence`, or all if None.

    `person_id` is `NO_PERSON` for an erased face and `UNLABELLED` for a face without a person. `template` may be None.
    """
    face_id = faces.c.id if after_sequence is None else changes.c.face_id
    person_id = case((faces.c.id.is_(None), NO_PERSON), else_=func.coalesce(faces.c.person_id, UNLABELLED))
    columns = (face_id.label("face_id"), person_id.label("person_id"), templates.c.template)
    if after_sequence is None:
        query = scope.build_query(faces, *columns).order_by(faces.c.id)
    else:
        query = scope.build_query(changes, *columns).outerjoin(faces, faces.c.id == face_id)
        query = query.where(changes.c.number > after_sequence)
    query = query.outerjoin(templates, (templates.c.face_id == face_id) & (templates.c.space == embedding_space))
    return scope.connection.execute(query.execution_options(yield_per=_BATCH_SIZE)).partitions()


def _has_template(embedding_space: str) -> ColumnElement[bool]:
    return exists().where(templates.c.face_id == faces.c.id, templates.c.space == embedding_space)
