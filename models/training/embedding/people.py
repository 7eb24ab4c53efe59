"""Loading the `--people` directories as aligned patches."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from facespace.core.arrays import BoolArray, IndexArray, UInt8Array
from facespace.core.errors import InvalidTrainingDataError
from facespace.core.face import Face
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import Locator, SearchParameters
from facespace.core.match.embedding import extract_input_patches
from facespace.core.match.face_crops import FaceCrops, extract_crop
from facespace.models.training.dataset import ImageReader
from facespace.models.training.embedding.augment import MARGIN_PX, STORED_PX
from facespace.models.training.labels import Label, read_labels

_HELD_OUT_PERCENT = 5  # of the named people
_HELD_OUT_UNNAMED_PERCENT = 50


@dataclass(frozen=True)
class People:
    """Aligned faces. A face without a name is taken to be the only one of its person."""

    patches: UInt8Array  # (n, STORED_PX, STORED_PX)
    identities: IndexArray  # (n,), numbered from 0
    is_held_out: BoolArray  # (n,), the same for all faces of one person

    def take(self, rows: BoolArray | IndexArray) -> People:
        identities = np.unique(self.identities[rows], return_inverse=True)[1]
        return People(self.patches[rows], identities, self.is_held_out[rows])


def read_people_labels(directories: Sequence[Path]) -> list[Label]:
    """Return all rows of `directories`. The same name in two directories is one person."""
    return [label for directory in directories for label in read_labels(directory)]


def count_people(labels: Sequence[Label]) -> int:
    """Return the number of people who have at least two images in `labels`."""
    image_counts = Counter(label.person for label in labels if label.person)
    return sum(count > 1 for count in image_counts.values())


def load_people(locator: Locator, labels: Sequence[Label], read_image: ImageReader) -> People:
    """Align the faces of `labels` as `locator` frames them. Faces that it does not find are omitted."""
    patches = np.empty((len(labels), STORED_PX, STORED_PX), np.uint8)
    names: list[str] = []
    held_out_percents = []
    for index, label in enumerate(tqdm(labels, "reading people", unit="image")):
        pyramid = Pyramid.from_images([read_image(label.image_path)])
        face = _select_labelled_face(locator.locate(pyramid, SearchParameters()), label)
        if face:
            face_crops = FaceCrops.from_faces(extract_crop(pyramid, face)[None], [face])
            patches[len(names)] = np.rint(extract_input_patches(face_crops, margin_px=MARGIN_PX)[0])
            names.append(label.person or f"\0{index}")
            held_out_percents.append(_HELD_OUT_PERCENT if label.person else _HELD_OUT_UNNAMED_PERCENT)
    if 2 * len(names) < len(labels):
        raise InvalidTrainingDataError(
            f"the locator finds only {len(names)} of the {len(labels)} faces in --people; check their labels, "
            "or train a better locator"
        )
    name_hashes = np.array([zlib.crc32(name.encode()) for name in names])
    identities = np.unique(names, return_inverse=True)[1]
    return People(patches[: len(names)], identities, name_hashes % 100 < np.array(held_out_percents))


def _select_labelled_face(faces: list[Face], label: Label) -> Face | None:
    """Return the first of `faces` at the position in `label`, or the first of all if `label` has no position."""
    points = label.landmarks or label.box
    if points:
        centre = sum(points) / len(points)
        faces = [face for face in faces if abs(face.pose.centre - centre) < face.pose.scale / 2]
    return faces[0] if faces else None
