"""The exhaustive search: accuracy on synthetic images, the cost limit, and agreement with the fast search."""

import dataclasses
import re
import tracemalloc

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facespace.core.errors import SearchTooLargeError
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.exhaustive.search import (
    ANGLE_STEP,
    check_search_cost,
    find_candidate_poses,
    list_search_angles,
    locate_exhaustively,
)
from facespace.core.locate.locator import SearchParameters
from testbed.thesis import search as experiment
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage, parse_problem, post_image, request_faces


@pytest.fixture(scope="module")
def head_crop(astronaut):
    return AnnotatedImage(astronaut.convert("L"), ASTRONAUT_LANDMARKS).crop_head()


def build_pyramid(image):
    return Pyramid.from_images([np.asarray(image)])


@pytest.mark.slow
@pytest.mark.parametrize(("angle", "max_angle"), [(0, 0), (37, 45), (-100, 180), (180, 180)])
def test_face_ranks_above_uniform_and_textured_background(model, head_crop, angle, max_angle):
    canvas = Image.new("L", (520, 330), 200)
    canvas.paste(Image.fromarray(skimage.data.coffee()).convert("L").resize((210, 140)), (0, 30))
    ground_truth = head_crop.rotate(angle).paste_onto(canvas, 205, 15)
    poses = find_candidate_poses(model.locator, build_pyramid(canvas), SearchParameters(85, max_angle))
    assert len(poses) <= 20
    best_pose = Pose.from_complex(*poses[0])
    assert abs(best_pose.centre - ground_truth.centre) < 0.08 * ground_truth.scale
    expected_scale_rotation = Pose(0, 0, ground_truth.scale, ground_truth.angle).scale_rotation
    assert abs(np.log(best_pose.scale_rotation / expected_scale_rotation)) < 0.25  # about one step of the search grid


@pytest.mark.slow
def test_search_detects_every_face_in_dense_grid(model, head_crop):
    canvas = Image.new("L", (480, 480))
    small_crop = head_crop.crop_head(1.5).rescale(0.29)
    expected_faces = [
        small_crop.paste_onto(canvas, left, top) for top in range(0, 480, 48) for left in range(0, 480, 48)
    ]
    faces = locate_exhaustively(model.locator, build_pyramid(canvas), SearchParameters(28, 0))
    assert len(faces) == len(expected_faces) == 100
    assert all(min(abs(face.pose.centre - expected.centre) for face in faces) < 3 for expected in expected_faces)


@pytest.mark.parametrize(("shape", "noise_range"), [((1, 1), 0), ((1, 10_000), 0), ((60, 90), 0), ((60, 90), 6)])
def test_search_returns_no_faces_for_blank_image(model, shape, noise_range):
    image = np.random.default_rng(0).integers(10, 11 + noise_range, shape, np.uint8)
    assert locate_exhaustively(model.locator, build_pyramid(image), SearchParameters(max_angle=20)) == []


@pytest.mark.slow
def test_search_detects_face_that_fills_small_dark_image(model, head_crop):
    ground_truth = head_crop.crop_head(1.05).rescale(0.44)
    (face,) = locate_exhaustively(model.locator, build_pyramid(np.asarray(ground_truth.image) // 8), SearchParameters())
    ground_truth.assert_pose(face.pose.centre, face.pose.scale, face.pose.angle)


@pytest.mark.slow
def test_peak_memory_is_independent_of_image_size(model):
    def measure_peak_memory(side):
        pyramid = build_pyramid(np.random.default_rng(0).integers(0, 256, (side, side), np.uint8))
        tracemalloc.start()
        try:
            find_candidate_poses(model.locator, pyramid, SearchParameters(29, 0))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_memory(40)  # compiles the kernels
    assert measure_peak_memory(1100) < 1.2 * measure_peak_memory(750)


@given(st.floats(0, 180))
def test_search_angles_are_unique_and_cover_range_within_half_step(max_angle):
    search_rotations = np.exp(1j * np.radians(list_search_angles(max_angle)))
    requested_rotations = np.exp(1j * np.radians(np.linspace(-max_angle, max_angle, 99)))
    angle_errors = abs(np.angle(requested_rotations[:, None] / search_rotations, deg=True)).min(axis=1)
    assert angle_errors.max() <= ANGLE_STEP / 2 + 1e-9
    assert len(set(search_rotations.round(6))) == len(search_rotations) <= 2 * max_angle / ANGLE_STEP + 2


@pytest.mark.parametrize("size", [(640, 480), (1080, 1920), (8000, 6000), (3000, 1000)])
def test_default_parameters_are_within_cost_limit(size):
    assert check_search_cost(SearchParameters(), *size) <= max(24, min(size) / 15)


@given(st.integers(1300, 16_000), st.integers(1300, 16_000), st.floats(12, 20), st.floats(60, 180))
def test_cost_error_suggests_least_restrictive_valid_values(width, height, min_face, max_angle):
    search = SearchParameters(min_face, max_angle)
    with pytest.raises(SearchTooLargeError, match="min_face=") as exc_info:
        check_search_cost(search, width, height)
    for option, value in re.findall(r"(min_face|max_angle)=(\d+)", str(exc_info.value)):
        valid_search = dataclasses.replace(search, **{option: int(value)})
        check_search_cost(valid_search, width, height)
        downscaled_search = dataclasses.replace(valid_search, min_face=valid_search.min_face / 8)
        check_search_cost(downscaled_search, -(-width // 8), -(-height // 8))
        invalid_value = int(value) + (1 if option == "max_angle" else -1)
        with pytest.raises(SearchTooLargeError):
            check_search_cost(dataclasses.replace(search, **{option: invalid_value}), width, height)


def test_locate_route_runs_exhaustive_search_and_enforces_cost_limit(client, head_crop):
    ground_truth = head_crop.rotate(-20)
    (face,) = request_faces(client, ground_truth.image, search="exhaustive", min_face=80, max_angle=30)
    ground_truth.assert_face(face)
    response = post_image(client, "locate", Image.new("L", (1600, 1200)), search="exhaustive", min_face=24)
    assert parse_problem(response) == (422, "search_too_large")
    assert "min_face=36 or more, max_angle=67 or less" in response.json()["detail"]


@pytest.mark.slow
def test_fast_and_exhaustive_searches_agree_on_rotated_bioid_images(model, datasets):
    """This test uses every eighth image. `benchmarks.thesis search` uses all of them."""
    tolerances = list(experiment.AGREEMENT_TOLERANCES.values())
    is_within_tolerance = []
    for pyramid in list(experiment.load_rotated_images(datasets / "dev/bioid"))[::8]:
        fast_faces = model.locator.locate(pyramid, experiment.SEARCH)
        exhaustive_faces = locate_exhaustively(model.locator, pyramid, experiment.SEARCH)
        differences = experiment.compute_pose_differences(fast_faces, exhaustive_faces)
        is_within_tolerance.append(np.less_equal(differences, tolerances).all())
    assert sum(is_within_tolerance) >= len(is_within_tolerance) - 1
