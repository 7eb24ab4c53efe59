"""Tests of `facespace gallery` and `facespace model`, with and without a running service."""

import os
import stat
import sys
import zipfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from facespace.app.cli.commands import jobs
from facespace.app.cli.files.uploads import DirectoryZipStream
from facespace.app.gallery import pagination
from facespace.app.runtime import periodic
from facespace.app.storage import jobs as job_storage
from facespace.app.storage.database import Database
from facespace.models.model_file import read_model
from tests.helpers import encode_image
from tests.support.command_line import make_problem_response, serve_behind_proxy, write_file
from tests.support.service import create_test_app

# A name with characters that are special in CSV cells and URLs.
SPECIAL_NAME = "=a//김 %2F?#+&"


@pytest.fixture
def empty_gallery(run_remote):
    """Erase every face from the gallery of the module's service."""
    for face in run_remote("gallery", "faces").records:
        assert run_remote("gallery", "erase-face", face["id"], "--models", "keep", "--yes").exit_code == 0


@pytest.fixture
def team_directory(ann_face, grace_face):
    write_file("Team/Ann/1.PNG", ann_face)
    write_file("Team/Grace/1.png", grace_face)
    write_file("Team/Grace/2.png", grace_face.mirror())
    return Path("Team")


def get_face_counts(run_cli):
    return {record["person"]: record["faces"] for record in run_cli("gallery", "people").records}


@pytest.mark.slow
@pytest.mark.usefixtures("empty_gallery")
def test_gallery_adds_lists_shows_and_assigns_faces(run_remote, team_directory, monkeypatch):
    monkeypatch.setattr(pagination, "MAX_PAGE_ITEMS", 1)
    first_face = run_remote("gallery", "add", team_directory / "Ann", "--person", SPECIAL_NAME).record
    assert (first_face["outcome"], first_face["person"]) == ("enrolled", SPECIAL_NAME)
    assert (
        run_remote("gallery", "add", team_directory / "Ann", "--person", SPECIAL_NAME).record["outcome"] == "duplicate"
    )
    result = run_remote("gallery", "add", team_directory, "--person", "Grace", "--format", "csv")
    assert (result.exit_code, [row["error"] for row in result.rows]) == (3, ["face_already_enrolled", "", ""])
    assert (
        run_remote("gallery", "people", "--format", "csv").stdout == f"person,faces\r\n'{SPECIAL_NAME},1\r\nGrace,2\r\n"
    )
    assert run_remote("gallery", "faces", "--person", SPECIAL_NAME).record["id"] == first_face["id"]
    assert run_remote("gallery", "show", first_face["id"], "--image", "face.png").record["person"] == SPECIAL_NAME
    with Image.open("face.png") as crop:
        assert crop.mode == "L"
    run_remote("gallery", "show", first_face["id"], "--image", "face.png").assert_aborted("--overwrite")
    assert run_remote("gallery", "assign", first_face["id"]).exit_code == 2
    assert run_remote("gallery", "assign", first_face["id"], "Ann").record["person"] == "Ann"
    assert run_remote("gallery", "assign", first_face["id"], "--no-one").record["person"] is None
    assert run_remote("gallery", "faces", "--unnamed").record["id"] == first_face["id"]
    assert run_remote("gallery", "people", "--search", "RÂC").record == {"person": "Grace", "faces": 2}
    assert run_remote("gallery", "people", "--search", "Ann").records == []


@pytest.mark.slow
@pytest.mark.usefixtures("empty_gallery")
def test_rename_merges_people_only_with_merge_flag(run_remote, team_directory):
    run_remote("gallery", "add", team_directory / "Ann", "--person", SPECIAL_NAME)
    run_remote("gallery", "add", team_directory / "Grace", "--person", "G")
    run_remote("gallery", "rename", SPECIAL_NAME, "G").assert_aborted("--merge")
    assert run_remote("gallery", "rename", SPECIAL_NAME, "G", "--merge").record == {"person": "G", "faces": 3}


@pytest.mark.parametrize("name", ["", "caf\udce9"])
def test_invalid_person_name_sends_no_request(run_remote, proxy, name):
    assert run_remote("gallery", "erase-person", name, "--yes").exit_code in (1, 2)
    assert proxy.requests == []


@pytest.mark.usefixtures("empty_gallery")
def test_erase_person_requires_confirmation(run_remote, proxy, team_directory):
    run_remote("gallery", "add", team_directory / "Grace", "--person", SPECIAL_NAME)
    for user_input in ("", "\n", "n\n"):
        result = run_remote("gallery", "erase-person", SPECIAL_NAME, stdin=user_input)
        assert (result.exit_code, "--yes" in result.stderr) == (1, True)
    assert f"{SPECIAL_NAME!r}, with 2 faces, from {proxy.url}?" in result.stderr
    assert get_face_counts(run_remote) == {SPECIAL_NAME: 2}
    assert run_remote("gallery", "erase-person", SPECIAL_NAME, stdin="y\n").exit_code == 0
    assert get_face_counts(run_remote) == {}


