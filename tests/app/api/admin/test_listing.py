"""Tests of searching, sorting, filtering and counting people and faces."""

from contextlib import closing

import pytest

from facespace.app.storage.database import Database
from tests.support.admin_client import DOWNGRADE_TO_REVISION_2_SQL, read_directory_bytes

pytestmark = pytest.mark.slow

SORTED_NAMES = [
    "100%",
    "a_b",
    "Adam Eriksen",
    "adam eriksen",
    "Émile Weiß",
    "guest 2",
    "Guest 09",
    "guest 10",
    "Łukasz Sørensen",
    "Maria Rodríguez-Smith",
    "O\N{RIGHT SINGLE QUOTATION MARK}Neil",
    "Yıldız",  # noqa: RUF001
    "Zoë",
    "Οδυσσεύς",
    "\N{ARABIC LIGATURE SALLALLAHOU ALAYHE WASALLAM}" * 256,  # Each ligature decomposes into 18 characters.
    "김민수",
]
# Maps each search string to the indices of its matches in SORTED_NAMES.
SEARCH_CASES = {
    "RODRIGUEZ": [9],
    " smith  mari": [9],
    "maria jones": [],
    "e\u0301mile weiss": [4],
    "lukasz soren": [8],
    "o'neil": [10],
    "YILDIZ": [11],
    "zoé": [12],
    "ΟΔΥΣ": [13],
    "민수": [15],
    "guest": [5, 6, 7],
    "10": [0, 7],
    "%": [0],
    "_": [1],
    "\\": [],
    "zo\0": [12],
}


def enrol_people(admin, people):
    for index, name in enumerate(people):
        admin.enrol_face(index, name)


def list_names(admin, **query):
    return [item["person"] for item in admin.list_items("people", limit=2, **query)]


def test_people_are_sorted_naturally_and_searched_by_substring(admin):
    enrol_people(admin, reversed(SORTED_NAMES))
    assert list_names(admin) == [item["person"] for item in admin.list_items("people", limit=1)] == SORTED_NAMES
    for search, expected_indices in SEARCH_CASES.items():
        assert list_names(admin, search=search) == [SORTED_NAMES[index] for index in expected_indices]
        page = admin.request_json("GET", "people", params={"search": search, "limit": 1})
        assert page["total"] == len(expected_indices)
    assert list_names(admin, name="ADAM  Ériksen") == ["Adam Eriksen", "adam eriksen"]
    assert list_names(admin, name="Adam") == list_names(admin, name="guest 9") == []


def test_rename_updates_the_search_key_and_erasure_removes_it(admin, settings):
    enrol_people(admin, ["Ann", "Bob"])
    admin.request_json("PATCH", "people?person=Ann", json={"person": "Zoë Quixote"})
    assert list_names(admin) == ["Bob", "Zoë Quixote"]
    assert list_names(admin, search="zoe") == ["Zoë Quixote"]
    assert list_names(admin, search="ann") == []
    admin.request_json("DELETE", "people?person=Zoë Quixote")
    assert b"quixote" not in read_directory_bytes(settings.data_dir)


def test_face_totals_respect_person_and_unnamed_filters(admin):
    enrol_people(admin, ["Ann", None, "Ann", None, None, "Bob"])
    expected_totals = {"": 6, "person=Ann": 2, "person=Cy": 0, "unnamed=true": 3, "unnamed=true&person=Ann": 0}
    totals = {query: admin.request_json("GET", f"faces?limit=1&{query}")["total"] for query in expected_totals}
    assert totals == expected_totals
    assert [face["person"] for face in admin.list_items("faces", unnamed=True, limit=2)] == [None] * 3


def test_people_from_revision_2_are_sorted_and_searchable_after_migration(start_service, settings):
    with start_service() as admin:
        enrol_people(admin, reversed(SORTED_NAMES))
    with closing(Database.from_settings(settings)) as database, database.begin_write() as connection:
        for statement in DOWNGRADE_TO_REVISION_2_SQL:
            connection.exec_driver_sql(statement)
    with start_service() as admin:
        assert (list_names(admin), list_names(admin, search="zoe")) == (SORTED_NAMES, ["Zoë"])
