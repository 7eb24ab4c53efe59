"""Queries for collections and their keys. Only a digest of each key is stored."""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, func, select

from facespace.app.errors import RequestError
from facespace.app.storage.database import Record, allocate_sequence_number, count_rows
from facespace.app.storage.literals import KeyRole
from facespace.app.storage.schema import collection_keys, collections, faces, people
from facespace.app.storage.scope import CollectionKey, Scope, make_invalid_key_error

KEY_PREFIX = "fsc_"  # Only a bearer token with this prefix is looked up in the database.


def create_collection(connection: Connection, name: str) -> bool:
    """Create the collection `name` unless it exists, and return whether it is new."""
    if count_rows(connection, collections, collections.c.name == name):
        return False
    connection.execute(collections.insert(), {"id": allocate_sequence_number(connection), "name": name})
    return True


def list_collections(connection: Connection, limit: int, condition: ColumnElement[bool]) -> Sequence[Record]:
    """Return up to `limit` rows of (id, people, faces, keys), where `id` is the name and the rest are counts."""
    counts = (
        select(func.count()).where(table.c.collection_id == collections.c.id).scalar_subquery().label(label)
        for label, table in (("people", people), ("faces", faces), ("keys", collection_keys))
    )
    query = select(collections.c.name.label("id"), *counts).where(condition).order_by(collections.c.name)
    return connection.execute(query.limit(limit)).all()


def create_key(scope: Scope, role: KeyRole) -> tuple[int, str]:
    """Generate a key with `role`, and return its id and the key."""
    key = KEY_PREFIX + secrets.token_urlsafe(32)
    key_id = allocate_sequence_number(scope.connection)
    scope.insert_row(collection_keys, {"id": key_id, "role": role, "digest": _compute_digest(key)})
    return key_id, key


def list_keys(scope: Scope, after_id: int, limit: int) -> Sequence[Record]:
    query = scope.build_query(collection_keys).where(collection_keys.c.id > after_id)
    return scope.fetch_rows(query.order_by(collection_keys.c.id).limit(limit))


def revoke_key(scope: Scope, key_id: int) -> None:
    if not scope.delete_rows(collection_keys, collection_keys.c.id == key_id):
        raise RequestError(
            "unknown_key", "the collection has no key with that id; GET /v1/admin/collections/{id}/keys lists them"
        )


def authenticate_key(connection: Connection, key: str) -> CollectionKey:
    """Return the record of `key`, or raise `unauthorized`."""
    query = select(collection_keys.c.id, collections.c.name, collection_keys.c.role).where(
        collection_keys.c.digest == _compute_digest(key), collections.c.id == collection_keys.c.collection_id
    )
    if row := connection.execute(query).first():
        return CollectionKey(*row)
    raise make_invalid_key_error()


def _compute_digest(key: str) -> bytes:
    """Return the SHA-256 digest of `key`, which has 256 random bits and so needs no salt or key stretching."""
    return hashlib.sha256(key.encode()).digest()
