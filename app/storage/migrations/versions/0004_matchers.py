"""Add the table for SFace weights, and the state columns that select the matcher."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "matchers",
        sa.Column("space", sa.Text, primary_key=True),
        sa.Column("cohort", sa.LargeBinary, nullable=False),
        sa.Column("graph", sa.LargeBinary, nullable=False),
    )
    for column in ("matcher", "offered_matcher"):
        op.add_column("state", sa.Column(column, sa.Text))
