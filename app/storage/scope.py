"""Isolation between collections. `open_scope` authorises the access to one, and `Scope` restricts statements to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Select, Table, select

from facespace.app.errors import RequestError
from facespace.app.storage.database import Record, count_rows, secure_delete_rows
from facespace.app.storage.literals import DEFAULT_COLLECTION, KeyRole
from facespace.app.storage.schema import DEFAULT_COLLECTION_ID, collection_keys, collections

type Condition = ColumnElement[bool]


@dataclass(frozen=True)
class CollectionKey:
    id: int
    collection: str
    role: KeyRole


@dataclass(frozen=True)
class Access:
    """The `collection` that a caller named and the collection `key` that it sent. They cannot disagree."""

    collection: str | None = None
    key: CollectionKey | None = None

    def __post_init__(self) -> None:
        if self.key and self.collection not in (None, self.key.collection):
            raise RequestError("forbidden", f"this key is valid only for the collection `{self.key.collection}`")


@dataclass(frozen=True)
class Scope:
    """A transaction whose statements read and write only the rows of the collection `collection_id`.

    A table belongs to a collection through its `collection_id` column, or else through its only foreign key.
    """

    connection: Connection
    collection_id: int

    @classmethod
    def for_default(cls, connection: Connection) -> Self:
        return cls(connection, DEFAULT_COLLECTION_ID)

    @property
    def is_default(self) -> bool:
        return self.collection_id == DEFAULT_COLLECTION_ID

    def build_filter(self, table: Table) -> Condition:
        """Return the condition that a row of `table` belongs to this collection."""
        if "collection_id" in table.c:
            return table.c.collection_id == self.collection_id
        (foreign_key,) = table.foreign_keys
        parent = foreign_key.column.table.alias()
        # Unlike a join, a scalar subquery cannot be reordered into a scan of all the collection's parent rows.
        parent_collection = select(parent.c.collection_id).where(parent.c.id == foreign_key.parent).correlate(table)
        return parent_collection.scalar_subquery() == self.collection_id

    def build_query(self, table: Table, *columns: Any) -> Select[*tuple[Any, ...]]:
        """Return a query for `columns`, by default all, of the collection's rows of `table`."""
        return select(*columns or (table,)).select_from(table).where(self.build_filter(table))

    def fetch_rows_by_id(self, table: Table, ids: Sequence[int], *columns: Any) -> dict[int, Record]:
        """Return the `columns`, which must include the id, of those of `ids` that are the collection's rows."""
        # The addition excludes indexes. Without it SQLite scans the collection, if an index covers `columns`.
        is_in_collection = table.c.collection_id + 0 == self.collection_id
        query = select(*columns).where(table.c.id.in_(ids), is_in_collection)
        return {row.id: row for row in self.connection.execute(query)}

    def fetch_rows(self, query: Select[*tuple[Any, ...]]) -> Sequence[Record]:
        """Execute `query`, which must derive from `build_query`."""
        return self.connection.execute(query).all()

    def count_rows(self, table: Table, *conditions: Condition) -> int:
        return count_rows(self.connection, table, self.build_filter(table), *conditions)

    def insert_row(self, table: Table, row: Mapping[str, object]) -> None:
        """Insert `row` into `table`, which has a `collection_id` column."""
        self.connection.execute(table.insert(), {**row, "collection_id": self.collection_id})

    def update_rows(self, table: Table, condition: Condition, **values: object) -> int:
        """Set `values` in the rows that match `condition`, and return their count."""
        statement = table.update().where(self.build_filter(table), condition).values(values)
        return self.connection.execute(statement).rowcount

    def delete_rows(self, table: Table, *conditions: Condition) -> int:
        """Delete the rows that match `conditions`, and return their count."""
        return self.connection.execute(table.delete().where(self.build_filter(table), *conditions)).rowcount

    def secure_delete_rows(self, table: Table, condition: Condition) -> int:
        """Delete like `delete_rows`, from a table that contains names."""
        return secure_delete_rows(self.connection, table, self.build_filter(table) & condition)


def open_scope(connection: Connection, access: Access) -> Scope:
    """Return the scope of the collection that `access` names, or else of its key's collection, or else of `default`.

    The key is checked again in each transaction, so its revocation also stops the requests that are in progress.
    """
    if access.key:
        key_query = select(collection_keys.c.collection_id).where(collection_keys.c.id == access.key.id)
        collection_id = connection.scalar(key_query)
        if collection_id is None:
            raise make_invalid_key_error()
        return Scope(connection, collection_id)
    if access.collection in (None, DEFAULT_COLLECTION):
        return Scope.for_default(connection)
    collection_id = connection.scalar(select(collections.c.id).where(collections.c.name == access.collection))
    if collection_id is None:
        raise RequestError(
            "unknown_collection",
            f"there is no collection `{access.collection}`; PUT /v1/admin/collections/{access.collection} creates it",
        )
    return Scope(connection, collection_id)


def make_invalid_key_error() -> RequestError:
    return RequestError("unauthorized", "the collection key is unknown or was revoked; ask the admin for a new one")