def test_pending_erasure_is_not_retried(run_remote, proxy):
    proxy.scripted_responses += [None, make_problem_response(503, "erasure_pending", **{"Retry-After": "0"})]
    run_remote("gallery", "erase-person", "Ann", "--yes").assert_aborted("erasure_pending")


@pytest.mark.slow
def test_local_import_enrols_directory_for_identification(run_local, team_directory, ann_face):
    write_file("Team/Ann/._1.PNG", b"metadata")
    write_file("Team/Ann/corrupt.jpg", b"text")
    Path("Team/Ann/dangling.jpg").symlink_to("nowhere")
    result = run_local("gallery", "import", team_directory)
    assert [(record["file"], record["person"], record["outcome"]) for record in result.records] == [
        ("Team/Ann/1.PNG", "Ann", "enrolled"),
        ("Team/Ann/corrupt.jpg", "Ann", "skipped"),
        ("Team/Grace/1.png", "Grace", "enrolled"),
        ("Team/Grace/2.png", "Grace", "enrolled"),
        ("Team/Ann/dangling.jpg", None, "refused"),
    ]
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (3, "2 files failed")
    assert "3 enrolled, 1 skipped; 2 new people" in result.stderr
    result = run_local("identify", write_file("new.png", ann_face.rotate(70)), "--format", "csv", "--annotate", "out")
    assert [row["person"] for row in result.rows] == ["Ann"]
    assert not list(Path("data").glob("*.key"))


@pytest.mark.slow
@pytest.mark.usefixtures("empty_gallery")
def test_import_rejects_ambiguous_directory_layout(run_remote, team_directory, ann_face):
    write_file("Team/Ann/Beach/2.png", ann_face.mirror())
    run_remote("gallery", "import", team_directory / "Ann").assert_aborted("--person-depth")
    assert run_remote("gallery", "import", team_directory / "Ann", "--person-depth", "1").exit_code == 0
    assert get_face_counts(run_remote) == {"Ann": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject file names that are not UTF-8")
def test_directory_zip_stream_escapes_entry_names():
    for name in (b"a\\b/1.jpg", b"caf\xe8/1.jpg", b"caf\xe9/1.jpg"):
        os.utime(write_file(os.fsdecode(b".team/" + name), name), (0, 0))
    with zipfile.ZipFile(write_file("sent.zip", b"".join(DirectoryZipStream(Path(".team"))))) as archive:
        assert archive.namelist() == ["team/a%5Cb/1.jpg", "team/caf%E8/1.jpg", "team/caf%E9/1.jpg"]
        assert archive.read("team/caf%E9/1.jpg") == b"caf\xe9/1.jpg"


@pytest.mark.slow
@pytest.mark.usefixtures("empty_gallery")
def test_import_retries_upload_and_supports_no_wait(run_remote, proxy, ann_face):
    with zipfile.ZipFile("team.zip", "w") as archive:
        archive.writestr("Ann.png", encode_image(ann_face.image))
    run_remote("gallery", "import", write_file("not.zip", b"text")).assert_aborted("not a complete zip")
    proxy.scripted_responses += [None, make_problem_response(503, "overloaded", **{"Retry-After": "0"})]
    job_id = run_remote("gallery", "import", "team.zip", "--person-from", "filename", "--no-wait").record["job"]
    assert run_remote("gallery", "jobs", "wait", job_id).record["outcomes"] == {"enrolled": 1}
    assert run_remote("gallery", "jobs", "results", job_id, "--outcome", "enrolled").record["person"] == "Ann"
    assert run_remote("model", "jobs", "list").records[0]["id"] == job_id
    run_remote("gallery", "jobs", "cancel", job_id).assert_aborted("ended already")


def test_keyboard_interrupt_cancels_submitted_job(run_remote, monkeypatch):
    def raise_keyboard_interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "time", SimpleNamespace(sleep=raise_keyboard_interrupt))
    result = run_remote("model", "retrain")
    job_id = result.stderr.split()[1]
    assert (result.exit_code, run_remote("model", "jobs", "show", job_id).record["state"]) == (130, "cancelled")
    run_remote("model", "jobs", "wait", job_id).assert_aborted("was cancelled")


