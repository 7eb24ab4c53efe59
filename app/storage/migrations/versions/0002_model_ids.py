"""Set the id of each retrained version to the hash of its content.

Release 0.1.0 could store a version retrained with `source=gallery` under an id that differed from the one it served.
"""

import sqlalchemy as sa
from alembic import op

from facespace.models.archive import Archive

revision = "0002"
down_revision = "0001"

_RENAME_STATEMENTS = (
    "INSERT INTO parts (id, filler, content) SELECT :new, filler, content FROM parts WHERE id = :old"
    " AND NOT EXISTS (SELECT 1 FROM parts WHERE id = :new)",
    # The same model may also have been imported under the correct id.
    "DELETE FROM versions WHERE id = :old AND EXISTS (SELECT 1 FROM versions WHERE id = :new)",
    # Pin the version, because 0.1.0 did not record whether it had served an `encode` request.
    "UPDATE versions SET id = :new, kept = TRUE WHERE id = :old",
    "UPDATE state SET active = :new WHERE active = :old",
    "UPDATE jobs SET model = :new WHERE model = :old",
    "DELETE FROM parts WHERE id = :old",
)


def upgrade() -> None:
    connection = op.get_bind()
    candidates_query = sa.text("SELECT id, locator_id FROM versions WHERE origin = 'retrain' AND source = 'gallery'")
    parts_query = sa.text("SELECT content FROM parts WHERE id IN (:id, :locator_id)")
    for row in connection.execute(candidates_query).mappings().all():
        content_id = Archive.from_bytes(*connection.scalars(parts_query, dict(row))).compute_id()
        if content_id != row["id"]:
            for statement in _RENAME_STATEMENTS:
                connection.execute(sa.text(statement), {"old": row["id"], "new": content_id})
