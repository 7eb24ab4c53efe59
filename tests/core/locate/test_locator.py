"""The default locator on images with known rotation, scaling and mirroring."""

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageFilter

from facespace.core.errors import SearchTooLargeError
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters, SearchPass
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS, AnnotatedImage, subtract_angles


@pytest.fixture(params=["astronaut", "hopper"])
def head_crop(request):
    landmarks = {"astronaut": ASTRONAUT_LANDMARKS, "hopper": HOPPER_LANDMARKS}[request.param]
    return AnnotatedImage(request.getfixturevalue(request.param), landmarks).crop_head()


@pytest.fixture
def locate_faces(model):
    return lambda image: model.locator.locate(Pyramid.from_images([np.asarray(image.convert("L"))]), SearchParameters())


@pytest.mark.slow
@pytest.mark.parametrize("angle", [0, 11.25, 45, 90, 133, 180, -160, -90, -28])
@pytest.mark.parametrize("scale_factor", [0.4, 1, 1.7])
def test_locate_detects_face_at_any_angle_and_scale(locate_faces, head_crop, angle, scale_factor):
    ground_truth = head_crop.rotate(angle).rescale(scale_factor)
    (face,) = locate_faces(ground_truth.image)
    ground_truth.assert_pose(face.pose.centre, face.pose.scale, face.pose.angle)
    assert abs(face.landmarks - ground_truth.landmarks).max() < 0.08 * ground_truth.scale
    assert face.confidence > 0.9


def test_pose_is_equivariant_to_rotation_and_scaling(locate_faces, head_crop):
    angles = np.arange(-170, 180, 31)
    scale_factors = np.geomspace(0.7, 1.4, 12)
    poses = [
        locate_faces(head_crop.rotate(angle).rescale(scale_factor).image)[0].pose
        for angle, scale_factor in zip(angles, scale_factors, strict=True)
    ]
    # The bounds are three times the project's targets for pose drift over many faces: 0.15 degrees and 0.4%.
    assert np.std(subtract_angles(np.array([pose.angle for pose in poses]), angles)) < 0.45
    assert np.std(np.log([pose.scale for pose in poses] / scale_factors)) < 0.012


def test_mirroring_swaps_eyes_and_negates_roll_and_yaw(locate_faces, head_crop):
    ground_truth = head_crop.rotate(20)
    face = locate_faces(ground_truth.image)[0]
    mirrored_face = locate_faces(ground_truth.mirror().image)[0]
    expected = AnnotatedImage(ground_truth.image, np.array(face.landmarks)).mirror()
    assert abs(mirrored_face.landmarks - expected.landmarks).max() < 0.02 * ground_truth.scale
    assert mirrored_face.pose.angle == pytest.approx(-face.pose.angle, abs=1)
    assert mirrored_face.yaw == pytest.approx(-face.yaw, abs=3)
    assert abs(face.yaw) < 15  # both test images show frontal faces


@pytest.mark.parametrize("image_name", ["brick", "coffee", "grass", "gravel", "page", "rocket", "text"])
def test_locate_returns_no_faces_for_background_image(locate_faces, image_name):
    assert locate_faces(Image.fromarray(getattr(skimage.data, image_name)())) == []


@pytest.mark.parametrize(
    ("size", "expected"),
    [((320, 240), 20), ((1920, 1080), 23), ((3000, 4000), 55), ((65000, 3800), 246), ((250_000_000, 1), 248)],
)
def test_min_face_defaults_to_sqrt_area_over_64(size, expected):
    assert SearchParameters().resolve_min_face(*size) == expected


def test_cost_error_suggests_smallest_valid_min_face():
    with pytest.raises(SearchTooLargeError, match=r"min_face=\d+") as exc_info:
        SearchParameters(min_face=12).resolve_min_face(8000, 6000)
    suggested_min_face = int(str(exc_info.value).partition("min_face=")[2].split()[0])
    assert SearchParameters(min_face=suggested_min_face).resolve_min_face(8000, 6000) == suggested_min_face
    with pytest.raises(SearchTooLargeError):
        SearchParameters(min_face=suggested_min_face - 1).resolve_min_face(8000, 6000)


