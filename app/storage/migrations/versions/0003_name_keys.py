"""Store the keys by which people are searched and sorted."""

import sqlalchemy as sa
from alembic import op

from facespace.app.storage.collation import make_search_key, make_sort_key

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    column_type = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    for column in ("search_key", "sort_key"):
        op.add_column("people", sa.Column(column, column_type, nullable=False, server_default=""))
    connection = op.get_bind()
    people = connection.execute(sa.text("SELECT id, name FROM people"))
    keys = [
        {"id": person_id, "search": make_search_key(name), "sort": make_sort_key(name)} for person_id, name in people
    ]
    if keys:
        connection.execute(sa.text("UPDATE people SET search_key = :search, sort_key = :sort WHERE id = :id"), keys)
    op.create_index("ix_people_keys", "people", ["sort_key", "search_key"])
