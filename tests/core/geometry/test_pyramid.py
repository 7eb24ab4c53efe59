"""Compare octaves with scikit-image, and patches with SciPy and Pillow."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.transform import downscale_local_mean

from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid


def make_noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def to_pose_array(*poses):
    return np.array([(pose.centre, pose.scale_rotation) for pose in poses])


def compute_sample_points(pose, shape, face_px):
    """Return the image coordinates of each pixel of the patch at `pose`."""
    rows, columns = np.indices(shape) + 0.5
    return pose.centre + pose.scale_rotation / face_px * (columns - shape[1] / 2 + 1j * (rows - shape[0] / 2))


@pytest.mark.parametrize("shape", [(64, 96), (37, 51), (1, 1), (1, 9), (9, 1), (2, 3)])
def test_each_octave_is_2x2_mean_of_previous_octave(shape):
    image = make_noise(*shape)
    pyramid = Pyramid.from_images([image])
    assert pyramid.get_size() == shape[::-1]
    np.testing.assert_array_equal(pyramid.get_octave(0), image)
    for octave in range(7):
        source = pyramid.get_octave(octave)
        padded_source = np.pad(source, [(0, side % 2) for side in source.shape], "edge")
        np.testing.assert_allclose(pyramid.get_octave(octave + 1), downscale_local_mean(padded_source, 2), atol=0.5)


@pytest.mark.parametrize("shape", [(41, 67), (1, 1), (1, 30), (30, 1), (2, 2)])
@pytest.mark.parametrize(
    "pose",
    [Pose(40.3, 17.8, 20, 0), Pose(22, 30, 27, 33), Pose(1, 2, 9, -120), Pose(66, 40, 24, 180), Pose(-90, 500, 20, 5)],
)
def test_patch_matches_bilinear_sampling_with_edge_padding(shape, pose):
    image = make_noise(*shape)
    points = compute_sample_points(pose, (31, 45), 20)
    expected = ndimage.map_coordinates(image, [points.imag - 0.5, points.real - 0.5], float, order=1, mode="nearest")
    patch = Pyramid.from_images([image]).extract_patches(to_pose_array(pose), (31, 45), 20)[0]
    # The float32 coordinates have an error of about 1e-5 px, and gradients are up to 255 grey levels per pixel.
    np.testing.assert_allclose(patch, expected, atol=0.02)


@pytest.mark.parametrize("scale", [16, 40, 75, 140])
def test_coordinates_are_consistent_across_octaves(scale):
    rows, columns = np.indices((256, 320)) + 0.5
    pyramid = Pyramid.from_images([np.rint(0.5 * columns + 0.25 * rows).astype(np.uint8)])
    pose = Pose(171.3, 120.6, scale, 25)
    points = compute_sample_points(pose, (8, 12), 16)
    errors = pyramid.extract_patches(to_pose_array(pose), (8, 12), 16)[0] - (0.5 * points.real + 0.25 * points.imag)
    # The bound allows for four rounding errors. A half-pixel shift in octave 3 would cause an error of 3 grey levels.
    assert abs(errors).max() < 1.3


def test_downscaled_patch_has_no_aliasing():
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 100))
    patch = Pyramid.from_images([stripes]).extract_patches(to_pose_array(Pose(100, 100, 90, 10)), (16, 16), 16)
    np.testing.assert_allclose(patch, 127.5, atol=1)


@pytest.mark.parametrize("angle", [0, 90, 180, -90])
def test_aligned_crop_inverts_pillow_rotation(angle):
    expected = make_noise(16, 16)
    image = Image.new("L", (70, 50))
    image.paste(Image.fromarray(expected).rotate(angle), (40, 10))
    crops = Pyramid.from_images([np.asarray(image)]).extract_aligned_crops(to_pose_array(Pose(48, 18, 16, angle)), 16)
    np.testing.assert_array_equal(crops, [expected])


def test_multi_image_pyramid_matches_single_image_pyramids():
    images = [make_noise(20, 31), make_noise(45, 18)[::-1], make_noise(1, 1)]
    pyramid = Pyramid.from_images(images)
    poses = to_pose_array(*[Pose(15, 17, 50, 40)] * 3)
    patches = pyramid.extract_patches(poses, (9, 11), 12, image_indices=np.array([2, 0, 1]))
    for patch, image_index in zip(patches, [2, 0, 1], strict=True):
        for single_pyramid in (Pyramid.from_images([images[image_index]]), pyramid.select_image(image_index)):
            np.testing.assert_array_equal(patch, single_pyramid.extract_patches(poses[:1], (9, 11), 12)[0])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300, 0])
@pytest.mark.parametrize("shape", [(1, 1), (30, 50)])
def test_degenerate_pose_does_not_read_out_of_bounds(value, shape):
    poses = np.array([[complex(value, 3), 20], [9 + 9j, value], [complex(value, value)] * 2])
    patches = Pyramid.from_images([np.full(shape, 7, np.uint8)]).extract_patches(poses, (8, 8), 8)
    assert np.all((patches == 7) | ~np.isfinite(patches))
