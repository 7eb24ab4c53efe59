"""Tombstones, which stop an unfinished import from enrolling a person or an image that was erased after its upload.

A tombstone contains no name. It is deleted when its job ends, as is the zip file that contains the name itself.
"""

import hmac
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from sqlalchemy import ColumnElement, Connection, select

from facespace.app.storage.jobs import ACTIVE_STATES
from facespace.app.storage.schema import faces, jobs, results, tombstones
from facespace.app.storage.scope import Scope

_IMAGE_ID_PREFIX = "\0"  # No name contains this, so an image id never excludes a person.


@dataclass(frozen=True)
class Tombstones:
    """The tombstones of the import `job_id`."""

    job_id: int
    digests: set[bytes]

    @classmethod
    def load(cls, connection: Connection, job_id: int, get_entry_person: Callable[[int], str | None]) -> Self:
        """Read the tombstones. `get_entry_person` maps the index of a zip entry to the name that the zip gives it."""
        digests = set()
        for row in connection.execute(select(tombstones).where(tombstones.c.job_id == job_id)):
            if row.digest:
                digests.add(row.digest)
            elif person := get_entry_person(row.position):
                digests.add(_compute_digest(job_id, unicodedata.normalize("NFC", person)))
        return cls(job_id, digests)

    def __contains__(self, person_or_image_digest: str | bytes | None) -> bool:
        return bool(person_or_image_digest and _compute_digest(self.job_id, person_or_image_digest) in self.digests)

    def has_image_id(self, image_id: str) -> bool:
        return _IMAGE_ID_PREFIX + image_id in self


def exclude_person(scope: Scope, person: str) -> bool:
    """Exclude `person` from the collection's unfinished imports, and return whether there are any.

    Call this before deleting their results, which identify their entries if they were renamed during the import.
    """
    job_ids = _list_unfinished_import_ids(scope)
    _insert_digests(scope.connection, job_ids, [person])
    entries = select(results.c.job_id, results.c.position).where(
        results.c.person == person, results.c.job_id.in_(job_ids)
    )
    scope.connection.execute(tombstones.insert().from_select(["job_id", "position"], entries))
    return bool(job_ids)


def exclude_image_id(scope: Scope, image_id: str) -> bool:
    """Exclude the entry `image_id` from the collection's unfinished imports, and return whether there are any."""
    job_ids = _list_unfinished_import_ids(scope)
    _insert_digests(scope.connection, job_ids, [_IMAGE_ID_PREFIX + image_id])
    return bool(job_ids)


def exclude_images(scope: Scope, face_filter: ColumnElement[bool]) -> None:
    """Exclude the source images of the faces that match `face_filter` from the collection's unfinished imports."""
    image_digests = scope.connection.scalars(scope.build_query(faces, faces.c.image_digest).where(face_filter)).all()
    _insert_digests(scope.connection, _list_unfinished_import_ids(scope), image_digests)


def _list_unfinished_import_ids(scope: Scope) -> list[int]:
    query = scope.build_query(jobs, jobs.c.id).where(jobs.c.kind == "import", jobs.c.state.in_(ACTIVE_STATES))
    return [job.id for job in scope.fetch_rows(query)]


def _insert_digests(connection: Connection, job_ids: list[int], values: Iterable[str | bytes]) -> None:
    rows = [{"job_id": job_id, "digest": _compute_digest(job_id, value)} for value in values for job_id in job_ids]
    if rows:
        connection.execute(tombstones.insert(), rows)


def _compute_digest(job_id: int, value: str | bytes) -> bytes:
    return hmac.digest(job_id.to_bytes(8), value.encode() if isinstance(value, str) else value, "sha256")
