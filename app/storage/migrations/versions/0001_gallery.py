"""Create the tables for people, faces, templates, model versions and jobs."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SEQUENCE_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _create_table(name: str, /, *constraints: Any, optional: dict[str, Any] | None = None, **required: Any) -> sa.Table:
    columns = [
        sa.Column(column, column_type, nullable=False, autoincrement=False) for column, column_type in required.items()
    ]
    columns += [sa.Column(column, column_type) for column, column_type in (optional or {}).items()]
    return op.create_table(name, *columns, *constraints)


def _make_foreign_key(column: str, table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{table}.id"])


def upgrade() -> None:
    primary_key = sa.PrimaryKeyConstraint
    state = _create_table(
        "state",
        primary_key("id"),
        id=_SEQUENCE_TYPE,
        gallery=sa.Text,
        clock=_SEQUENCE_TYPE,
        restored=_SEQUENCE_TYPE,
        optional={"active": sa.Text, "offered": sa.Text},
    )
    _create_table(
        "people",
        primary_key("id"),
        id=_SEQUENCE_TYPE,
        name=sa.Text().with_variant(sa.Text(collation="C"), "postgresql"),
    )
    _create_table(
        "faces",
        primary_key("id"),
        _make_foreign_key("person_id", "people"),
        id=_SEQUENCE_TYPE,
        photo=sa.LargeBinary,
        x=sa.Double,
        y=sa.Double,
        scale=sa.Double,
        optional={"person_id": _SEQUENCE_TYPE},
    )
    _create_table(
        "pixels",
        primary_key("face_id"),
        _make_foreign_key("face_id", "faces"),
        face_id=_SEQUENCE_TYPE,
        framing=sa.Text,
        filler=sa.LargeBinary,
        aligned=sa.LargeBinary,
        crop=sa.LargeBinary,
    )
    _create_table(
        "templates",
        primary_key("face_id", "space"),
        _make_foreign_key("face_id", "faces"),
        face_id=_SEQUENCE_TYPE,
        space=sa.Text,
        filler=sa.LargeBinary,
        template=sa.LargeBinary,
    )
    _create_table("changes", primary_key("face_id"), face_id=_SEQUENCE_TYPE, number=_SEQUENCE_TYPE)
    _create_table("parts", primary_key("id"), id=sa.Text, filler=sa.LargeBinary, content=sa.LargeBinary)
    _create_table(
        "versions",
        primary_key("id"),
        _make_foreign_key("id", "parts"),
        _make_foreign_key("locator_id", "parts"),
        id=sa.Text,
        locator_id=sa.Text,
        number=_SEQUENCE_TYPE,
        used=_SEQUENCE_TYPE,
        origin=sa.Text,
        base=sa.Text,
        last_face=_SEQUENCE_TYPE,
        faces=sa.Integer,
        source=sa.Text,
        components=sa.Integer,
        most_components=sa.Integer,
        variance_explained=sa.Double,
        drift=sa.Double,
        kept=sa.Boolean,
        learnt_erased_faces=sa.Boolean,
        matches=sa.Boolean,
        clusters=sa.Integer,
        optional={"clustering": sa.JSON},
    )
    _create_table(
        "jobs",
        primary_key("id"),
        id=_SEQUENCE_TYPE,
        kind=sa.Text,
        state=sa.Text,
        options=sa.JSON,
        progress=sa.Double,
        position=sa.Integer,
        run=_SEQUENCE_TYPE,
        beat=_SEQUENCE_TYPE,
        deaths=sa.Integer,
        optional={"model": sa.Text, "error": sa.Text},
    )
    _create_table(
        "results",
        primary_key("job_id", "position"),
        _make_foreign_key("job_id", "jobs"),
        job_id=_SEQUENCE_TYPE,
        position=sa.Integer,
        file=sa.Text,
        outcome=sa.Text,
        optional={"person": sa.Text, "face_id": _SEQUENCE_TYPE, "code": sa.Text, "detail": sa.Text},
    )
    op.create_index("ix_people_name", "people", ["name"], unique=True)
    op.create_index("ix_changes_number", "changes", ["number"])
    op.create_index("ix_faces_person", "faces", ["person_id", "id"])
    for table, column in (("faces", "photo"), ("jobs", "state"), ("results", "person"), ("results", "face_id")):
        op.create_index(f"ix_{table}_{column}", table, [column])
    if op.get_bind().dialect.name == "postgresql":
        # Disable compression: these values are incompressible, and the attempt takes longer than a model update.
        op.execute("ALTER TABLE parts ALTER content SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE pixels ALTER aligned SET STORAGE EXTERNAL, ALTER crop SET STORAGE EXTERNAL")
    op.execute(state.insert().values(id=1, gallery=f"gallery-{secrets.token_hex(8)}", clock=0, restored=0))
