"""The landmark fields and options, with networks whose outputs are known and with a model that has none."""

import numpy as np
import pytest
from PIL import Image

from facespace.app.imaging.decode import SourceImage
from facespace.app.library.crops import render_face_crop
from facespace.app.library.options import CropOptions
from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    AnnotatedImage,
    decode_image_response,
    encode_image,
    parse_point,
    parse_problem,
    post_image,
    request_faces,
    to_grey_array,
)
from tests.support.landmarks import make_constant_landmarker, make_shape, write_model
from tests.support.service import create_test_client

ADMIN_KEY = "landmark-tests-admin-key"
# InsightFace's `arcface_dst`, in which the centre of the first pixel is (0, 0).
ARCFACE_POINTS = np.array([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j])


def serve_model(directory, model, landmarker):
    path = write_model(directory / "model.npz", model, landmarker)
    with create_test_client(
        directory, {"Authorization": f"Bearer {ADMIN_KEY}"}, model=path, admin_key=ADMIN_KEY
    ) as client:
        yield client


@pytest.fixture(scope="module")
def landmark_client(tmp_path_factory, model):
    yield from serve_model(tmp_path_factory.mktemp("with"), model, make_constant_landmarker(make_shape()))


@pytest.fixture(scope="module")
def plain_client(tmp_path_factory, model):
    yield from serve_model(tmp_path_factory.mktemp("without"), model, None)


@pytest.fixture(scope="module")
def head(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head().rotate(110)


@pytest.mark.parametrize("route", ["locate", "encode", "embed", "identify"])
@pytest.mark.parametrize("min_face", [20, 100])  # at 100, the dense landmarks need a second, larger decode
def test_landmarks_are_in_image_coordinates(landmark_client, head, route, min_face):
    content = encode_image(head.image, "JPEG")
    (face,) = request_faces(landmark_client, content, route, dense_landmarks=True, min_face=min_face)
    expected = parse_point(face) + face["scale"] * np.exp(-1j * np.radians(face["angle"])) * make_shape()
    corners = [parse_point(face["landmarks"][name]) for name in ("mouth_right", "mouth_left")]
    assert np.array(face["dense_landmarks"]) @ [1, 1j] == pytest.approx(expected, abs=0.5)
    # The corners are shifted by 30% of the way from their midpoint to the locator's mouth.
    shift = 0.3 * (parse_point(face["landmarks"]["mouth"]) - expected[[76, 82]].mean())
    assert corners == pytest.approx(expected[[76, 82]] + shift, abs=0.5)


def test_dense_landmarks_are_optional_and_change_no_other_field(landmark_client, head):
    (face,) = request_faces(landmark_client, head.image)
    (dense_face,) = request_faces(landmark_client, head.image, dense_landmarks=True)
    del dense_face["dense_landmarks"]
    assert face == dense_face
    assert (face["quality"]["eye_openness"], face["quality"]["mouth_openness"]) == pytest.approx((0.3, 0.2), abs=0.03)


def test_annotate_draws_the_chin_point_only_on_request(landmark_client, head):
    x, y = map(int, request_faces(landmark_client, head.image, dense_landmarks=True)[0]["dense_landmarks"][16])
    default, dense = (
        decode_image_response(post_image(landmark_client, "annotate", head.image, format="png", dense_landmarks=value))
        for value in (False, True)
    )
    assert (default.getpixel((x, y)), dense.getpixel((x, y))) == (head.image.getpixel((x, y)), (0, 229, 255))


def test_arcface_crop_maps_five_points_to_the_template():
    points = 210 + 140j + 1.7 * np.exp(2.1j) * (ARCFACE_POINTS - 56 - 56j)
    rows, columns = np.indices((300, 400)) + 0.5
    pixels = sum(255 * np.exp(-(abs(columns + 1j * rows - point) ** 2) / 18) for point in points)
    face = Face(Pose(0, 0, 1, 0), (*points[:3], 0j), 0j, 0j, 0, 0, (0, 0), 1, 1, mouth_corners=tuple(points[3:]))
    source_image = SourceImage(encode_image(Image.fromarray(np.uint8(pixels))))
    crop = to_grey_array(render_face_crop(source_image, face, CropOptions(template="arcface")))
    grid = np.arange(112) + 1j * np.arange(112)[:, None]
    centroids = [np.average(grid, weights=crop * (abs(grid - point) < 8)) for point in ARCFACE_POINTS]
    assert centroids == pytest.approx(ARCFACE_POINTS, abs=0.1)


@pytest.mark.parametrize(("options", "side"), [({}, 112), ({"width": 224}, 224), ({"height": 56}, 56)])
def test_arcface_crop_is_a_colour_square(landmark_client, head, options, side):
    crop = decode_image_response(post_image(landmark_client, "crop", head.image, template="arcface", **options))
    assert (crop.mode, crop.size) == ("RGB", (side, side))


@pytest.mark.parametrize("options", [{"margin": 0}, {"head_height": 0.7}, {"eye_line": 0}, {"width": 9, "height": 8}])
def test_template_rejects_other_framing_options(landmark_client, head, options):
    response = post_image(landmark_client, "crop", head.image, template="arcface", **options)
    assert parse_problem(response) == (422, "invalid_request")


def test_model_without_networks_returns_null_fields(plain_client, head):
    (face,) = request_faces(plain_client, head.image)
    assert (face["landmarks"]["mouth_right"], face["landmarks"]["mouth_left"]) == (None, None)
    assert (face["quality"]["eye_openness"], face["quality"]["mouth_openness"]) == (None, None)
    assert plain_client.get("/v1/model").json()["dense_landmarks"] is False


@pytest.mark.parametrize("route", ["locate", "encode", "embed", "identify", "annotate", "batch", "crop"])
def test_model_without_networks_rejects_both_options(plain_client, route):
    options = {"template": "arcface"} if route == "crop" else {"dense_landmarks": True}
    files = {"image": encode_image(Image.new("L", (40, 30)))}
    assert parse_problem(plain_client.post(f"/v1/{route}", files=files, params=options)) == (409, "no_landmarks")
