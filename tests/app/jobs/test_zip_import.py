"""Tests for the import of zip files from macOS and Windows, and of malformed zip files."""

import os
import shutil
import struct
import subprocess
import zipfile
import zlib

import pytest
from PIL import Image

from facespace.app.gallery.zip_spool import check_zip_file
from facespace.app.jobs.zip_names import NamingOptions
from facespace.app.jobs.zip_reader import MAX_FILES, ImageZipReader
from facespace.core.errors import FacespaceError
from testbed.server import wait_for_job, wait_until
from tests.helpers import encode_image, parse_problem
from tests.support.admin_client import build_zip


def read_person_names(tmp_path, content, **naming_options):
    (tmp_path / "a.zip").write_bytes(content)
    with ImageZipReader.open(tmp_path / "a.zip", NamingOptions(**naming_options)) as reader:
        return [entry.person for entry in reader.entries]


def forge_uncompressed_sizes(content, size):
    """Return the zip file `content` with the uncompressed size of every central directory entry set to `size`."""
    file_data, *entries = content.split(b"PK\x01\x02")
    return b"PK\x01\x02".join([file_data, *(entry[:20] + struct.pack("<I", size) + entry[24:] for entry in entries)])


@pytest.mark.slow
def test_import_reports_outcome_of_every_file(admin, make_image, settings, tmp_path):
    cases = {  # Maps a file name to (content, expected person, expected outcome, expected error code).
        "Team/Ann/1.PNG": (make_image(0), "Ann", "enrolled", None),
        "Team/Ann/no extension": (make_image(1), "Ann", "enrolled", None),
        "Team/Ann/copy.png": (make_image(0), "Ann", "duplicate", None),
        "Team/Bob/wrong.png": (make_image(0), "Bob", "refused", "face_already_enrolled"),
        "Team\\Zoe\u0308\\1.png": (make_image(2), "Zo\u00eb", "enrolled", None),
        "Team/loose.png": (make_image(3), None, "enrolled", None),
        "../Team/../Cy/1.png": (make_image(4), "Cy", "enrolled", None),
        "Team/Bob/wall.png": (encode_image(Image.new("L", (99, 99))), "Bob", "refused", "no_face"),
        "Team/Bob/cut.png": (make_image(5)[:999], "Bob", "refused", "unreadable_image"),
        "Team/Bob/huge.png": (bytes(65 << 20), "Bob", "refused", "too_large"),
        f"Team/{'x' * 300}/1.png": (make_image(6), None, "refused", "invalid_person"),
        "Team/Bob/notes.txt": (b"words", "Bob", "skipped", "unsupported_format"),
        "Team/Bob/empty.png": (b"", "Bob", "skipped", "unsupported_format"),
        "Team/Bob/Thumbs.db": (make_image(7), "Bob", "skipped", "system_file"),
        "Team/.DS_Store": (b"x", None, "skipped", "system_file"),
        "__MACOSX/Team/Ann/._1.PNG": (make_image(8), "Ann", "skipped", "system_file"),
    }
    content = build_zip({"Team/": b""} | {name: case[0] for name, case in cases.items()}, zipfile.ZIP_DEFLATED)
    results = admin.import_zip(content, person_depth=2)
    assert {name: (result["person"], result["outcome"], result["code"]) for name, result in results.items()} == {
        name.replace("\\", "/"): case[1:] for name, case in cases.items()
    }
    assert admin.get_face_counts() == {"Ann": 2, "Cy": 1, "Zo\u00eb": 1}
    job_id = admin.list_items("jobs")[0]["id"]
    assert admin.request_json("GET", f"jobs/{job_id}")["outcomes"] == {
        "enrolled": 5,
        "duplicate": 1,
        "refused": 5,
        "skipped": 5,
    }
    enrolled_results = admin.list_items(f"jobs/{job_id}/results", outcome="enrolled")
    assert [result["face"] for result in enrolled_results] == [face["id"] for face in admin.list_items("faces")]
    assert list(tmp_path.rglob("*.zip")) == list(tmp_path.rglob("*.png")) == []


