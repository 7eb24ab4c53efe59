"""Refinement of labelled poses with trained estimators."""

from collections.abc import Sequence

import numpy as np

from facespace.core.arrays import ComplexArray
from facespace.core.geometry.pose import compute_pose_deltas
from facespace.core.locate.estimators import BOX, Estimator
from facespace.models.training.faces import Faces

# An estimate whose pose delta from the label exceeds one of these limits does not belong to the labelled face.
_MAX_LABEL_DELTA = (0.35, 0.3, 0.4, 0.7)


def estimate_poses(estimators: Sequence[Estimator], faces: Faces) -> ComplexArray:
    """Apply `estimators` in order to the poses of `faces`. An estimate that diverges is replaced by its label."""
    poses = faces.poses
    for estimator in estimators:
        poses = estimator.estimate(faces.pyramid, poses, average_flip=True, image_indices=faces.image_indices).poses
    return _revert_diverged_poses(poses, faces)


def impute_poses(estimator: Estimator, faces: Faces) -> Faces:
    """Assign poses from `estimator` to the `faces` that have no labelled landmarks.

    If a face has a labelled box, its pose is translated and scaled so that the predicted box matches that box.
    """
    initial_poses = estimate_poses([estimator], faces)
    estimates = estimator.estimate(faces.pyramid, initial_poses, average_flip=True, image_indices=faces.image_indices)
    centres, scale_rotations = estimates.poses.T
    box_centres, box_sizes = estimates.boxes.T
    scale_factors = abs(faces.boxes[:, 1]) / abs(box_sizes)
    box_aligned_poses = np.stack(
        [faces.boxes[:, 0] + scale_factors * (centres - box_centres), scale_factors * scale_rotations], axis=1
    )
    has_box = faces.label_weights[:, BOX][:, :1] > 0
    return faces.replace_poses(_revert_diverged_poses(np.where(has_box, box_aligned_poses, estimates.poses), faces))


def _revert_diverged_poses(poses: ComplexArray, faces: Faces) -> ComplexArray:
    is_near_label = np.all(abs(compute_pose_deltas(faces.poses, poses)) < _MAX_LABEL_DELTA, axis=1, keepdims=True)
    return np.where(is_near_label, poses, faces.poses)
