"""Add the tombstones of imports, the Unicode version of the stored names, and two columns of job results."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "tombstones",
        sa.Column("job_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("digest", sa.LargeBinary),
        sa.Column("position", sa.Integer),
    )
    op.create_table("name_rules", sa.Column("unicode_version", sa.Text, primary_key=True))
    op.add_column("jobs", sa.Column("people_created", sa.Integer))
    op.add_column("jobs", sa.Column("error_options", sa.JSON))