@pytest.mark.slow
def test_multipart_import_uses_filenames_and_reports_corrupt_entry(admin, make_image):
    content = build_zip({"all/J. Doe.png": make_image(0), "all/Bob.png": make_image(1)})
    content = content.replace(make_image(1)[200:220], bytes(20))
    form = {"person_from": "filename"}
    job_id = admin.request_json("POST", "faces/import", files={"file": content}, data=form)["job"]
    admin.wait_for_success(job_id)
    assert [result["code"] for result in admin.list_items(f"jobs/{job_id}/results")] == [None, "unreadable_entry"]
    assert admin.get_face_counts() == {"J. Doe": 1}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Ann/1", "Ann/2"], ["Ann", "Ann"]),
        (["1", "Ann/2"], [None, "Ann"]),
        (["./Ann/1", "/Bob/1"], ["Ann", "Bob"]),
        (["all/Team/Ann/1", "all/Team/Bob/1", "all/notes.txt", "1"], ["Ann", "Bob", None, None]),
        (["Team/Ann/1"], ["Ann"]),
        (["2001/1", "2002/1"], ["2001", "2002"]),
        (["Staff/2001/1", "Staff/3417/1"], ["2001", "3417"]),
        (["Bob/2019/a.jpg", "Cat/2019/b.jpg"], ["Bob", "Cat"]),
        (["Team/Bob/2019-05/Beach/1", "Team/Cat/1"], ["Bob", "Cat"]),
        (["Ann/1", "Ann/2019/2"], ["Ann", "Ann"]),
        (["Team/Ann/1", "Team/Ann/old/2", "Team/Bob/1"], ["Ann", "Ann", "Bob"]),
    ],
)
def test_person_names_are_inferred_from_unambiguous_layout(tmp_path, names, expected):
    assert read_person_names(tmp_path, build_zip(dict.fromkeys(names, b""))) == expected


@pytest.mark.parametrize(
    ("names", "depth", "expected"),
    [
        (["Ann/1", "Ann/old/2"], 1, ["Ann", "Ann"]),
        (["Team/group", "Team/Ann/2"], 2, [None, "Ann"]),
        (["Bob/Beach/1", "Cat/Beach/1"], 1, ["Bob", "Cat"]),
        (["all/train/Ann/1", "all/test/Bob/1"], 3, ["Ann", "Bob"]),
        (["Ann/2019/1", "Ann/2020/1"], 1, ["Ann", "Ann"]),
        (["Sales/Ann/1", "Bob/1", "1"], -1, ["Ann", "Bob", None]),
    ],
)
def test_ambiguous_layout_requires_person_depth(tmp_path, names, depth, expected):
    content = build_zip(dict.fromkeys(names, b""))
    with pytest.raises(FacespaceError, match="`person_depth`"):
        read_person_names(tmp_path, content)
    assert read_person_names(tmp_path, content, person_depth=depth) == expected


def build_legacy_zip(files, encoding, *, create_system=0, unicode_path=False):
    """Return a zip file without the UTF-8 flag. `create_system` is 0 for Windows, and 3 for Unix or macOS."""
    entries = {}
    raw_names_by_placeholder = {}
    for placeholder_char, (name, content) in zip("#$%&", files.items(), strict=False):
        raw_name = name.encode(encoding, "replace")
        info = zipfile.ZipInfo(placeholder_char * len(raw_name))
        info.create_system = create_system
        raw_names_by_placeholder[info.filename.encode()] = raw_name
        if unicode_path:
            info.extra = struct.pack("<HHBI", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(raw_name)) + name.encode()
        entries[info] = content
    content = build_zip(entries)
    for placeholder, raw_name in raw_names_by_placeholder.items():
        content = content.replace(placeholder, raw_name)
    return content


