"""The table definitions. A change to the SQL schema requires a revision in migrations/versions.

Column names are fixed by existing databases and backups. Where a column has a `key`, Python code uses that instead.

SQLite zeroes a deleted row, but not the stale copies that it leaves when it moves rows between pages. Person names are
therefore stored only in tables that `secure_delete_rows` can rewrite. Pixels, templates, metadata and models follow a
page-sized `filler` column, which forces them onto overflow pages, and SQLite never moves those.

Every query for a collection's rows filters on `collection_id` (see scope.py). Each index includes that column, because
SQLite has no statistics, and would otherwise prefer to scan the collection's index.
"""

from collections.abc import Callable
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)
from sqlalchemy.engine.default import DefaultExecutionContext

from facespace.app.storage.collation import make_search_key, make_sort_key

REVISION = "0006"  # The latest revision in migrations/versions.
PAGE_BYTES = 4096
DEFAULT_COLLECTION_ID = 0

# The type of the values from `allocate_sequence_number`. SQLite's INTEGER has 64 bits.
_SEQUENCE_TYPE = BigInteger().with_variant(Integer, "sqlite")
_NAME_TYPE = Text().with_variant(Text(collation="C"), "postgresql")  # Sorts by code point, as SQLite does.


def _make_id_column() -> Column[int]:
    return Column("id", _SEQUENCE_TYPE, primary_key=True, autoincrement=False)


def _make_required_column(name: str, *args: Any, **kwargs: Any) -> Column[Any]:
    return Column(name, *args, nullable=False, **kwargs)


def _make_collection_column(*, index: bool = False) -> Column[int]:
    return _make_required_column(
        "collection_id", _SEQUENCE_TYPE, server_default=str(DEFAULT_COLLECTION_ID), index=index
    )


def _make_filler_column() -> Column[bytes]:
    return _make_required_column("filler", LargeBinary, default=bytes(PAGE_BYTES))


def _make_name_key_column(column_name: str, make_key: Callable[[str], str]) -> Column[str]:
    """Return a column that is set to `make_key(name)` whenever the row is inserted or updated."""

    def compute_value(context: DefaultExecutionContext) -> str:
        return make_key(context.get_current_parameters()["name"])  # type: ignore[no-untyped-call]

    return _make_required_column(column_name, _NAME_TYPE, default=compute_value, onupdate=compute_value)


metadata = MetaData()

state = Table(  # This table has exactly one row.
    "state",
    metadata,
    _make_id_column(),
    _make_required_column("gallery", Text),  # The id of this gallery in a model's lineage.
    _make_required_column("clock", _SEQUENCE_TYPE, key="sequence_number"),  # The last value allocated.
    # The sequence number of the last restore. When it changes, workers reload all templates.
    _make_required_column("restored", _SEQUENCE_TYPE),
    Column("active", Text),  # The id of the active model.
    Column("offered", Text, key="startup_model_id"),  # The model configured at the last service start.
    Column("matcher", Text),  # The embedding space of the active SFace matcher, or NULL for the built-in matcher.
    # The matcher configured at the last service start. It is copied to `matcher` once the gallery is re-encoded.
    Column("offered_matcher", Text, key="startup_matcher"),
)

collections = Table(
    "collections",
    metadata,
    _make_id_column(),  # A collection that is erased and created again gets a new id.
    _make_required_column("name", _NAME_TYPE, index=True, unique=True),  # The API calls this the collection's id.
)

collection_keys = Table(
    "collection_keys",
    metadata,
    _make_id_column(),
    _make_collection_column(index=True),
    _make_required_column("role", Text),
    _make_required_column("digest", LargeBinary, index=True, unique=True),  # The SHA-256 digest of the key.
)

people = Table(
    "people",
    metadata,
    _make_id_column(),
    _make_collection_column(),
    _make_required_column("name", _NAME_TYPE),
    _make_name_key_column("search_key", make_search_key),
    _make_name_key_column("sort_key", make_sort_key),
    Index("ix_people_name", "collection_id", "name", unique=True),
    # A covering index, so a search reads only matching rows.
    Index("ix_people_keys", "collection_id", "sort_key", "search_key"),
    Index("ix_people_collection", "collection_id", "id"),
)

person_metadata = Table(
    "person_metadata",
    metadata,
    Column("person_id", _SEQUENCE_TYPE, ForeignKey("people.id"), primary_key=True, autoincrement=False),
    _make_filler_column(),
    _make_required_column("content", JSON),
)

name_rules = Table(  # One row, with the Unicode version under which the names and their keys were computed.
    "name_rules", metadata, Column("unicode_version", Text, primary_key=True)
)

faces = Table(
    "faces",
    metadata,
    _make_id_column(),
    _make_collection_column(),
    Column("person_id", _SEQUENCE_TYPE, ForeignKey("people.id")),
    _make_required_column("photo", LargeBinary, key="image_digest"),  # The SHA-256 digest of the image file.
    # The centre and side of the face square, in pixels of that image.
    _make_required_column("x", Double),
    _make_required_column("y", Double),
    _make_required_column("scale", Double),
    Column("group_id", _SEQUENCE_TYPE),
    # True if an admin removed the face from a group, so that grouping skips it.
    _make_required_column("is_group_locked", Boolean, server_default=text("'0'")),
    Index("ix_faces_photo", "image_digest", "collection_id"),
    Index("ix_faces_person", "person_id", "collection_id", "id"),
    Index("ix_faces_group", "collection_id", "group_id", "id"),
    Index("ix_faces_collection", "collection_id", "id"),
)

