"""Large synthetic collections, with only the rows that listing and identification read."""

import numpy as np

from facespace.app.storage import collections, schema
from facespace.app.storage.database import allocate_sequence_number
from facespace.app.storage.scope import Access, open_scope

FACES_PER_PERSON = 5
_BATCH_SIZE = 10_000


def make_random_templates(rng, count, template_length):
    """Return int8 templates of shape (count, template_length) whose last element, the nuisance, is a clear face's."""
    rows = rng.integers(-24, 25, (count, template_length), np.int8)
    rows[:, -1] = 40
    return rows


def add_collections(database, matcher, names, face_count, rng):
    """Create the collections `names` in the SQLite `database`, each with `face_count` random templates of `matcher`."""
    with database.begin_write() as connection:
        first_id = allocate_sequence_number(connection) + 1
        face_ids = range(first_id, first_id + len(names) * face_count)
        connection.execute(schema.state.update().values(sequence_number=face_ids[-1]))
        for index, name in enumerate(names):
            collections.create_collection(connection, name)
            scope = open_scope(connection, Access(name))
            collection_face_ids = face_ids[index * face_count : (index + 1) * face_count]
            for offset in range(0, face_count, _BATCH_SIZE):
                _insert_faces(scope, matcher, collection_face_ids[offset : offset + _BATCH_SIZE], rng)


def _insert_faces(scope, matcher, face_ids, rng):
    """Insert `face_ids` through the driver, which is several times faster than SQLAlchemy's statements."""
    execute_sql = scope.connection.exec_driver_sql
    execute_sql(
        "INSERT INTO people (id, collection_id, name, search_key, sort_key) "
        f"VALUES (?, {scope.collection_id}, ?, ?, ?)",
        [(person_id, *[f"person {person_id}"] * 3) for person_id in face_ids[::FACES_PER_PERSON]],
    )
    execute_sql(
        "INSERT INTO faces (id, collection_id, person_id, photo, x, y, scale) "
        f"VALUES (?, {scope.collection_id}, ?, ?, 0, 0, 96)",
        [(face_id, face_id - index % FACES_PER_PERSON, face_id.to_bytes(32)) for index, face_id in enumerate(face_ids)],
    )
    execute_sql(
        f"INSERT INTO changes (face_id, collection_id, number) VALUES (?, {scope.collection_id}, ?)",
        [(face_id, face_id) for face_id in face_ids],
    )
    templates = make_random_templates(rng, len(face_ids), matcher.template_length)
    execute_sql(
        "INSERT INTO templates (face_id, space, filler, template) VALUES (?, ?, x'', ?)",
        [(face_id, matcher.space_name, row.tobytes()) for face_id, row in zip(face_ids, templates, strict=True)],
    )
