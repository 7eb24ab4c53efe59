"""Fitting of the two eigenface bases: one for the likelihood and one for encoding."""

import dataclasses

import numpy as np

from facespace.core.arrays import Float32Array, Float64Array, UInt8Array
from facespace.core.eigen.clusters import Cluster, Clustering, compute_leading_coefficients, fit_clusters
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidTrainingDataError
from facespace.core.locate.estimators import Estimator
from facespace.core.locate.likelihood import Likelihood, linearise_crops
from facespace.core.locate.locator import Locator
from facespace.models.training.faces import Faces
from facespace.models.training.poses import estimate_poses

_LIKELIHOOD_SIDE_PX = 32
# More components can model a change of scale, which gives the cost two minima for faces with large glasses.
_LIKELIHOOD_COMPONENTS = 64
_ENCODING_SIDE_PX = 64
_MAX_FACES = 20_000  # per fit; more faces increase memory use with little gain in accuracy


def fit_likelihood(fine: Estimator, detail: Estimator, faces: Faces) -> Likelihood:
    """Fit the likelihood to `faces` as `fine` and `detail` align them, so that refinement adds no pose bias.

    Only faces with landmarks and a scale of at least `_LIKELIHOOD_SIDE_PX` are used, if there are any. Small and
    occluded faces would make the likelihood accept blurred crops.
    """
    side = _LIKELIHOOD_SIDE_PX
    faces = _subsample_faces(faces.take(faces.has_landmarks & (abs(faces.poses[:, 1]) >= side)) or faces)
    poses = estimate_poses((fine, fine, detail), faces)
    crops = linearise_crops(faces.pyramid, poses, side, image_indices=faces.image_indices)[:, 0].reshape(-1, side, side)
    return Likelihood(_fit_with_flips(crops, _LIKELIHOOD_COMPONENTS))


def fit_encoding(
    locator: Locator, faces: Faces, component_count: int, cluster_count: int
) -> tuple[Eigenfaces, tuple[Cluster, ...]]:
    """Fit the encoding eigenfaces and clusters to `faces`, aligned as `locator` aligns them at inference time.

    The basis is rounded to float16, which halves its size in the model file.
    """
    faces = _subsample_faces(faces)
    initial_poses = estimate_poses((locator.fine, locator.fine, locator.detail), faces)
    poses = np.concatenate(
        [
            locator.likelihood.refine(faces.pyramid.select_image(image_index), pose[None])
            for image_index, pose in zip(faces.image_indices, initial_poses, strict=True)
        ]
    )
    crops = faces.pyramid.extract_aligned_crops(poses, _ENCODING_SIDE_PX, image_indices=faces.image_indices)
    eigenfaces = _fit_with_flips(crops, component_count)
    eigenfaces = dataclasses.replace(eigenfaces, basis=round_to_float16(eigenfaces.basis))
    coefficients = compute_leading_coefficients(eigenfaces, np.concatenate([crops, crops[:, :, ::-1]]))
    return eigenfaces, fit_clusters(eigenfaces, coefficients, Clustering(cluster_count))


def round_to_float16(values: Float32Array | Float64Array) -> Float32Array:
    """Round `values` to float16 precision and return them as float32."""
    return np.ascontiguousarray(values, np.float16).astype(np.float32)


def _subsample_faces(faces: Faces) -> Faces:
    return faces.take(np.arange(0, len(faces), 1 + len(faces) // _MAX_FACES))


def _fit_with_flips(crops: UInt8Array | Float32Array, component_count: int) -> Eigenfaces:
    """Fit eigenfaces to `crops` (n, side, side) and their horizontal flips."""
    eigenfaces = Eigenfaces.fit(np.concatenate([crops, crops[:, :, ::-1]], dtype=np.float32), component_count)
    if not eigenfaces.component_count:
        raise InvalidTrainingDataError(
            f"the {len(crops)} labelled face crops have no variance; check that the labels are in pixel coordinates"
        )
    return eigenfaces
