"""The likelihood metric, the Jacobian of a crop, and Gauss-Newton pose refinement."""

import numpy as np
import pytest
from scipy import ndimage

from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.geometry.pose import apply_pose_deltas, compute_pose_deltas, compute_poses_from_landmarks
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.likelihood import Likelihood, linearise_crops
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS

PERTURBATIONS = 0.02 * np.vstack([np.eye(4), -np.eye(4)])


def fit_single_face_likelihood(pyramid, pose):
    """Fit a likelihood model to noisy copies of the crop at `pose`."""
    noise = np.random.default_rng(2).normal(0, 0.4, (200, 32, 32))  # similar to the residual of a real face
    crops = linearise_crops(pyramid, pose, 32)[0, 0].reshape(32, 32) + noise
    return Likelihood(Eigenfaces.fit(crops.astype(np.float32), 3))


def test_inner_products_match_dense_inverse_covariance():
    rng = np.random.default_rng(0)
    crops = (rng.normal(size=(300, 36)) * np.geomspace(9, 1, 36)).astype(np.float32)
    variances, eigenvectors = np.linalg.eigh(np.cov(crops.T, bias=True))
    variances[:-5] = variances[:-5].mean()  # rho of thesis 4.2.5
    inverse_covariance = np.linalg.inv(eigenvectors * variances @ eigenvectors.T)
    vectors = rng.normal(size=(4, 3, 36)).astype(np.float32)
    products = Likelihood(Eigenfaces.fit(crops.reshape(-1, 6, 6), 5)).compute_inner_products(vectors)
    # The tolerance allows for float32 rounding in sums of magnitude 3.
    np.testing.assert_allclose(products, vectors @ inverse_covariance @ vectors.mT, atol=1e-4)


def test_distance_is_finite_when_eigenfaces_explain_all_variance():
    crops = np.random.default_rng(1).normal(size=(7, 6, 6)).astype(np.float32)
    distance = Likelihood(Eigenfaces.fit(crops[:6], 5)).compute_inner_products(crops[6].reshape(1, 1, 36))
    assert 0 < distance.item() < 1e6


@pytest.mark.parametrize("component", range(4))
def test_derivatives_match_finite_differences(astronaut, component):
    # The image is blurred so that a central difference on the crop's pixel grid approximates the true gradient.
    pyramid = Pyramid.from_images([ndimage.gaussian_filter(np.asarray(astronaut.convert("L")), 6)])
    pose = np.array([[230 + 121j, 100 * np.exp(0.4j)]])
    delta = 0.01 * np.eye(4)[component : component + 1]
    forward_crop = linearise_crops(pyramid, apply_pose_deltas(pose, delta), 32)[0, 0]
    backward_crop = linearise_crops(pyramid, apply_pose_deltas(pose, -delta), 32)[0, 0]
    expected = (forward_crop - backward_crop) / 0.02
    derivative = linearise_crops(pyramid, pose, 32)[0, 1 + component]
    assert np.linalg.norm(derivative - expected) < 0.1 * np.linalg.norm(expected)


def test_crops_have_unit_variance_at_any_exposure(astronaut):
    image = np.asarray(astronaut.convert("L")) // 2 * 2  # even intensities can be halved exactly
    pose = compute_poses_from_landmarks(ASTRONAUT_LANDMARKS[None])
    crop = linearise_crops(Pyramid.from_images([image]), pose, 32)[0, 0]
    dark_crop = linearise_crops(Pyramid.from_images([image // 2 + 9]), pose, 32)[0, 0]
    assert np.mean(crop**2) == pytest.approx(1, abs=1e-3)
    # The tolerance is the rounding error of one octave, relative to a standard deviation of about 15 grey levels.
    np.testing.assert_allclose(dark_crop, crop, atol=0.05)


@pytest.mark.parametrize(
    ("fixture_name", "landmarks"), [("astronaut", ASTRONAUT_LANDMARKS), ("hopper", HOPPER_LANDMARKS)]
)
def test_refinement_at_least_halves_pose_error(request, fixture_name, landmarks):
    true_pose = compute_poses_from_landmarks(landmarks[None])
    image = np.asarray(request.getfixturevalue(fixture_name).convert("L"))
    # The image is blurred to the level of detail of an eigenface reconstruction.
    pyramid = Pyramid.from_images([ndimage.gaussian_filter(image, abs(true_pose[0, 1]) / 22)])
    true_poses = true_pose.repeat(len(PERTURBATIONS), axis=0)
    likelihood = fit_single_face_likelihood(pyramid, true_pose)
    refined_poses = likelihood.refine(pyramid, apply_pose_deltas(true_poses, PERTURBATIONS))
    assert np.linalg.norm(compute_pose_deltas(true_poses, refined_poses), axis=1).max() < 0.5 * 0.02


def test_default_model_at_least_halves_distance_between_initial_poses(model, astronaut):
    pyramid = Pyramid.from_images([np.asarray(astronaut.convert("L"))])
    true_poses = compute_poses_from_landmarks(ASTRONAUT_LANDMARKS[None]).repeat(len(PERTURBATIONS), axis=0)
    refined_poses = model.locator.likelihood.refine(pyramid, apply_pose_deltas(true_poses, PERTURBATIONS))
    # The poses do not converge fully, because each prior is centred on the initial pose.
    assert abs(np.diag(compute_pose_deltas(refined_poses[4:], refined_poses[:4]))).mean() < 0.5 * 0.04


def test_refinement_preserves_training_pose(astronaut):
    pyramid = Pyramid.from_images([np.asarray(astronaut.convert("L"))])
    true_pose = compute_poses_from_landmarks(ASTRONAUT_LANDMARKS[None])
    refined_pose = fit_single_face_likelihood(pyramid, true_pose).refine(pyramid, true_pose)
    # The mean of the 200 training crops retains 1/14 of their noise.
    assert np.linalg.norm(compute_pose_deltas(true_pose, refined_pose)) < 0.002


def test_refinement_preserves_pose_on_uniform_image(model):
    pose = np.array([[40 + 30j, 25 + 5j]])
    refined_pose = model.locator.likelihood.refine(Pyramid.from_images([np.full((60, 90), 200, np.uint8)]), pose)
    np.testing.assert_allclose(refined_pose, pose, atol=0.01)
