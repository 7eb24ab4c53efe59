"""Tests of the precedence of options over environment variables, and of database descriptions."""

import pytest

from facespace.app.cli.options import describe_database, load_settings


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"data_dir": None, "database_url": None}, "postgresql:///live"),
        ({"data_dir": "scratch", "database_url": None}, "scratch/facespace.db"),
        ({"data_dir": "scratch", "database_url": "postgresql:///other"}, "postgresql:///other"),
    ],
)
def test_option_overrides_database_url_variable(monkeypatch, options, expected):
    monkeypatch.setenv("FACESPACE_DATABASE_URL", "postgresql:///live")
    assert describe_database(load_settings(options)) == expected


def test_database_description_omits_secrets():
    url = "postgresql://ann:secret@db.invalid/faces?password=secret&sslpassword=secret&port=5433"
    assert describe_database(load_settings({"database_url": url})) == "postgresql://ann:***@db.invalid/faces?port=5433"
