"""Fuzz tests of the zip reader: it either returns the original file contents or raises FacespaceError."""

import contextlib
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facespace.app.errors import RequestError
from facespace.app.jobs.zip_names import NamingOptions
from facespace.app.jobs.zip_reader import ImageZipReader
from facespace.core.errors import FacespaceError
from tests.support.mutation import ZIP_SIGNATURE_PATTERN, mutate_bytes

FILES = {"Team/Ann/1.jpg": b"one" * 99, "Team/Zoë/2.jpg": b"two" * 99, "__MACOSX/._1.jpg": b"three", "Team/": b""}
NAME_FRAGMENTS = st.sampled_from(["/", "\\", ".", "..", "\0", "__MACOSX"]) | st.text(max_size=3)
ENTRY_NAMES = st.lists(NAME_FRAGMENTS, min_size=1).map("".join)
PERSON_FROM_VALUES = st.sampled_from(["folder", "filename", "none"])


@pytest.fixture(scope="module")
def zip_path(tmp_path_factory):
    return tmp_path_factory.mktemp("zips") / "images.zip"


def build_zip(files, compression=zipfile.ZIP_STORED, *, zip64=False):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo()
            info.filename = name  # the constructor would sanitise the name
            info.compress_type = compression
            with archive.open(info, "w", force_zip64=zip64) as entry:
                entry.write(content)
    return buffer.getvalue()


def read_entry_contents(zip_path, content, person_from):
    """Write the zip `content` to `zip_path`, and return the contents of its readable entries."""
    zip_path.write_bytes(content)
    entry_contents = []
    with ImageZipReader.open(zip_path, NamingOptions(person_from, -1)) as reader:
        for entry in reader.entries:
            # Both databases must be able to store the names, so they must be valid UTF-8 without NUL.
            assert b"\0" not in f"{entry.name}{entry.person}".encode()
            with contextlib.suppress(RequestError):
                entry_contents.append(reader.read_entry(entry))
    return entry_contents


def test_valid_zip_yields_its_images(zip_path):
    assert read_entry_contents(zip_path, build_zip(FILES), "folder") == [b"one" * 99, b"two" * 99]


@given(st.data(), st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]), st.booleans(), PERSON_FROM_VALUES)
def test_corrupt_zip_never_yields_modified_content(zip_path, data, compression, zip64, person_from):
    content = data.draw(mutate_bytes(build_zip(FILES, compression, zip64=zip64), ZIP_SIGNATURE_PATTERN))
    with contextlib.suppress(FacespaceError):
        assert set(read_entry_contents(zip_path, content, person_from)) <= set(FILES.values())


@pytest.mark.slow
@given(st.lists(ENTRY_NAMES, max_size=5), PERSON_FROM_VALUES)
def test_invalid_entry_name_does_not_affect_other_entries(zip_path, names, person_from):
    content = build_zip(dict.fromkeys(names, b"") | {"Ann/1.jpg": b"image"})
    assert b"image" in read_entry_contents(zip_path, content, person_from)


def test_reader_rejects_overlapping_entries(zip_path):
    """Reading all overlapping entries would take time quadratic in the size of the zip."""
    content = build_zip({"a": bytes(1000)})
    directory_offset = content.index(b"PK\x01\x02")
    end_record_offset = content.index(b"PK\x05\x06")
    directory_record = content[directory_offset:end_record_offset]
    end_record = bytearray(content[end_record_offset:])
    end_record[12:16] = (3 * len(directory_record)).to_bytes(4, "little")  # size of the central directory
    with pytest.raises(FacespaceError, match="damaged"):
        read_entry_contents(zip_path, content[:directory_offset] + 3 * directory_record + end_record, "folder")
