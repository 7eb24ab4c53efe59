"""Labelled faces as training arrays: a pose for each face, and a weight for each of its labels."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

from facespace.core.arrays import BoolArray, ComplexArray, Float64Array
from facespace.core.geometry.pose import FRONTAL_BOX, FRONTAL_LANDMARKS, compute_poses_from_landmarks
from facespace.core.locate.estimators import (
    BOX,
    LANDMARK_COORDINATES,
    OCCLUSION,
    OUTPUT_COUNT,
    PITCH,
    POSE_DELTA,
    SCORE,
    YAW,
)
from facespace.models.training.labels import OCCLUDABLE_REGIONS, Label
from facespace.models.training.pool import PosePool

# The estimator outputs for each group of landmarks.
EYES = slice(LANDMARK_COORDINATES.start, LANDMARK_COORDINATES.start + 4)
NOSE = slice(EYES.stop, EYES.stop + 2)
MOUTH = slice(NOSE.stop, NOSE.stop + 2)
ATTRIBUTE_OUTPUTS = [YAW, PITCH, *range(OCCLUSION.start, OCCLUSION.stop)]  # independent of the patch pose
_MODEL_LABELLED_WEIGHT = 0.15  # model-labelled landmarks are about three times noisier than human-labelled ones
_BOX_POSE_WEIGHT = 0.05  # for a pose that is derived from a box only
_ESTIMATED_ANGLE_WEIGHT = 0.15
_UNOCCLUDED_WEIGHT = 0.3  # some faces without an occlusion label are occluded
_NOSE_DEPTH = 0.5  # protrusion of the nose tip, in eye-to-mouth distances
_NOSE_HEIGHT = 0.57  # distance of the nose tip below the eyes at zero pitch, in eye-to-mouth distances
_MIN_HAIRLINE_ASPECT_RATIO = 1.23  # the median height / width of hairline-to-chin boxes exceeds this


@dataclass(frozen=True)
class Faces(PosePool):
    landmarks: ComplexArray  # (n, 4)
    boxes: ComplexArray  # (n, 2): the centre and width + height * 1j, in image coordinates
    attributes: Float64Array  # (n, len(ATTRIBUTE_OUTPUTS))
    label_weights: Float64Array  # (n, OUTPUT_COUNT): 1 for a human label, 0 for a missing label

    @property
    def has_landmarks(self) -> BoolArray:
        return self.label_weights[:, EYES.start] > 0

    def replace_poses(self, poses: ComplexArray) -> Self:
        """Return a copy in which the faces without labelled landmarks take their pose from `poses` (n, 2)."""
        frontal_landmarks = poses[:, :1] + poses[:, 1:] * FRONTAL_LANDMARKS
        landmarks = np.where(self.has_landmarks[:, None], self.landmarks, frontal_landmarks)
        return dataclasses.replace(self, landmarks=landmarks, poses=compute_poses_from_landmarks(landmarks))


def complete_landmarks(label: Label, image_shape: tuple[int, ...]) -> ComplexArray:
    """Return the four landmarks of `label` in pixels, with missing ones taken from a frontal face.

    If `label` has no landmarks and no box, the face is assumed to fill the image of `image_shape` (height, width).
    """
    if label.landmarks and len(label.landmarks) == len(FRONTAL_LANDMARKS):
        return np.array(label.landmarks)
    if label.landmarks:
        right_eye, left_eye = label.landmarks
        scale_rotation = (left_eye - right_eye) / (FRONTAL_LANDMARKS[1] - FRONTAL_LANDMARKS[0])
        return np.asarray(right_eye + scale_rotation * (FRONTAL_LANDMARKS - FRONTAL_LANDMARKS[0]))
    if label.box:
        # The box spans hairline to chin. The factors are medians over labels that have both a box and landmarks.
        box_height = (label.box[1] - label.box[0]).imag
        return np.asarray(sum(label.box) / 2 + box_height * (0.03j + 0.86 * FRONTAL_LANDMARKS))
    centre = complex(0.5 * image_shape[1], 0.45 * image_shape[0])
    return np.asarray(centre + 0.92 * min(image_shape) * FRONTAL_LANDMARKS)


def compute_box(label: Label, landmarks: ComplexArray) -> ComplexArray:
    """Return the centre and size of `label.box`, or of a frontal face's box at `landmarks` if there is none."""
    if label.box:
        return np.array([sum(label.box) / 2, label.box[1] - label.box[0]])
    centre, scale_rotation = compute_poses_from_landmarks(landmarks[None])[0]
    return np.array([centre + scale_rotation * FRONTAL_BOX[0], abs(scale_rotation) * FRONTAL_BOX[1]])


