"""Loading of the training directories into one image pyramid."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from facespace.core.arrays import BoolArray, ComplexArray, Float64Array, IndexArray, UInt8Array
from facespace.core.geometry.pose import compute_poses_from_landmarks
from facespace.core.geometry.pyramid import Pyramid
from facespace.models.training.diagrams import draw_diagram
from facespace.models.training.faces import (
    Faces,
    complete_landmarks,
    compute_attributes,
    compute_box,
    compute_label_weights,
)
from facespace.models.training.formats.reader import read_dataset_labels
from facespace.models.training.labels import Label

type ImageReader = Callable[[Path], UInt8Array]

_CROP_RADIUS = 1.75  # extent of the retained region on each side of a face centre, in face sides
_MIN_DOWNSAMPLED_FACE_PX = 96  # a face image is halved while its smallest face remains at least this large
_MAX_ANNOTATED_IMAGE_PIXELS = 2_000_000  # a fully annotated image is halved until it is within this limit
_ANNOTATED_IMAGES_PER_DIAGRAM = 10
# Every nth image is held out for validation.
_FACE_VALIDATION_INTERVAL = 30
_ANNOTATED_VALIDATION_INTERVAL = 12
_ANNOTATED_WEIGHT_FACTOR = 2  # faces in fully annotated images are as difficult as real inputs, so they weigh more
# The sampling weight of a face rises linearly from nearly 0 to 1 between these two scales.
_ZERO_WEIGHT_FACE_PX = 7
_FULL_WEIGHT_FACE_PX = 28


@dataclass(frozen=True)
class Dataset:
    faces: Faces  # sorted by image index
    annotated_indices: IndexArray  # the images in which every face is labelled, including images without faces

    def split_validation(self) -> tuple[Dataset, Dataset]:
        """Return the training set and the validation set."""
        is_validation = np.arange(len(self.faces.pyramid.octaves)) % _FACE_VALIDATION_INTERVAL == 0
        is_validation[self.annotated_indices] = (
            np.arange(len(self.annotated_indices)) % _ANNOTATED_VALIDATION_INTERVAL == 0
        )
        return self._select_images(~is_validation), self._select_images(is_validation)

    def _select_images(self, image_mask: BoolArray) -> Dataset:
        faces = self.faces.take(image_mask[self.faces.image_indices])
        return Dataset(faces, self.annotated_indices[image_mask[self.annotated_indices]])


def load_dataset(
    face_directories: Sequence[Path],
    annotated_directories: Sequence[Path],
    read_image: ImageReader,
    *,
    add_diagrams: bool = False,
) -> Dataset:
    """Load the labels and images of all directories, decoding each image with `read_image`.

    In `annotated_directories`, every face is labelled, and a row without landmarks or a box is an image without faces.
    `add_diagrams` appends synthetic images without faces, which are the same in every run.
    """
    images: list[UInt8Array] = []
    face_rows = []
    annotated_indices = []
    for directory_index, directory in enumerate([*face_directories, *annotated_directories]):
        is_fully_annotated = directory_index >= len(face_directories)
        labels = read_dataset_labels(directory, read_image)
        faces_by_image: dict[Path, list[tuple[Label, Float64Array]]] = defaultdict(list)
        for label, weights in zip(labels, compute_label_weights(labels), strict=True):
            image_faces = faces_by_image[label.image_path]  # also registers an image without faces
            if label.landmarks or label.box or not is_fully_annotated:
                image_faces.append((label, weights))
        for path, image_faces in tqdm(faces_by_image.items(), f"reading {directory.name}", unit="image"):
            image = read_image(path)
            image_index = len(images)
            image_landmarks = np.array([complete_landmarks(label, image.shape) for label, _ in image_faces])
            if is_fully_annotated:
                annotated_indices.append(image_index)
                region, origin, octave = _select_full_frame(image)
            else:
                region, origin, octave = select_face_region(image, image_landmarks)
            for (label, weights), face_landmarks in zip(image_faces, image_landmarks, strict=True):
                region_landmarks = (face_landmarks - origin) / 2**octave
                region_box = (compute_box(label, face_landmarks) - [origin, 0]) / 2**octave
                face_attributes = compute_attributes(label, face_landmarks)
                face_rows.append((image_index, directory_index, region_landmarks, region_box, face_attributes, weights))
            images.append(Pyramid.from_images([region]).get_octave(octave).copy())
    rng = np.random.default_rng(0)
    for _ in range(len(annotated_indices) // _ANNOTATED_IMAGES_PER_DIAGRAM if add_diagrams else 0):
        annotated_indices.append(len(images))
        images.append(draw_diagram(rng))
    image_indices, directory_indices, landmarks, boxes, attributes, label_weights = map(
        np.array, zip(*face_rows, strict=True)
    )
    poses = compute_poses_from_landmarks(landmarks)
    sampling_weights = np.interp(abs(poses[:, 1]), (_ZERO_WEIGHT_FACE_PX, _FULL_WEIGHT_FACE_PX), (1e-9, 1))
    # Make the total weight of each directory the square root of its size.
    sampling_weights *= np.bincount(directory_indices, sampling_weights)[directory_indices] ** -0.5
    sampling_weights[directory_indices >= len(face_directories)] *= _ANNOTATED_WEIGHT_FACTOR
    pyramid = Pyramid.from_images(images)
    faces = Faces(pyramid, image_indices, poses, sampling_weights, landmarks, boxes, attributes, label_weights)
    return Dataset(faces, np.array(annotated_indices, np.int64))


def _select_full_frame(image: UInt8Array) -> tuple[UInt8Array, complex, int]:
    """Return `image`, its origin, and the first octave that is within `_MAX_ANNOTATED_IMAGE_PIXELS`."""
    return image, 0, max(0, int(np.ceil(np.log2(image.size / _MAX_ANNOTATED_IMAGE_PIXELS) / 2)))


def select_face_region(image: UInt8Array, landmarks: ComplexArray) -> tuple[UInt8Array, complex, int]:
    """Return the region of `image` around `landmarks` (n, 4), its origin, and the coarsest usable octave."""
    centres, scale_rotations = compute_poses_from_landmarks(landmarks).T
    scales = abs(scale_rotations)
    radii = _CROP_RADIUS * scales
    max_xy = np.array(image.shape[::-1]) - 1
    left, top = np.clip([min(centres.real - radii), min(centres.imag - radii)], 0, max_xy).astype(int)
    right, bottom = np.clip([max(centres.real + radii), max(centres.imag + radii)], 0, max_xy).astype(int) + 1
    octave = max(0, int(np.log2(min(scales) / _MIN_DOWNSAMPLED_FACE_PX)))
    return image[top:bottom, left:right], complex(left, top), octave
