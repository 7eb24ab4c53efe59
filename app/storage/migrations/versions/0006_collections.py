"""Add collections, their keys, person metadata, image ids and face groups. Existing rows belong to `default`."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_SEQUENCE_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_NAME_TYPE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_DROPPED_INDEXES = ("ix_people_name", "ix_people_keys", "ix_faces_photo", "ix_faces_person", "ix_changes_number")


def _make_primary_key(name: str, *foreign_keys: sa.ForeignKey) -> sa.Column[int]:
    return sa.Column(name, _SEQUENCE_TYPE, *foreign_keys, primary_key=True, autoincrement=False)


def upgrade() -> None:
    collections = op.create_table(
        "collections",
        _make_primary_key("id"),
        sa.Column("name", _NAME_TYPE, nullable=False, index=True, unique=True),
    )
    op.execute(collections.insert().values(id=0, name="default"))
    op.create_table(
        "collection_keys",
        _make_primary_key("id"),
        sa.Column("collection_id", _SEQUENCE_TYPE, nullable=False, server_default="0", index=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False, index=True, unique=True),
    )
    op.create_table(
        "person_metadata",
        _make_primary_key("person_id", sa.ForeignKey("people.id")),
        sa.Column("filler", sa.LargeBinary, nullable=False),
        sa.Column("content", sa.JSON, nullable=False),
    )
    op.create_table(
        "image_ids",
        _make_primary_key("face_id", sa.ForeignKey("faces.id")),
        sa.Column("image_id", _NAME_TYPE, nullable=False, index=True),
    )
    for table in ("people", "faces", "changes", "jobs"):
        op.add_column(table, sa.Column("collection_id", _SEQUENCE_TYPE, nullable=False, server_default="0"))
    op.add_column("faces", sa.Column("group_id", _SEQUENCE_TYPE))
    op.add_column("faces", sa.Column("is_group_locked", sa.Boolean, nullable=False, server_default=sa.text("'0'")))
    op.add_column("results", sa.Column("face_count", sa.Integer))
    for index in _DROPPED_INDEXES:
        op.drop_index(index)
    op.create_index("ix_people_name", "people", ["collection_id", "name"], unique=True)
    op.create_index("ix_people_keys", "people", ["collection_id", "sort_key", "search_key"])
    op.create_index("ix_faces_photo", "faces", ["photo", "collection_id"])
    op.create_index("ix_faces_person", "faces", ["person_id", "collection_id", "id"])
    op.create_index("ix_faces_group", "faces", ["collection_id", "group_id", "id"])
    op.create_index("ix_changes_number", "changes", ["collection_id", "number"])
    for table in ("people", "faces", "jobs"):
        op.create_index(f"ix_{table}_collection", table, ["collection_id", "id"])
