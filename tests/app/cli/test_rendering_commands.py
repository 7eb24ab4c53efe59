"""Tests of the `crop`, `thumbnail`, `redact` and `upright` commands."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.helpers import decode_image_response, encode_image, encode_with_orientation, post_image, to_grey_array
from tests.support.command_line import write_file


def load_image(path):
    with Image.open(path) as image:
        image.load()
        return image


@pytest.fixture(scope="module")
def scanned_image(ann_face):
    return ann_face.image.crop((0, 0, 211, 190))


@pytest.mark.parametrize("runner_fixture", ["run_local", "run_remote"])
@pytest.mark.parametrize(
    ("name", "options", "expected_fields"),
    [
        (
            "crop",
            {"width": 35, "height": 45, "head_height": 0.75, "eye_line": 0.42},
            {"padding": pytest.approx(0, abs=0.001)},
        ),
        ("thumbnail", {"width": 30, "height": 50}, {"faces": 1}),
        ("redact", {"style": "fill"}, {"faces": 1, "regions": 1}),
    ],
)
def test_output_images_match_http_routes(request, client, ann_face, runner_fixture, name, options, expected_fields):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    write_file("in/trip/a.png", ann_face)
    record = request.getfixturevalue(runner_fixture)(
        name, "in", "--to", "out", "--picture-format", "png", *flags
    ).record
    assert record == {"file": "in/trip/a.png", "picture": "out/trip/a.png"} | expected_fields
    assert np.array_equal(
        load_image("out/trip/a.png"),
        decode_image_response(post_image(client, name, ann_face.image, format="png", **options)),
    )


@pytest.mark.parametrize("name", ["redact", "upright"])
def test_input_file_is_never_overwritten(run_remote, scanned_image, name):
    content = encode_image(scanned_image.rotate(180), "JPEG")
    image_path = write_file("in/a.jpg", content)
    result = run_remote(name, "in", "--to", "in", "--overwrite")
    assert (result.exit_code, result.records[0]["error"]["code"], image_path.read_bytes()) == (
        3,
        "output_exists",
        content,
    )


def test_upright_rotates_copies_or_skips_each_image(run_remote, scanned_image):
    for rotation in (0, 90, 180, 270):
        write_file(f"in/{rotation:03}.png", encode_image(scanned_image.rotate(rotation, expand=True)))
    write_file("in/bad.png", b"not an image")
    write_file("in/blank.png", encode_image(Image.new("L", (50, 50))))
    result = run_remote("upright", "in", "--to", "out", "--format", "csv")
    assert [(row["rotation"], row["picture"], row["error"]) for row in result.rows] == [
        *((str(rotation), f"out/{rotation:03}.png", "") for rotation in (0, 90, 180, 270)),
        ("", "", "unsupported_format"),
        ("", "", ""),
    ]
    assert (result.exit_code, "skipped 1 image" in result.stderr) == (3, True)
    assert [load_image(path).tobytes() == scanned_image.tobytes() for path in Path("out").iterdir()] == [True] * 4
    assert Path("out/000.png").read_bytes() == Path("in/000.png").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("image_format", ["JPEG", "TIFF", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_upright_corrects_wrong_exif_orientation(run_local, scanned_image, image_format, orientation):
    write_file("a.img", encode_with_orientation(scanned_image.rotate(90, expand=True), orientation, image_format))
    rotated_copy = load_image(run_local("upright", "a.img", "--to", "out").record["picture"])
    assert rotated_copy.format == image_format
    # The tolerance allows for lossy compression.
    assert abs(to_grey_array(ImageOps.exif_transpose(rotated_copy)) - to_grey_array(scanned_image)).mean() < 3


def test_upright_retains_permissions_and_modification_time(run_remote, scanned_image):
    image_path = write_file("a.jpg", encode_image(scanned_image.rotate(180), "JPEG"))
    image_path.chmod(0o600)
    os.utime(image_path, (86400, 86400))
    output_stat = Path(run_remote("upright", image_path, "--to", "out").record["picture"]).stat()
    assert (output_stat.st_mode, output_stat.st_mtime) == (image_path.stat().st_mode, 86400)


def test_upright_rejects_multi_page_file(run_remote, scanned_image):
    write_file("a.tif", encode_image(scanned_image.rotate(180), "TIFF", save_all=True, append_images=[scanned_image]))
    result = run_remote("upright", "a.tif", "--to", "out")
    assert (result.exit_code, "several pages" in result.stderr, Path("out").exists()) == (3, True, False)
