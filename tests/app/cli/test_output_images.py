"""Tests of the `--annotate` and `--crops` options."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facespace.app.imaging import render
from facespace.app.imaging.decode import SourceImage
from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from tests.helpers import decode_image_response, encode_with_orientation, post_image, request_faces
from tests.support.command_line import write_file


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image, float)


def test_output_images_match_http_routes(run_remote, client, ann_face, grace_face):
    canvas = Image.new("RGB", (500, 260), "gray")
    grace_face.rotate(100).paste_onto(canvas, 260, 20)
    content = encode_with_orientation(ann_face.paste_onto(canvas, -30, 0).image, 6)
    options = ["--annotate", "out", "--crops", "out", "--crop-size", 96, "--picture-format", "png"]
    record = run_remote("locate", write_file("a.jpg", content), *options).record
    assert list_files("out") == ["a.annotated.png", "a.face0.png", "a.face1.png"]
    # The tolerance allows for the rounding of each pose to 0.01 px in the response.
    assert (
        abs(
            read_pixels(record["annotated"])
            - decode_image_response(post_image(client, "annotate", content, format="png"))
        ).mean()
        < 0.5
    )
    for index, face in enumerate(record["faces"]):
        expected_crop = decode_image_response(post_image(client, "crop", content, face=index, width=96, format="png"))
        assert abs(read_pixels(face["crop"]) - expected_crop).mean() < 0.5
        assert abs(request_faces(client, Path(face["crop"]).read_bytes())[0]["angle"]) < 2


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_crops_from_cached_frame_equal_uncached_crops(hopper, orientation):
    content = encode_with_orientation(hopper.crop((0, 0, 509, 597)), orientation)
    cached_image = SourceImage(content, cache_frames=True)
    # Drawing must not modify the cached frame.
    render.draw_annotations(cached_image, [Face.from_frontal_pose(Pose(260, 220, 90, 0))])
    for pose in (Pose(5, 590, 60, 30), Pose(260, 220, 90, -100), Pose(500, 3, 25, 0)):
        cached_crop, uncached_crop = (
            render.render_crop(source_image, pose, width=48, height=48)
            for source_image in (cached_image, SourceImage(content))
        )
        assert cached_crop.tobytes() == uncached_crop.tobytes()


def test_person_name_is_drawn_below_face():
    source_image = SourceImage(encode_with_orientation(Image.new("RGB", (200, 200), "white"), 1))
    annotations = [Face.from_frontal_pose(Pose(100, 80, 60, 0))]
    without_name, with_name = (
        np.asarray(render.draw_annotations(source_image, annotations, [name])) for name in (None, "Ann\n김")
    )
    rows = np.flatnonzero((without_name != with_name).any(axis=(1, 2)))
    assert 110 <= rows[0] < rows[-1] < 135


def test_colliding_input_names_get_unique_output_names(run_remote, ann_face):
    long_stem = "é" * 120
    for name in ("x/a.jpg", "x/A.png", "x/a~2.png", "x/sub/a.jpg", "y/a.jpg", f"y/{long_stem}.png"):
        write_file(name, ann_face)
    result = run_remote("locate", "x", "y", "--crops", "out")
    stems = ["A", "a~2", "a~2~2", "sub/a", "a~3", long_stem[:110]]
    assert [record["faces"][0]["crop"] for record in result.records] == [f"out/{stem}.face0.jpg" for stem in stems]
    assert len(list_files("out")) == 6


def test_output_images_require_overwrite_flag_and_never_replace_input(run_remote, ann_face):
    image_path = write_file("in/a.png", ann_face)
    existing_output = write_file("in/out/a.face0.jpg", b"existing")
    result = run_remote("locate", "in", "--crops", "in/out")
    (record,) = result.records
    assert (result.exit_code, record["error"]["code"], "crop" in record["faces"][0]) == (3, "output_exists", False)
    assert "is an input" in run_remote("locate", image_path, existing_output, "--crops", "in/out", "--overwrite").stderr
    assert existing_output.read_bytes() == b"existing"
    unrelated_output = write_file("out/a.face0.jpg", b"existing")
    assert run_remote("locate", "in/a.png", "--crops", "out", "--overwrite").exit_code == 0
    assert (read_pixels(unrelated_output).ndim, list_files("out")) == (3, ["a.face0.jpg"])