@pytest.mark.parametrize(
    ("people", "encoding"),
    [
        (["Søren", "Zoë"], "cp850"),
        (["山田", "表"], "cp932"),
        (["谢", "陆"], "gbk"),  # These GBK names are also valid UTF-8.
    ],
)
def test_legacy_code_page_requires_name_encoding(tmp_path, people, encoding):
    files = {f"{person}/photo.jpg": b"" for person in people}
    with pytest.raises(FacespaceError, match="`name_encoding`"):
        read_person_names(tmp_path, build_legacy_zip(files, encoding))
    assert read_person_names(tmp_path, build_legacy_zip(files, encoding), name_encoding=encoding) == people
    assert (
        read_person_names(tmp_path, build_legacy_zip(files, "cp437", unicode_path=True), name_encoding="cp866")
        == people
    )
    assert read_person_names(tmp_path, build_legacy_zip(files, "utf-8", create_system=3)) == people
    assert read_person_names(tmp_path, build_legacy_zip(files, encoding), person_from="none") == [None, None]


@pytest.mark.slow
def test_import_validates_name_encoding_and_escapes_undecodable_filenames(admin, make_image):
    assert list(admin.import_zip(build_legacy_zip({"Ann/Café.png": make_image(0)}, "cp850"))) == ["Ann/Caf%82.png"]
    content = build_legacy_zip({"Søren/1.png": make_image(1)}, "cp850")
    for invalid_encoding in ("klingon", "utf-16", "hex", "unicode_escape", "\0"):
        response = admin.send_request(
            "POST", "faces/import", content=content, params={"name_encoding": invalid_encoding}
        )
        assert parse_problem(response) == (422, "invalid_request")
    assert "not in utf-8" in wait_for_job(admin.client, admin.start_import(content, name_encoding="utf-8"))["error"]
    admin.import_zip(content, name_encoding="cp850")
    assert admin.get_face_counts() == {"Ann": 1, "Søren": 1}


@pytest.mark.parametrize(
    ("flags", "method", "expected_message"), [(0, 9, "Deflate64"), (0, 14, "LZMA"), (1, 0, "encrypted")]
)
def test_unsupported_compression_or_encryption_rejects_entire_zip(tmp_path, flags, method, expected_message):
    file_data, *entries = build_zip({"Ann/1.jpg": b"a", "Bob/1.jpg": b"b"}).split(b"PK\x01\x02")
    content = b"PK\x01\x02".join(
        [file_data, *(entry[:4] + struct.pack("<HH", flags, method) + entry[8:] for entry in entries)]
    )
    with pytest.raises(FacespaceError, match=expected_message):
        read_person_names(tmp_path, content)


@pytest.mark.parametrize(
    "name",
    [
        "Team/Ann/@eaDir/1.jpg/SYNOPHOTO_THUMB_XL.jpg",
        "Team/@eaDir/Ann/1.jpg",
        "$RECYCLE.BIN/Team/Ann/$R1.jpg",
        "System Volume Information/Team/Ann/1.jpg",
        "Team/Ann/.thumbnails/1.jpg",
    ],
)
def test_files_in_system_directories_are_skipped_and_do_not_affect_layout(tmp_path, name):
    (tmp_path / "a.zip").write_bytes(build_zip(dict.fromkeys(["Team/Ann/1.jpg", "Team/Bob/1.jpg", name], b"")))
    with ImageZipReader.open(tmp_path / "a.zip", NamingOptions()) as reader:
        entries = [(entry.person, entry.is_system_file) for entry in reader.entries]
    assert entries == [("Ann", False), ("Bob", False), ("Ann", True)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("zip"), reason="requires Info-ZIP")