def test_locate_detects_small_face_directly_below_larger_face(locate_faces, astronaut, hopper):
    small_crop = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head(1.2).rescale(0.8)
    ground_truth = small_crop.paste_onto(hopper.copy(), 215, 305)
    _, face = locate_faces(ground_truth.image)
    ground_truth.assert_pose(face.pose.centre, face.pose.scale, face.pose.angle)


@pytest.mark.parametrize("angle", [0, 116, -94])
def test_tightly_cropped_face_on_plain_background_has_high_confidence(locate_faces, astronaut, angle):
    """The wide estimator sees no hair or shoulders here."""
    (face,) = locate_faces(AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head(1).rotate(angle).image)
    assert face.confidence > 0.9


@pytest.fixture(scope="module")
def crowd(astronaut, hopper):
    """An image of 24 small faces with increasing blur and noise, so that the last ones are near the detection limit."""
    heads = [AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS), AnnotatedImage(hopper, HOPPER_LANDMARKS)]
    canvas = Image.new("L", (560, 400), "gray")
    rng = np.random.default_rng(0)
    centres = []
    for index in range(24):
        head = heads[index % 2].crop_head()
        head = head.rescale(24 / head.scale)
        blurred = np.asarray(head.image.convert("L").filter(ImageFilter.GaussianBlur(index / 14)))
        noisy = (blurred + rng.normal(0, index, blurred.shape)).clip(0, 255).astype(np.uint8)
        head = AnnotatedImage(Image.fromarray(noisy), head.landmarks)
        centres.append(head.paste_onto(canvas, 30 + 88 * (index % 6), 30 + 92 * (index // 6)).centre)
    return AnnotatedImage(canvas, np.array(centres))


def count_detected_centres(faces, centres):
    return sum(any(abs(face.pose.centre - centre) < 8 for face in faces) for centre in centres)


@pytest.mark.parametrize("angle", [0, 90])
def test_min_confidence_filters_one_fixed_list_of_faces(model, crowd, angle):
    pyramid = Pyramid.from_images([np.asarray(crowd.rotate(angle).image)])
    all_faces = model.locator.locate(pyramid, SearchParameters(min_confidence=0))
    face_counts = set()
    for min_confidence in (0.02, 0.2, 0.449, 0.45, 0.9):
        faces = model.locator.locate(pyramid, SearchParameters(min_confidence=min_confidence))
        expected_faces = [face for face in all_faces if face.confidence >= min_confidence]
        assert [face.confidence for face in faces] == [face.confidence for face in expected_faces]
        assert [face.pose.centre for face in faces] == pytest.approx([face.pose.centre for face in expected_faces])
        face_counts.add(len(faces))
    assert len(face_counts) >= 3


@pytest.mark.parametrize("angle", [90, 180, 270, 120])
def test_recall_in_rotated_crowd_matches_upright_recall(locate_faces, crowd, angle):
    upright_count = count_detected_centres(locate_faces(crowd.image), crowd.landmarks)
    assert 12 <= upright_count < 24
    rotated = crowd.rotate(angle)
    # A rotation by a multiple of 90 degrees preserves the pixels, but not the rounding at the detection limit.
    tolerance = 2 if angle % 90 else 1
    assert count_detected_centres(locate_faces(rotated.image), rotated.landmarks) >= upright_count - tolerance


def test_rotated_scan_returns_peaks_of_upright_scan(model, crowd):
    """The size is a multiple of 16, so that the octaves for faces under 100 px are also exact rotations."""
    pixels = np.asarray(crowd.image)
    search = SearchParameters()
    poses, margins = model.locator.find_peaks(Pyramid.from_images([pixels]), search)
    rotated_poses, _ = model.locator.find_peaks(Pyramid.from_images([np.rot90(pixels)]), search, SearchPass(-1j))
    expected_poses = poses[(margins > 1) & (abs(poses[:, 1]) < 100)] * -1j + [1j * pixels.shape[1], 0]
    assert len(expected_poses) > 10
    assert abs(expected_poses[:, None] - rotated_poses).max(axis=2).min(axis=1).max() < 1
