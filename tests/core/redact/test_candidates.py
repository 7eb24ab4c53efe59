"""Redaction's search, on faces pasted at known positions."""

import math

import numpy as np
import pytest
from PIL import Image

from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.checkpoint import skip_checkpoint
from facespace.core.redact.candidates import find_candidates
from facespace.core.redact.context import CONTEXT_FEATURES, compute_context_features
from facespace.core.redact.heads import select_further_faces
from facespace.core.redact.tiles import iter_tiles
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage


@pytest.mark.parametrize(("width", "height"), [(1, 1), (1000, 700), (8000, 6000), (65000, 3)])
@pytest.mark.parametrize("min_face", [12, 50])
def test_every_position_and_scale_is_in_exactly_one_tile_of_bounded_size(width, height, min_face):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, width, 500) + 1j * rng.uniform(0, height, 500)
    scales = min_face * np.exp(rng.uniform(0, 7, 500))
    tiles = list(iter_tiles(width, height, min_face))
    tile_counts = sum(
        (tile.compute_distances(points) <= 0) & (tile.min_face <= scales) & (scales < tile.max_face) for tile in tiles
    )
    assert (tile_counts == 1).all()
    sizes = np.array([(tile.bottom_right - tile.top_left) / 2**tile.octave for tile in tiles])
    assert max(sizes.real.max(), sizes.imag.max()) <= 1536
    assert (sizes.real * sizes.imag).sum() < 1.1 * width * height


def test_context_features_describe_position_scale_and_roll_relative_to_an_anchor():
    anchor = np.array([[500 + 500j, 40j]])  # Its chin points to the left.
    poses = {"beside": [500 + 600j, 40j], "torso": [400 + 500j, 20j], "upright": [500 + 600j, 40], "far": [2000j, 40]}
    rows = compute_context_features(np.array(list(poses.values()), complex), anchor, np.ones(1), 1j)
    beside, torso, upright, far = (dict(zip(CONTEXT_FEATURES, row, strict=True)) for row in rows)
    assert beside == pytest.approx({"roll": 1, "neighbour": 1, "crowd": math.log(6), "row": math.log(6), "torso": 0})
    assert (torso["torso"], torso["neighbour"] < 0.3, torso["row"] < 0.05) == (1, True, True)
    assert upright["roll"] < 0.05
    assert max(far.values()) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_faces_on_tile_borders_and_between_levels_are_found_once(model, astronaut, quarter_turns):
    head = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head()
    canvas = Image.new("RGB", (3000, 1600), "gray")  # Its four tiles meet at (1500, 800).
    centres_by_scale = {
        16: 1500 + 800j,
        30: 1500 + 200j,
        46: 300 + 800j,
        48: 1500 + 1300j,
        52: 2000 + 800j,
        300: 2600 + 500j,
    }
    expected_centres = []
    for scale, centre in centres_by_scale.items():
        face = head.rescale(scale / head.scale).rotate(90 * quarter_turns)
        top_left = centre - face.landmarks.mean()
        expected_centres.append(face.paste_onto(canvas, round(top_left.real), round(top_left.imag)).landmarks.mean())
    pyramid = Pyramid.from_images([np.asarray(canvas.convert("L"))])
    faces = select_further_faces(find_candidates(model.locator, pyramid, 12, [], skip_checkpoint), [])
    poses = [face.pose for face in faces if face.confidence > 0.2]
    assert len(poses) == len(expected_centres)
    for scale, centre in zip(centres_by_scale, expected_centres, strict=True):
        (pose,) = (pose for pose in poses if abs(pose.centre - centre) < 0.25 * scale)
        assert pose.scale == pytest.approx(scale, rel=0.25)


def test_search_calls_its_checkpoint_and_stops_when_it_raises(model, astronaut):
    call_count = 0

    def cancel_on_third_call():
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        find_candidates(
            model.locator, Pyramid.from_images([np.asarray(astronaut.convert("L"))]), 12, [], cancel_on_third_call
        )