image_ids = Table(  # The caller's id of each face's source image. Delete its rows only with `secure_delete_rows`.
    "image_ids",
    metadata,
    Column("face_id", _SEQUENCE_TYPE, ForeignKey("faces.id"), primary_key=True, autoincrement=False),
    _make_required_column("image_id", _NAME_TYPE, index=True),
)

pixels = Table(
    "pixels",
    metadata,
    Column("face_id", _SEQUENCE_TYPE, ForeignKey("faces.id"), primary_key=True, autoincrement=False),
    _make_required_column("framing", Text, key="alignment_id"),  # The locator id and side length of `aligned`.
    _make_filler_column(),
    _make_required_column("aligned", LargeBinary),  # The aligned face as uint8 pixels, derivable from `crop`.
    _make_required_column("crop", LargeBinary),  # A greyscale PNG whose central half is the upright face square.
)

templates = Table(
    "templates",
    metadata,
    Column("face_id", _SEQUENCE_TYPE, ForeignKey("faces.id"), primary_key=True),
    Column("space", Text, primary_key=True),  # The embedding space of the matcher that computed `template`.
    _make_filler_column(),
    _make_required_column("template", LargeBinary),  # An int8 vector, derivable from `pixels.crop`.
)

changes = Table(  # The sequence number at which each face was last enrolled, reassigned or erased.
    "changes",
    metadata,
    Column("face_id", _SEQUENCE_TYPE, primary_key=True, autoincrement=False),
    _make_collection_column(),
    _make_required_column("number", _SEQUENCE_TYPE),
    Index("ix_changes_number", "collection_id", "number"),
)

parts = Table(  # Zip archives, each with either the locator entries or the encoding entries of a model file.
    "parts",
    metadata,
    Column("id", Text, primary_key=True),
    _make_filler_column(),
    _make_required_column("content", LargeBinary),
)

matchers = Table(  # SFace weights, which contain no gallery data.
    "matchers",
    metadata,
    Column("space", Text, primary_key=True),
    _make_required_column("cohort", LargeBinary),  # A row-major matrix of little-endian float32 values.
    _make_required_column("graph", LargeBinary),  # The serialised ONNX graph.
)

versions = Table(
    "versions",
    metadata,
    Column("id", Text, ForeignKey("parts.id"), primary_key=True),
    _make_required_column("locator_id", Text, ForeignKey("parts.id")),
    _make_required_column("number", _SEQUENCE_TYPE),  # The sequence number at insertion.
    # The sequence number at the last activation, or at insertion if the version was never activated.
    _make_required_column("used", _SEQUENCE_TYPE, key="activation_sequence"),
    _make_required_column("origin", Text),
    _make_required_column("base", Text),  # The version that a retrain starts from. An external model is its own base.
    _make_required_column("last_face", _SEQUENCE_TYPE),  # The model was trained on the faces with id <= this value.
    _make_required_column("faces", Integer),
    _make_required_column("source", Text),
    _make_required_column("components", Integer),
    _make_required_column("most_components", Integer, key="max_components"),
    _make_required_column("variance_explained", Double),
    _make_required_column("drift", Double),
    _make_required_column("matches", Boolean, key="has_matcher"),
    _make_required_column("clusters", Integer),
    Column("clustering", JSON),  # The clustering options of the retrain that produced this version.
    _make_required_column("kept", Boolean),  # True if the version is pinned, and so never evicted.
    _make_required_column("learnt_erased_faces", Boolean),
)

jobs = Table(
    "jobs",
    metadata,
    _make_id_column(),
    _make_collection_column(),  # Retrain and re-encode jobs belong to the default collection.
    _make_required_column("kind", Text),
    _make_required_column("state", Text, index=True),
    _make_required_column("options", JSON),
    _make_required_column("progress", Double, default=0),
    _make_required_column("position", Integer, default=0),  # The number of zip entries that an import has processed.
    _make_required_column("run", _SEQUENCE_TYPE, key="run_id", default=0),  # A fencing token, renewed at each claim.
    _make_required_column("beat", _SEQUENCE_TYPE, key="heartbeat_count", default=0),
    _make_required_column("deaths", Integer, key="crash_count", default=0),
    Column("model", Text),
    Column("error", Text),
    Column("error_options", JSON),  # The `FacespaceError.options` of `error`.
    Column("people_created", Integer),  # The number of people that an import has added to the gallery.
    Index("ix_jobs_collection", "collection_id", "id"),
)

results = Table(
    "results",
    metadata,
    Column("job_id", _SEQUENCE_TYPE, ForeignKey("jobs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    _make_required_column("file", Text),
    Column("person", Text, index=True),
    _make_required_column("outcome", Text),
    Column("face_id", _SEQUENCE_TYPE, index=True),
    Column("code", Text),
    Column("detail", Text),
    Column("face_count", Integer),  # The number of faces stored from the file, with `all_faces`.
)

tombstones = Table(  # What an unfinished import must not enrol. Each row has either a `digest` or a `position`.
    "tombstones",
    metadata,
    _make_required_column("job_id", _SEQUENCE_TYPE),
    Column("digest", LargeBinary),  # An HMAC, keyed by `job_id`, of an erased name or image digest.
    Column("position", Integer),  # The index of a zip entry whose person was erased, possibly after a rename.
)