def compute_attributes(label: Label, landmarks: ComplexArray) -> Float64Array:
    """Return yaw and pitch in radians, and the occlusion flags of `label`.

    An unlabelled yaw or pitch is estimated from the displacement of the nose in `landmarks`.
    """
    eye_centre = landmarks[:2].mean()
    aligned = (landmarks - eye_centre) / (landmarks[3] - eye_centre) * 1j
    estimated_yaw = np.arctan2(-aligned[2].real / _NOSE_DEPTH, abs(aligned[1] - aligned[0]))
    estimated_pitch = np.arctan((_NOSE_HEIGHT - aligned[2].imag) / _NOSE_DEPTH)
    yaw = estimated_yaw if label.yaw is None else np.radians(label.yaw)
    pitch = estimated_pitch if label.pitch is None else np.radians(label.pitch)
    return np.array([yaw, pitch, *(label.occluded_region == region for region in OCCLUDABLE_REGIONS)])


def compute_label_weights(labels: list[Label]) -> Float64Array:
    """Return the label weights (n, OUTPUT_COUNT).

    `labels` must be all rows of one directory, because its annotation conventions are inferred from their medians.
    """
    has_nose_tips = _has_nose_tip_landmarks(labels)
    has_hairline_boxes = _has_hairline_boxes(labels)
    weights = np.zeros((len(labels), OUTPUT_COUNT))
    weights[:, POSE_DELTA] = _BOX_POSE_WEIGHT
    weights[:, SCORE] = 1
    for label, row in zip(labels, weights, strict=True):
        if label.landmarks:
            landmark_weight = _MODEL_LABELLED_WEIGHT if label.model_labelled else 1
            row[POSE_DELTA] = landmark_weight
            row[EYES] = landmark_weight
            row[OCCLUSION] = _UNOCCLUDED_WEIGHT
            if len(label.landmarks) == len(FRONTAL_LANDMARKS):
                row[MOUTH] = landmark_weight
                row[NOSE] = has_nose_tips * landmark_weight
                row[[YAW, PITCH]] = has_nose_tips * _ESTIMATED_ANGLE_WEIGHT
        row[BOX] = bool(label.box) and has_hairline_boxes
        if label.yaw is not None:
            row[YAW] = 1
        if label.pitch is not None:
            row[PITCH] = 1
        if label.occluded_region or label.pitch is not None:
            row[OCCLUSION] = [
                1 if label.occluded_region == region else _UNOCCLUDED_WEIGHT for region in OCCLUDABLE_REGIONS
            ]
    return weights


def _has_nose_tip_landmarks(labels: list[Label]) -> bool:
    """Return whether `labels` mark the nose tip. Some datasets mark its base, which would add noise to the target."""
    landmarks = np.array([label.landmarks for label in labels if len(label.landmarks or ()) == len(FRONTAL_LANDMARKS)])
    if not len(landmarks):
        return False
    centres, scale_rotations = compute_poses_from_landmarks(landmarks).T
    median_nose_y = np.median(((landmarks[:, 2] - centres) / scale_rotations).imag)
    return bool(abs(median_nose_y - FRONTAL_LANDMARKS[2].imag) < 0.04)


def _has_hairline_boxes(labels: list[Label]) -> bool:
    """Return whether the boxes of `labels` span hairline to chin.

    Some datasets use squares that start at the eyebrows. Those locate a face but are not valid box targets.
    """
    sizes = np.array([label.box[1] - label.box[0] for label in labels if label.box])
    return bool(len(sizes) and np.median(sizes.imag / sizes.real) > _MIN_HAIRLINE_ASPECT_RATIO)
