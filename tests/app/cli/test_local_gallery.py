"""Tests of the gallery commands on a local data directory."""

import os
import subprocess
import sys
from functools import partial

import pytest

from tests.support.command_line import run_command, write_file

pytestmark = pytest.mark.slow


def test_people_loads_no_web_framework_engine_or_migration(run_local, ann_face):
    run_local("gallery", "add", write_file("a.png", ann_face), "--person", "Ann")
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from facespace.app.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "gallery", "people"]
    output = subprocess.check_output(command, env=os.environ | {"FACESPACE_DATA_DIR": "data"}, text=True)
    record, module_names = output.splitlines()
    assert record == '{"person": "Ann", "faces": 1}'
    assert {"alembic", "fastapi", "httpx", "numba", "numpy", "PIL", "starlette"} & set(module_names.split()) == set()


@pytest.mark.parametrize("runner_name", ["run_local", "run_remote"])
def test_images_are_indexed_grouped_named_and_erased(request, runner_name, make_image):
    run = partial(request.getfixturevalue(runner_name), "gallery")
    image_ids = ["a b", "c&d", "e"]
    face_ids = [
        run("add", write_file("a.png", make_image(seed)), "--all-faces", "--image-id", image_id, "--format=csv").rows[
            0
        ]["id"]
        for seed, image_id in zip((1, 3, 5), image_ids, strict=True)
    ]
    group = run("groups", "update").record
    assert (group["faces"], group["face"]) == (3, face_ids[0])
    assert run("groups", "move-face", face_ids[2]).record["group"] is None
    assert run("groups", "name", group["id"], "Grace").record == {"faces": 2, "person": "Grace"}
    assert [face["image_id"] for face in run("faces", "--group", group["id"]).records] == image_ids[:2]
    assert [run("erase-image", image_id, "--yes").record["faces"] for image_id in image_ids] == [1, 1, 1]
    assert run("groups", "list").records == []


def test_local_and_remote_commands_print_the_same(run_remote, service_data_dir, ann_face, model):
    image_path = write_file("a.png", ann_face)
    face_id = run_remote("gallery", "add", image_path, "--person", "Zoe\u0308").record["id"]
    for arguments, expected_exit_code in [
        (["gallery", "add", image_path, "--person", "Zoe\u0308"], 0),
        (["gallery", "add", image_path, "--person", "Bea"], 3),
        (["gallery", "people", "--format", "csv"], 0),
        (["gallery", "faces", "--person", "Zoe\u0308"], 0),
        (["gallery", "show", face_id], 0),
        (["gallery", "show", "0"], 1),
        (["gallery", "search", image_path], 0),
        (["gallery", "rename", "Zoe\u0308", "Zo\u00eb"], 0),
        (["identify", image_path], 0),
        (["identify", image_path, "--candidates"], 0),
        (["model", "list"], 0),
        (["model", "show"], 0),
        (["model", "spectrum"], 0),
        (["model", "activate", model.id], 0),
        (["model", "activate", "0" * 16], 1),
    ]:
        remote_result = run_remote(*arguments)
        assert remote_result.exit_code == expected_exit_code, remote_result.stderr
        assert run_command(service_data_dir, *arguments) == remote_result
