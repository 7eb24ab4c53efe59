"""Tests of the exit of a batch command on SIGTERM."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from testbed.server import wait_until
from tests.helpers import encode_image
from tests.support.command_line import write_file


@pytest.mark.slow
def test_sigterm_exits_silently_and_retains_existing_output():
    image_path = write_file("in/a.png", encode_image(Image.new("L", (200, 200))))
    existing_path = write_file("out/old.csv", b"old")
    arguments = ["locate", *[image_path] * 20_000, "-o", existing_path, "--overwrite"]
    command = [sys.executable, "-c", "from facespace.app.cli import main; main()", *arguments]
    environment = os.environ | {"FACESPACE_DATA_DIR": "data", "FACESPACE_URL": ""}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        wait_until(lambda: any(path.stat().st_size for path in Path("out").glob(".*.part")), timeout=180)
        process.terminate()
        # A resource tracker would inherit the pipe, so this includes its report of leaked semaphores.
        assert process.stderr.read() == b""
        assert process.wait() == 128 + signal.SIGTERM
    assert existing_path.read_bytes() == b"old"
    assert list(Path("out").iterdir()) == [existing_path]
