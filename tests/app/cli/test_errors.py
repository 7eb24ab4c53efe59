"""Tests of the option names that errors carry, and of their display as flags."""

import pickle

import pytest

from facespace.app.cli.errors import format_error
from facespace.app.errors import RequestError
from facespace.core.errors import FacespaceError, Option
from tests.support.admin_client import build_zip
from tests.support.command_line import write_file


def test_only_declared_options_are_displayed_as_flags():
    path = "김/face=1/`min_face`/query.a.jpg"
    cause = RequestError("no_face", t"lower {Option('min_face')}, or add {Option('face', 1)}")
    error = FacespaceError(t"{path}, {0.25:.1f}: {pickle.loads(pickle.dumps(cause))}")
    assert str(error) == f"{path}, 0.2: lower `min_face`, or add face=1"
    assert format_error(error) == f"{path}, 0.2: lower --min-face, or add --face=1"


def test_path_that_resembles_an_option_is_not_rewritten(run_local):
    run_local("gallery", "people", "--data-dir", "a/face=1").assert_aborted("a/face=1 contains no gallery")


@pytest.mark.slow
@pytest.mark.parametrize("runner_name", ["run_local", "run_remote"])
def test_operation_and_job_errors_name_flags(request, runner_name, ann_face):
    run_cli = request.getfixturevalue(runner_name)
    image_path = write_file("face=1.png", ann_face)
    assert run_cli("gallery", "add", image_path, "--face", 3).stderr.startswith("face=1.png: --face is 3,")
    run_cli("gallery", "search", image_path, "--limit", 0).assert_aborted("Error: --limit: ")
    content = image_path.read_bytes()
    zip_path = write_file("a.zip", build_zip({"Ann/1.png": content, "Ann/Beach/2.png": content}))
    run_cli("gallery", "import", zip_path).assert_aborted("set --person-depth")
