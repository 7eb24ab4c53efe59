"""Recomputation of the stored values that depend on the interpreter's Unicode version.

A character that is unassigned in one version may have a case folding, a decomposition or a combining class in the
next. That changes the search and sort keys of a name, and also its NFC form, by which the person is looked up.
"""

import unicodedata

from sqlalchemy import Connection, select

from facespace.app.storage import gallery
from facespace.app.storage.collation import make_search_key, make_sort_key
from facespace.app.storage.schema import name_rules, people, results
from facespace.app.storage.scope import Scope


def refresh_names(connection: Connection) -> None:
    """Convert all stored names and keys to this Unicode version. People whose names become equal are merged."""
    query = select(people.c.collection_id, people.c.name, people.c.search_key, people.c.sort_key)
    for collection_id, name, *keys in connection.execute(query).all():
        nfc_name = unicodedata.normalize("NFC", name)
        if nfc_name != name or keys != [make_search_key(name), make_sort_key(name)]:
            # This also recomputes the keys.
            gallery.rename_person(Scope(connection, collection_id), name, nfc_name, merge=True)
    for name in connection.scalars(select(results.c.person).where(results.c.person.is_not(None)).distinct()).all():
        nfc_name = unicodedata.normalize("NFC", name)
        if nfc_name != name:
            connection.execute(results.update().where(results.c.person == name).values(person=nfc_name))
    connection.execute(name_rules.delete())
    connection.execute(name_rules.insert(), {"unicode_version": unicodedata.unidata_version})