@pytest.mark.parametrize("options", [[], ["-fz"]], ids=["zip32", "zip64"])
def test_every_segment_of_split_zip_is_named_in_error(tmp_path, options):
    (tmp_path / "1.jpg").write_bytes(bytes(150_000))
    subprocess.run(["zip", "-q0", *options, "-s", "64k", "split.zip", "1.jpg"], cwd=tmp_path, check=True)
    subprocess.run(["zip", "-q0", *options, "single.zip", "1.jpg"], cwd=tmp_path, check=True)
    check_zip_file(tmp_path / "single.zip")
    # A middle segment has no signature of its own.
    for suffix, message in ((".z01", "one segment"), (".z02", "nor split"), (".zip", "one segment")):
        with pytest.raises(FacespaceError, match=message):
            check_zip_file(tmp_path / f"split{suffix}")


def test_oversized_central_directory_is_rejected_before_parsing(tmp_path):
    size = 200 * MAX_FILES
    with pytest.raises(FacespaceError, match="too many files"):
        read_person_names(tmp_path, bytes(size) + struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, size, 0, 0))


@pytest.mark.slow
def test_excessive_compression_ratio_fails_job(admin, settings):
    content = forge_uncompressed_sizes(build_zip({f"{index}.png": b"" for index in range(30)}), 60 << 20)
    job = wait_for_job(admin.client, admin.start_import(content))
    assert (job["state"], job["outcomes"]) == ("failed", {})
    assert "expands" in job["error"]
    assert list(settings.imports_dir.iterdir()) == []


def test_invalid_uploads_create_no_files_or_jobs(admin, make_image, settings):
    valid_zip = build_zip({"a.png": make_image(0)})
    split_zip_segment = valid_zip[:-22] + struct.pack("<4sLQL", b"PK\x06\x07", 1, 0, 2) + valid_zip[-22:]
    for content in (b"", make_image(0), valid_zip[:-30], split_zip_segment):
        assert parse_problem(admin.send_request("POST", "faces/import", content=content)) == (415, "not_a_zip")
    form_headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    for request_kwargs in (
        {"content": valid_zip, "params": {"person_from": "exif"}},
        {"files": {"file": valid_zip}, "data": {"person_from": "exif"}},
        {"files": {"one": valid_zip, "two": valid_zip}},
        {"files": {"file": valid_zip}, "data": {"note": "x" * 100_000}},
        {
            "content": b'--edge\r\ncontent-disposition: form-data; name="file"\r\n\r\n' + valid_zip,
            "headers": form_headers,
        },
    ):
        assert parse_problem(admin.send_request("POST", "faces/import", **request_kwargs)) == (422, "invalid_request")
    response = admin.send_request("POST", "faces/import", content=b"", headers={"Content-Length": str(21 << 30)})
    assert parse_problem(response) == (413, "too_large")
    assert list(settings.imports_dir.iterdir()) == admin.list_items("jobs") == []


def test_cancelling_import_deletes_zip(admin, make_image, settings):
    job_id = admin.start_import(build_zip({"a.png": make_image(0)}))
    assert len(list(settings.imports_dir.iterdir())) == 1
    admin.request_json("DELETE", f"jobs/{job_id}")
    assert list(settings.imports_dir.iterdir()) == []


def test_supervisor_deletes_orphaned_zip_but_not_upload_in_progress(admin, settings):
    settings.imports_dir.mkdir(parents=True)
    orphan_path = settings.imports_dir / "orphan.zip"
    upload_path = settings.imports_dir / "upload.zip"
    upload_path.touch()
    orphan_path.touch()
    os.utime(orphan_path, (0, 0))
    wait_until(lambda: not orphan_path.exists())
    assert upload_path.exists()


@pytest.mark.slow
def test_interrupted_import_resumes_and_deletes_zip_without_polling(start_service, make_image, settings):
    content = build_zip({f"p{seed % 7}/{seed}.png": make_image(seed) for seed in range(250)})
    with start_service() as admin:
        job_id = admin.start_import(content, person_depth=1)
        wait_until(lambda: admin.list_items("faces"))
    with start_service() as admin:
        wait_until(lambda: not list(settings.imports_dir.iterdir()))
        assert admin.wait_for_success(job_id)["outcomes"] == {"enrolled": 250}
        assert sum(admin.get_face_counts().values()) == 250
