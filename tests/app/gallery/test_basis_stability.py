"""Checks the reported basis change against synthetic rotations, SciPy's angles and the bound of thesis 2.3.16."""

import dataclasses

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from skimage.data import lfw_subset

from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.eigen.stability import measure_basis_change


def compute_bounds(eigenfaces, crop):
    """Return the bounds on sin(2 * angle) / 2 after adding `crop`: per eigenface, and per leading subspace.

    `perturbation_norm` is xi / M of the thesis: the norm of the added scatter matrix divided by M (thesis 2.3.6).
    """
    perturbation_norm = np.square(crop - eigenfaces.mean, dtype=float).sum() / (eigenfaces.sample_count + 1)
    eigengaps = -np.diff(eigenfaces.variances, append=0)
    return perturbation_norm / np.minimum(eigengaps, np.append(np.inf, eigengaps[:-1])), perturbation_norm / eigengaps


def compute_half_sine_of_double_angle(degrees):
    return np.sin(2 * np.radians(degrees)) / 2


def test_synthetic_rotation_and_eigenvalue_change_are_reported():
    axes = np.eye(9)
    angle = np.radians(0.02)
    old_eigenfaces = Eigenfaces(np.zeros((3, 3)), axes[:4], np.array([8.0, 4, 2, 1]), 20, 50)
    rotated_basis = np.stack([-axes[0], np.cos(angle) * axes[1] + np.sin(angle) * axes[7], axes[3], axes[2], axes[5]])
    change = measure_basis_change(
        old_eigenfaces, dataclasses.replace(old_eigenfaces, basis=rotated_basis, variances=np.array([9, 3, 2, 1.1, 1]))
    )
    assert (change.components, change.eigenvalue_change) == (4, 0.25)
    assert change.subspace_degrees == pytest.approx(0.02)  # Sign flips and permutations do not change the span.
    assert change.eigenface_degrees == pytest.approx((0, 0.02, 90, 90))


@pytest.mark.parametrize("component_count", [1, 3, 20])
def test_basis_change_for_real_faces_is_within_the_bound(component_count):
    faces = 255 * lfw_subset()[:100]
    eigenfaces = Eigenfaces.fit(faces[:80], 625)
    bound_ratios = []
    for face in faces[80:]:
        new_eigenfaces = eigenfaces.update([face[None]], 625)
        change = measure_basis_change(eigenfaces, new_eigenfaces, component_count)
        eigenface_bounds, subspace_bounds = compute_bounds(eigenfaces, face)
        expected_angles = subspace_angles(
            eigenfaces.basis[:component_count].T, new_eigenfaces.basis[:component_count].T
        )
        assert change.subspace_degrees == pytest.approx(np.degrees(expected_angles.max()))
        assert compute_half_sine_of_double_angle(change.subspace_degrees) <= subspace_bounds[component_count - 1]
        assert np.all(
            compute_half_sine_of_double_angle(change.eigenface_degrees)
            <= eigenface_bounds[: len(change.eigenface_degrees)]
        )
        bound_ratios.append(compute_half_sine_of_double_angle(change.eigenface_degrees[0]) / eigenface_bounds[0])
        eigenfaces = new_eigenfaces
    assert max(bound_ratios) > 0.1  # The bound is tight enough for this test to detect an error.


@pytest.mark.slow
def test_update_response_stability_is_within_the_bound(admin, model):
    admin.enrol_face(0)
    response = admin.request_json("POST", "models/update")
    old_eigenfaces = model.eigenfaces
    change = response["stability"]
    new_eigenfaces = admin.get_eigenfaces(response["model"])
    eigenface_bounds, _ = compute_bounds(old_eigenfaces, admin.align_images([0])[0])
    assert eigenface_bounds[0] < 0.01  # sin(2 * angle) / 2 never exceeds 0.5, so a bound above that would be vacuous.
    assert np.all(compute_half_sine_of_double_angle(change["eigenface_degrees"]) <= eigenface_bounds[:10])
    assert max(change["eigenface_degrees"]) > 0
    expected_angles = subspace_angles(
        old_eigenfaces.basis[:128].T.astype(float), new_eigenfaces.basis[:128].T.astype(float)
    )
    assert change["components"] == 128
    # The tolerance allows for rounding in the stored basis.
    assert change["subspace_degrees"] == pytest.approx(np.degrees(expected_angles.max()), abs=0.02)
    assert change["eigenvalue_change"] == pytest.approx(
        max(abs(new_eigenfaces.variances / old_eigenfaces.variances - 1)[:128]), abs=1e-6
    )
    assert admin.request_json("POST", "models/update")["stability"] is None
