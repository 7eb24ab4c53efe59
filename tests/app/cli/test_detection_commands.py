"""Tests of the input handling and output records of `locate`, `encode` and `embed`."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

from facespace.app.cli.files.batch import map_concurrently
from facespace.app.cli.files.outputs import CsvTable
from facespace.app.imaging import formats
from facespace.app.limits import IMAGE_SUFFIXES
from facespace.models.model_file import DEFAULT_MODEL_PATH
from tests.helpers import encode_image, request_faces
from tests.support.command_line import write_file

BLANK_PNG = encode_image(Image.new("L", (40, 30), "white"))


@pytest.mark.slow
def test_local_and_remote_output_is_identical(run_local, run_remote, ann_face, grace_face):
    rotated_face = grace_face.rotate(130)
    write_file("in/a.png", ann_face)
    write_file("in/b.jpg", b"text")
    write_file("in/c.png", BLANK_PNG)
    write_file("in/d/e.png", rotated_face)
    local_result, remote_result = (run_cli("encode", "in", "--code-bytes", 40) for run_cli in (run_local, run_remote))
    assert local_result == remote_result
    first, corrupt, blank, last = local_result.records
    ann_face.assert_face(*first["faces"])
    rotated_face.assert_face(*last["faces"])
    assert (corrupt["file"], corrupt["error"]["code"]) == (str(Path("in/b.jpg")), "unsupported_format")
    assert blank["faces"] == []
    assert local_result.exit_code == 3
    assert "b.jpg: this is not a JPEG" in local_result.stderr


@pytest.mark.slow
def test_embed_writes_one_csv_column_per_dimension(run_local, run_remote, ann_face, stub_sface_file):
    image_path = write_file("a.png", ann_face)
    local_result, remote_result = (
        run_cli("embed", image_path, "--format", "csv") for run_cli in (run_local, run_remote)
    )
    assert local_result == remote_result
    (row,) = local_result.rows
    assert row["space"] == run_local("embed", image_path).record["space"]
    assert sum(float(row[name]) ** 2 for name in row if name.startswith("embedding_")) == pytest.approx(1, abs=1e-5)
    assert len(run_local("embed", image_path, "--matcher", stub_sface_file).record["faces"][0]["embedding"]) == 128
    assert run_remote("embed", image_path, "--matcher", stub_sface_file).exit_code == 2


@pytest.mark.slow
def test_local_commands_use_stored_matcher_without_changing_it(run_local, ann_face, stub_sface_file):
    image_path = write_file("a.png", ann_face)
    face_id = run_local("gallery", "add", image_path, FACESPACE_MATCHER=stub_sface_file).record["id"]
    match = run_local("gallery", "search", image_path, "--limit", 1).record
    assert (match["id"], match["person"], match["similarity"]) == (face_id, None, 1)
    assert run_local("embed", image_path).record["space"].startswith("sface-")
    assert run_local("gallery", "jobs", "list").records == []


@pytest.mark.slow
def test_local_run_creates_no_files(run_local, ann_face, model):
    image_path = write_file("a.png", ann_face)
    assert run_local("locate", image_path).record["model"] == model.id
    assert run_local("locate", image_path, "--model", DEFAULT_MODEL_PATH).record["model"] == model.id
    run_local("locate", image_path, "--model", image_path).assert_aborted("a.png")
    run_local("identify", image_path).assert_aborted("contains no gallery")
    run_local("encode", image_path, "--data-dir", "misspelt").assert_aborted("misspelt contains no gallery")
    assert list(Path().iterdir()) == [image_path]


def test_directory_scan_sorts_images_and_skips_other_files(run_remote):
    expected_names = ["B.JPG", "a b.Jpeg", "m/n/김 [1].HEIC", "z.TIFF"]
    ignored_names = [".DS_Store", "._B.JPG", "Thumbs.db", "__MACOSX/x.jpg", ".cache/y.jpg", "notes.txt"]
    for name in expected_names + ignored_names:
        write_file(f"in/{name}", BLANK_PNG)
    Path("in/m/loop").symlink_to("..")
    os.mkfifo("in/pipe.jpg")
    result = run_remote("locate", "in/")
    assert [record["file"] for record in result.records] == [f"in/{name}" for name in expected_names]
    assert (result.exit_code, result.stderr) == (0, "skipped 1 file without an image extension\n")


def test_image_suffixes_cover_supported_formats():
    extensions = {
        name for name, image_format in Image.registered_extensions().items() if image_format in formats._PLUGINS
    }
    assert extensions <= set(IMAGE_SUFFIXES)


def test_invalid_files_are_reported_and_batch_continues(run_remote, ann_face):
    write_file("in/corrupt.png", encode_image(ann_face.image)[:200])
    write_file("in/empty.png", b"")
    write_file("in/regular.png", ann_face)
    Path("in/symlink.png").symlink_to("nowhere")
    os.truncate(write_file("in/oversized.png", b""), 1 << 30)
    result = run_remote("locate", "missing.jpg", "in")
    codes = [record.get("error", {}).get("code") for record in result.records]
    assert codes == ["unreadable_file", "unreadable_image", "missing_image", "too_large", None, "unreadable_file"]
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (3, "5 files failed")


def test_directory_without_images_is_rejected(run_remote):
    run_remote("locate", write_file("in/notes.txt", b"").parent).assert_aborted("no image files found")


def test_image_is_read_from_stdin(run_remote, ann_face):
    ann_face.assert_face(*run_remote("locate", "-", stdin=encode_image(ann_face.image)).record["faces"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject file names that are not UTF-8")
def test_special_file_names_are_preserved_in_records_and_escaped_on_stderr(run_remote):
    names = ['in/"a,b"\n.jpg', "in/\x1b[2J.jpg", os.fsdecode(b"in/caf\xe9.jpg")]
    for name in names:
        write_file(name, b"text")
    result = run_remote("locate", "in")
    assert [record["file"] for record in result.records] == sorted(names)
    assert (len(result.stderr.splitlines()), "\x1b" in result.stderr) == (4, False)


def test_csv_has_one_row_per_face_or_per_image_without_faces(run_remote, client, ann_face, grace_face):
    canvas = Image.new("RGB", (400, 230), "gray")
    grace_face.paste_onto(canvas, 230, 20)
    write_file("=two.png", ann_face.paste_onto(canvas, 0, 0))
    write_file("none.png", BLANK_PNG)
    result = run_remote("encode", "=two.png", "none.png", "missing.png", "--cluster", "--format", "csv")
    *face_rows, no_face_row, missing_file_row = result.rows
    faces = request_faces(client, canvas, "encode", cluster=True)
    assert [(row["file"], row["face"]) for row in face_rows] == [("'=two.png", "0"), ("'=two.png", "1")]
    for row, face in zip(face_rows, faces, strict=True):
        assert (float(row["angle"]), float(row["nose_y"])) == (face["angle"], face["landmarks"]["nose"]["y"])
        for name in ("coefficients", "cluster_coefficients"):
            assert [float(cell) for key, cell in row.items() if key.startswith(name) and cell] == face[name]
    assert (no_face_row["width"], no_face_row["face"], no_face_row["error"]) == ("40", "", "")
    assert missing_file_row["error"] == "unreadable_file"


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-x", "@SUM(A1)", " =1", "'quoted")),
        ("a;=1", "a;'=1"),
        ("a-b", "a-b"),
        (-1.5, "-1.5"),
        (True, "true"),
    ],
)
def test_csv_cells_escape_spreadsheet_formulas(value, cell):
    assert list(CsvTable(["v"]).format_records([{"v": value}])) == ["v\r\n", f"{cell}\r\n"]


def test_output_file_requires_overwrite_flag_and_never_replaces_input(run_remote):
    image_path = write_file("a.png", BLANK_PNG)
    existing_output = write_file("faces.CSV", b"existing")
    Path("alias").hardlink_to(image_path)
    run_remote("locate", image_path, "-o", existing_output).assert_aborted("--overwrite")
    run_remote("locate", image_path, "-o", "alias", "--overwrite").assert_aborted("is an input")
    run_remote("locate", image_path, "-o", existing_output, "--overwrite", "--min-face", 1).assert_aborted(
        "--min-face: "
    )
    assert (image_path.read_bytes(), existing_output.read_bytes()) == (BLANK_PNG, b"existing")
    assert run_remote("locate", image_path, "-o", existing_output, "--overwrite").exit_code == 0
    assert existing_output.read_text().startswith("file,error,")


def test_map_concurrently_preserves_order_with_bounded_buffer():
    started_indices = []
    later_item_started = threading.Event()

    def negate_index(index):
        started_indices.append(index)
        if index == 0:
            assert later_item_started.wait(60)
        elif index == 5:
            later_item_started.set()
        return -index

    for index, result in enumerate(map_concurrently(negate_index, range(1000), 3)):
        assert result == -index
        assert len(started_indices) <= index + 12
    assert len(started_indices) == 1000


@pytest.mark.slow
def test_commands_import_only_required_libraries(proxy):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from facespace.app.cli import main; main()"
    )
    server_modules = {"fastapi", "sqlalchemy", "uvicorn"}
    image_path = write_file("a.png", BLANK_PNG)
    for arguments, forbidden_modules in (
        (["--help"], server_modules | {"numba", "numpy", "pydantic"}),
        (["locate", image_path, "--url", proxy.url], server_modules | {"numba", "numpy"}),
        (["locate", image_path], server_modules),
    ):
        command = [sys.executable, "-c", script, *arguments]
        lines = subprocess.check_output(
            command, env=os.environ | {"FACESPACE_DATA_DIR": "data"}, text=True
        ).splitlines()
        assert forbidden_modules & set(lines[-1].split()) == set()
    assert json.loads(lines[0])["faces"] == []


@pytest.mark.slow
def test_local_run_uses_active_version_and_pins_it_only_on_encode(run_local, ann_face, model):
    image_path = write_file("a.png", ann_face)
    run_local("gallery", "add", image_path)
    updated_id = run_local("model", "update").record["model"]
    database_bytes = Path("data/facespace.db").read_bytes()
    assert run_local("locate", image_path).record["model"] == updated_id != model.id
    assert run_local("locate", image_path, "--model", model.id).record["model"] == model.id
    run_local("locate", image_path, "--model", "0" * 16).assert_aborted("no model with that id")
    assert Path("data/facespace.db").read_bytes() == database_bytes
    assert run_local("encode", image_path).record["model"] == updated_id
    assert run_local("model", "show", updated_id).record["kept"]
