"""Queries for the faces that updates and retrains use, which are those of the default collection."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, bindparam, func

from facespace.app.storage.database import Record
from facespace.app.storage.schema import faces, pixels
from facespace.app.storage.scope import Scope


def count_faces_between(connection: Connection, after_id: int, last_id: int) -> int:
    """Count the faces with `after_id` < id <= `last_id`."""
    return Scope.for_default(connection).count_rows(faces, faces.c.id.between(after_id + 1, last_id))


def get_last_face_id(connection: Connection) -> int:
    return connection.scalar(Scope.for_default(connection).build_query(faces, func.max(faces.c.id))) or 0


def list_aligned_faces(connection: Connection, after_id: int, last_id: int, limit: int) -> Sequence[Record]:
    """Return up to `limit` rows of (face_id, alignment_id, aligned) with `after_id` < face_id <= `last_id`."""
    scope = Scope.for_default(connection)
    query = scope.build_query(faces, pixels.c.face_id, pixels.c.alignment_id, pixels.c.aligned).join(pixels)
    return scope.fetch_rows(query.where(faces.c.id.between(after_id + 1, last_id)).order_by(faces.c.id).limit(limit))


def update_aligned_faces(connection: Connection, alignment_id: str, aligned_by_id: Mapping[int, bytes]) -> None:
    statement = pixels.update().where(pixels.c.face_id == bindparam("face")).values(alignment_id=alignment_id)
    connection.execute(statement, [{"face": face_id, "aligned": aligned} for face_id, aligned in aligned_by_id.items()])
