"""Extraction of training patches: faces at known pose errors with their targets, and negatives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, QuantisedArray
from facespace.core.geometry.pose import (
    FRONTAL_LANDMARKS,
    apply_pose_deltas,
    compute_pose_deltas,
    compute_poses_from_landmarks,
)
from facespace.core.locate.estimators import (
    BOX,
    LANDMARK_COORDINATES,
    OCCLUSION,
    OUTPUT_COUNT,
    POSE_DELTA,
    SCORE,
    YAW,
    mirror_outputs,
)
from facespace.core.network.normalise import apply_log_transform
from facespace.models.training.augment import apply_side_lighting, augment_patches
from facespace.models.training.faces import ATTRIBUTE_OUTPUTS, Faces
from facespace.models.training.negatives import Negatives

_SKEW_STD = 0.045  # random stretch and shear add variety to the few hard faces
# Multipliers of `augmentation_probability`. Most faces without landmarks are hard examples even without augmentation.
_BOX_ONLY_AUGMENTATION_FACTOR = 0.35
_NEGATIVE_AUGMENTATION_FACTOR = 0.5
_MAX_FRONTAL_YAW_RAD = 0.4
_MIN_BLURRED_FACE_PX = 10
_IDENTITY_POSE = np.array([[0j, 1]])


@dataclass(frozen=True)
class Examples:
    patches: QuantisedArray
    targets: Float64Array  # (n, OUTPUT_COUNT)
    label_weights: Float64Array  # (n, OUTPUT_COUNT)


@dataclass(frozen=True)
class PatchSampler:
    """The patch geometry, normalisation and augmentation of one stage."""

    side: int
    face_px: float
    normalise: Callable[[Float32Array], QuantisedArray]
    augmentation_probability: float  # for faces with landmarks
    blur_probability: float  # probability of sampling from a coarser octave, which simulates a small face
    side_lighting_probability: float = 0  # for near-frontal faces

    def extract_examples(
        self, faces: Faces, negatives: Negatives | None, pose_errors: Float64Array, rng: np.random.Generator
    ) -> Examples:
        """Extract one patch for each of `faces` and then of `negatives`, at poses offset by `pose_errors` (n, 4).

        The patches at even indices are flipped horizontally.
        """
        image_indices = faces.image_indices
        true_poses = faces.poses
        landmarks = faces.landmarks
        if negatives:
            image_indices = np.concatenate([image_indices, negatives.image_indices])
            true_poses = np.concatenate([true_poses, negatives.poses])
            negative_landmarks = negatives.poses[:, :1] + negatives.poses[:, 1:] * FRONTAL_LANDMARKS
            landmarks = np.concatenate([landmarks, negative_landmarks])
        face_count = len(faces)
        patch_count = len(true_poses)
        poses = apply_pose_deltas(true_poses, pose_errors)
        skew = rng.normal(0, _SKEW_STD, (patch_count, 2)).view(np.complex128)

        patch_landmarks = _to_patch_coordinates(landmarks, poses, skew)
        box_targets, is_box_valid = _compute_box_targets(faces, poses[:face_count], skew[:face_count])
        targets = np.zeros((patch_count, OUTPUT_COUNT))
        targets[:, POSE_DELTA] = compute_pose_deltas(_IDENTITY_POSE, compute_poses_from_landmarks(patch_landmarks))
        targets[:, LANDMARK_COORDINATES] = patch_landmarks.view(np.float64)
        targets[:face_count, ATTRIBUTE_OUTPUTS] = faces.attributes
        targets[:face_count, SCORE] = 1
        targets[:face_count, BOX] = box_targets
        targets[::2] = mirror_outputs(targets[::2])
        label_weights = np.zeros_like(targets)
        label_weights[:face_count] = faces.label_weights
        label_weights[:, SCORE] = 1
        label_weights[:face_count, BOX] *= is_box_valid

        octaves = rng.uniform(-0.4, 0.5, patch_count)
        max_octave = np.log2(self.face_px / _MIN_BLURRED_FACE_PX)
        octaves += max_octave * rng.random(patch_count) * (rng.random(patch_count) < self.blur_probability)
        patches = faces.pyramid.extract_patches(
            poses, (self.side, self.side), self.face_px, image_indices=image_indices, blur=2**octaves, skew=skew[:, 0]
        )
        patches[::2] = patches[::2, :, ::-1]

        added_occlusion = self._apply_augmentation(patches, targets, faces, rng)[:face_count]
        label_weights[:face_count, OCCLUSION] = np.select(
            [added_occlusion == 1, added_occlusion == 0], [0.3, label_weights[:face_count, OCCLUSION]]
        )
        targets[:face_count, OCCLUSION] = np.fmax(targets[:face_count, OCCLUSION], added_occlusion)
        apply_log_transform(patches)
        return Examples(self.normalise(patches), targets, label_weights)

    def _apply_augmentation(
        self, patches: Float32Array, targets: Float64Array, faces: Faces, rng: np.random.Generator
    ) -> Float64Array:
        """Augment `patches` in place, and return the occlusion from `augment_patches`. `faces` are the first rows."""
        face_count = len(faces)
        face_poses = apply_pose_deltas(np.repeat(_IDENTITY_POSE, len(patches), 0), targets)
        landmarks = (targets[:, LANDMARK_COORDINATES].view(np.complex128) - face_poses[:, :1]) / face_poses[:, 1:]
        if self.side_lighting_probability:
            is_frontal = abs(targets[:face_count, YAW]) < _MAX_FRONTAL_YAW_RAD
            rows = np.flatnonzero((rng.random(face_count) < self.side_lighting_probability) & is_frontal)
            patches[rows] = apply_side_lighting(patches[rows], face_poses[rows], landmarks[rows, 2], self.face_px, rng)
        factors = np.full(len(patches), _NEGATIVE_AUGMENTATION_FACTOR)
        factors[:face_count] = np.where(faces.has_landmarks, 1, _BOX_ONLY_AUGMENTATION_FACTOR)
        probabilities = self.augmentation_probability * factors
        return augment_patches(patches, face_poses, landmarks, self.face_px, probabilities, rng)


def _to_patch_coordinates(points: ComplexArray, poses: ComplexArray, skew: ComplexArray) -> ComplexArray:
    pose_coordinates = (points - poses[:, :1]) / poses[:, 1:]
    return np.asarray((pose_coordinates - skew * pose_coordinates.conj()) / (1 - abs(skew) ** 2))


def _compute_box_targets(faces: Faces, poses: ComplexArray, skew: ComplexArray) -> tuple[Float64Array, Float64Array]:
    """Return the `BOX` targets (n, 4) for patches at `poses`, and a mask (n, 1) that is 1 where they are valid.

    A labelled box is the axis-aligned bounding box of the rotated face, which is modelled as an ellipse. Near 45
    degrees of roll, the box does not determine the ellipse's aspect ratio.
    """
    squared_sizes = faces.boxes[:, 1:].copy().view(np.float64) ** 2
    axis_alignment = np.cos(2 * np.angle(faces.poses[:, 1:]))
    is_valid = abs(axis_alignment) > 0.5
    mean_square = squared_sizes.mean(axis=1, keepdims=True)
    squared_diameters = mean_square + (squared_sizes - mean_square) / np.where(is_valid, axis_alignment, 1)
    diameters = np.sqrt(np.maximum(squared_diameters, 0.2 * mean_square))
    patch_sizes = diameters / abs(poses[:, 1:]) / (1 + skew.real * [1, -1])
    centres = _to_patch_coordinates(faces.boxes[:, :1], poses, skew).view(np.float64)
    return np.hstack([centres, np.log(patch_sizes)]), is_valid.astype(np.float64)
