"""Tests of `facespace evaluate`, with correct labels and with labels that have known errors."""

from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import encode_image, encode_with_orientation
from tests.support.command_line import write_file

EYE_COLUMNS = "file,right_eye_x,right_eye_y,left_eye_x,left_eye_y"
BLANK_PNG = encode_image(Image.new("L", (80, 80), "gray"))


def format_eye_cells(face, offset=0):
    """Return the CSV cells of the eye coordinates of `face`, moved down by `offset` interocular distances."""
    eye_points = face.landmarks[:2] + offset * 1j * face.scale / 2.5
    return ",".join(f"{point.real:.2f},{point.imag:.2f}" for point in eye_points)


def write_labels(directory, *rows):
    return write_file(f"{directory}/labels.csv", "\n".join(rows).encode()).parent


def parse_metrics(result):
    """Return a mapping from each metric name in `result` to its value and sample count."""
    return {record["measure"]: (record["value"], record["of"]) for record in result.records}


@pytest.mark.slow
def test_eye_metrics_use_exif_orientation_and_rotated_copies(run_remote, ann_face):
    ann_face = ann_face.crop(0, 20, 200, 180)
    write_file("set/a.jpg", encode_with_orientation(ann_face.image, 6))
    write_file("set/b.png", ann_face)
    write_file("set/c.png", ann_face)
    write_file("set/corrupt.png", b"text")
    rows = [
        f"a.jpg,{format_eye_cells(ann_face)},x",
        f"b.png,{format_eye_cells(ann_face, 0.17)},x",
        f"c.png,{format_eye_cells(ann_face, 0.5)},y",
        "c.png,5,5,9,5,y",
    ]
    directory = write_labels("set", f"{EYE_COLUMNS},group", *rows, f"corrupt.png,{format_eye_cells(ann_face)},y")
    result = run_remote("evaluate", directory, "--turned", "--misses", "--format", "jsonl")
    metrics = parse_metrics(result)
    assert metrics["eyes found"] == metrics["turned eyes found"] == (0.6667, 3)
    assert metrics["eyes precise"] == metrics["turned eyes precise"] == (0.3333, 3)
    assert (metrics["found in group x"], metrics["found in group y"]) == ((1, 2), (0, 1))
    assert metrics["left out as under --min-face"][0] == 1
    assert metrics["turned eyes' angle error, degrees"][0] < 5
    assert metrics["drift, degrees"][0] < 2
    assert result.exit_code == 3
    assert ("corrupt.png: this is not" in result.stderr, "c.png: 1 face missed" in result.stderr) == (True, True)


def test_box_yaw_and_background_metrics(run_remote, ann_face, model):
    write_file("set/a.png", ann_face)
    write_file("set/blank.png", BLANK_PNG)
    rows = ["a.png,60,50,160,170,40", "a.png,0,0,40,40,0", "a.png,,,,,", "blank.png,,,,,"]
    directory = write_labels("set", "file,box_x1,box_y1,box_x2,box_y2,yaw", *rows)
    yaw = run_remote("locate", "set/a.png").record["faces"][0]["yaw"]
    assert parse_metrics(run_remote("evaluate", directory, "--backgrounds", directory, "--format", "jsonl")) == {
        "boxes found": (0.5, 2),
        "portraits found": (0.5, 2),
        "yaw error, degrees": (round(40 - yaw, 4), 1),
        "false faces a photo": (0.5, 2),
    }
    title, first_line, *_ = run_remote("evaluate", directory).stdout.splitlines()
    assert (title, first_line.split()) == (f"set, with model {model.id}", ["boxes", "found", "0.5", "of", "2"])


@pytest.mark.slow
def test_verification_metrics_match_between_local_and_remote(run_local, run_remote, ann_face, grace_face):
    write_file("set/1.png", ann_face)
    write_file("set/2.png", ann_face.rotate(90))
    write_file("set/3.png", grace_face)
    write_file("set/4.png", ann_face)
    directory = write_labels("set", "file,person", "1.png,Ann", "3.png,Grace", "2.png,Ann", "4.png,Grace")
    result = run_local("evaluate", directory, "--format", "jsonl")
    assert result == run_remote("evaluate", directory, "--format", "jsonl")
    assert (
        parse_metrics(result)["pairs of one person matched"]
        == parse_metrics(result)["pairs of strangers matched"]
        == (0.5, 2)
    )


def test_invalid_labels_abort_before_any_request(run_remote, proxy):
    run_remote("evaluate", write_labels("set", "file", "missing.png")).assert_aborted(
        "line 2: image file 'missing.png' does not exist"
    )
    run_remote("evaluate", Path()).assert_aborted("has no labels.csv")
    assert proxy.requests == []
