"""Tests of record output to a file."""

from pathlib import Path

import pytest

from facespace.app.cli.files.outputs import write_records
from tests.support.command_line import write_file


def test_aborted_run_retains_existing_file():
    def generate_records():
        yield {"file": "a.jpg"}
        raise KeyboardInterrupt

    existing_path = write_file("old.csv", b"old")
    with pytest.raises(KeyboardInterrupt):
        write_records(generate_records(), output_path=existing_path)
    assert existing_path.read_bytes() == b"old"
    assert list(Path().iterdir()) == [existing_path]