@pytest.mark.slow
@pytest.mark.usefixtures("empty_gallery")
def test_model_version_lifecycle(run_remote, team_directory, model):
    run_remote("gallery", "add", team_directory, "--person", "All")
    updated_id = run_remote("model", "update").record["model"]
    retrained_id = run_remote("model", "retrain", "--source", "gallery", "--components", 2).record["model"]
    assert run_remote("model", "show").record["components"] == 2
    assert [record["id"] for record in run_remote("model", "list").records][:2] == [retrained_id, updated_id]
    assert (
        run_remote("model", "export", "exported.npz").record["model"]
        == read_model(Path("exported.npz")).id
        == retrained_id
    )
    assert stat.S_IMODE(Path("exported.npz").stat().st_mode) == 0o600
    assert run_remote("model", "activate", model.id).record == {"model": model.id}
    assert run_remote("model", "delete", retrained_id, stdin="n\n").exit_code == 1
    assert run_remote("model", "delete", retrained_id, "--yes").exit_code == 0
    run_remote("model", "show", retrained_id).assert_aborted("model")
    assert run_remote("model", "import", "exported.npz").record == {"model": retrained_id}
    run_remote("gallery", "erase-person", "All", "--yes").assert_aborted("--models=purge")
    erasure = run_remote("gallery", "erase-person", "All", "--models", "purge", "--yes").record
    assert (erasure["faces"], set(erasure["models"])) == (3, {updated_id, retrained_id})


def test_model_draw_and_spectrum_match_eigenfaces(run_remote, model):
    eigenfaces = model.eigenfaces
    model_option = ["--model", model.id]
    assert run_remote("model", "spectrum", *model_option).record["variances"] == eigenfaces.variances.tolist()
    run_remote("model", "draw", "mean.png", *model_option)
    run_remote("model", "draw", "first.png", "--eigenface", 0, *model_option)
    with Image.open("mean.png") as mean_face, Image.open("first.png") as first_eigenface:
        assert abs(np.asarray(mean_face) - eigenfaces.mean).max() <= 0.5
        assert np.corrcoef(np.ravel(first_eigenface), eigenfaces.basis[0].ravel())[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.usefixtures("empty_gallery")
def test_local_command_keeps_service_startup_model_active(run_remote, run_local, team_directory):
    run_remote("gallery", "add", team_directory / "Ann")
    run_remote("model", "update")
    custom_model_id = run_remote("model", "export", "custom.npz").record["model"]
    with serve_behind_proxy(create_test_app(data_dir=Path("data"), model=Path("custom.npz"))) as proxy:
        assert run_local("encode", team_directory / "Ann").record["model"] == custom_model_id
        assert run_local("model", "list", "--url", proxy.url).record["id"] == custom_model_id


@pytest.mark.slow
def test_local_command_works_after_startup_model_is_purged(run_local, team_directory, model):
    run_local("gallery", "add", team_directory / "Ann", "--person", "Ann")
    run_local("model", "update")
    custom_model_id = run_local("model", "export", "custom.npz").record["model"]
    with serve_behind_proxy(create_test_app(data_dir=Path("data"), model=Path("custom.npz"))):
        pass
    assert run_local("gallery", "erase-person", "Ann", "--models", "purge", "--yes").record["models"] == [
        custom_model_id
    ]
    assert run_local("model", "list", FACESPACE_MODEL="custom.npz").record["id"] == model.id


@pytest.mark.slow
def test_local_identify_accepts_high_false_match_rate(run_local, team_directory):
    run_local("gallery", "add", team_directory / "Ann", "--person", "Ann")
    assert (
        run_local("identify", team_directory / "Ann", "--false-match-rate", 0.1).record["faces"][0]["person"] == "Ann"
    )


@pytest.mark.slow
def test_read_only_commands_claim_no_job_and_locate_runs_no_migration(run_local, team_directory, monkeypatch):
    run_local("gallery", "add", team_directory / "Ann")
    database_path = Path("data/facespace.db")
    with closing(Database.from_sqlite_file(database_path)) as database, database.begin_write() as writer:
        job_id = job_storage.insert_job(writer, "retrain", {})
    monkeypatch.setattr(periodic, "_PERIOD_S", 0.02)
    assert run_local("identify", team_directory / "Ann").exit_code == 0
    with closing(Database.from_sqlite_file(database_path)) as database, database.begin_write() as writer:
        assert job_storage.get_job(writer, job_id).run_id == 0
        writer.exec_driver_sql("UPDATE alembic_version SET version_num = '0001'")
    original_contents = {path: path.read_bytes() for path in database_path.parent.iterdir()}
    assert run_local("locate", team_directory / "Ann").record["faces"]
    assert {path: path.read_bytes() for path in database_path.parent.iterdir()} == original_contents
