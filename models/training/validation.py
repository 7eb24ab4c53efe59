"""Metrics on the held-out images, which training prints after each stage of the locator."""

import sys

import numpy as np
from tqdm import tqdm

from facespace.core.arrays import BoolArray, ComplexArray
from facespace.models.training.dataset import Dataset
from facespace.models.training.negatives import CandidateSearch

_MIN_FACE_PX = 20
_MAX_IMAGE_COUNT = 300


def match_poses(poses: ComplexArray, true_poses: ComplexArray) -> BoolArray:
    """Return a mask (n, m) of the pairs of `poses` (n, 2) and `true_poses` (m, 2) that are the same face."""
    centre_errors = abs(poses[:, :1] - true_poses[:, 0]) / abs(true_poses[:, 1])
    scale_rotation_errors = abs(np.log(poses[:, 1:] / true_poses[:, 1]))
    return np.asarray((centre_errors < 0.4) & (scale_rotation_errors < 0.9))


def report_validation(stage_name: str, find_candidates: CandidateSearch, dataset: Dataset) -> None:
    """Print the recall of `find_candidates` on `dataset`, and its false positives per fully annotated image."""
    faces = dataset.faces
    image_indices = np.union1d(dataset.annotated_indices, faces.image_indices)
    is_detected: list[bool] = []
    false_positive_counts = []
    for image_index in image_indices[:: 1 + len(image_indices) // _MAX_IMAGE_COUNT].tolist():
        true_poses = faces.poses[faces.image_indices == image_index]
        matches = match_poses(find_candidates(faces.pyramid.select_image(image_index), _MIN_FACE_PX), true_poses)
        is_detected += matches.any(axis=0)[abs(true_poses[:, 1]) >= _MIN_FACE_PX].tolist()
        if image_index in dataset.annotated_indices:
            false_positive_counts.append(int((~matches.any(axis=1)).sum()))
    tqdm.write(
        f"validation, {stage_name}: detected {sum(is_detected)} of {len(is_detected)} faces; "
        f"{sum(false_positive_counts)} false positives in {len(false_positive_counts)} images",
        sys.stderr,
    )
