"""Tests of the options that edit and list the regions of `facespace redact`."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import encode_image
from tests.support.command_line import write_file

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("runner_name", ["run_local", "run_remote"])
def test_redact_keeps_adds_and_lists_regions(request, runner_name, ann_face, grace_face):
    run = request.getfixturevalue(runner_name)
    canvas = Image.new("RGB", (520, 260), "gray")
    noses = [face.paste_onto(canvas, left, 0).landmarks[2] for face, left in ((ann_face, 0), (grace_face, 300))]
    path = write_file("pair.png", encode_image(canvas))

    def list_hidden_points(*flags):
        record = run("redact", path, "--to=out", "--overwrite", "--style=fill", "--picture-format=png", *flags).record
        pixels = np.asarray(Image.open(io.BytesIO(Path(record["picture"]).read_bytes())))
        return [not pixels[int(point.imag), int(point.real)].any() for point in (*noses, 505 + 245j)]

    assert list_hidden_points("--keep", "1", "--region", "500,240,10,10") == [True, False, True]
    run("gallery", "collections", "create", "press")
    run("gallery", "add", write_file("ann.png", ann_face), "--person", "Ann", "--collection", "press")
    assert list_hidden_points("--keep-person", "Ann", "--collection", "press") == [False, True, False]
    rows = run("redact", path, "--list", "--format=csv", "--no-detect", "--region=1,2,3,4", "--region=5,6,7,8").rows
    assert [[row[name] for name in ("x", "y", "width", "height")] for row in rows] == [list("1234"), list("5678")]
    assert run("redact", path).exit_code == 2
