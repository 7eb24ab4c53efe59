"""Run a face detector on labelled images, or on transformed copies of them.

A `Detector` maps an encoded image to faces in the JSON format of `locate`, so it can also wrap another product.
Points and sizes are complex numbers in pixels: `x + 1j * y` and `width + 1j * height`.
"""

import cmath
import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from facespace.app.imaging.decode import SourceImage, read_grey_image
from facespace.models.training.formats.reader import read_dataset_labels
from facespace.models.training.labels import Label

type DetectionRecord = dict[str, Any]
type Detector = Callable[[bytes], list[DetectionRecord]]

SCALE_PER_EYE_DISTANCE = 2.5  # The ratio of a face's `scale` to its interocular distance.


@dataclass(frozen=True)
class Transform:
    """An anticlockwise rotation by `degrees` about the image centre, followed by scaling by `zoom`."""

    degrees: float = 0
    zoom: float = 1


@dataclass(frozen=True)
class Detections:
    """The faces detected in a transformed image, and the labels of the original image."""

    labels: list[Label]
    faces: list[DetectionRecord]
    original_size: complex  # The size of the image after its EXIF orientation is applied.
    transformed_size: complex  # The size of the image that the detector received.
    transform: Transform

    def transform_point(self, point: complex) -> complex:
        """Map `point` from the original image to the transformed image."""
        scale_rotation = cmath.rect(self.transform.zoom, -math.radians(self.transform.degrees))
        return self.transformed_size / 2 + scale_rotation * (point - self.original_size / 2)

    def drop_small_labels(self, get_min_face: Callable[[int, int], float]) -> Self:
        """Return a copy without the labels smaller than `get_min_face(width, height)` px in the transformed image."""
        min_face = get_min_face(round(self.transformed_size.real), round(self.transformed_size.imag))
        min_scale = min_face / self.transform.zoom
        return replace(self, labels=[label for label in self.labels if compute_label_scale(label) >= min_scale])


def read_labels_by_image(directory: Path) -> dict[Path, list[Label]]:
    """Read the labels of the dataset `directory` and group them by image path."""
    labels_by_image = defaultdict(list)
    for label in read_dataset_labels(directory, read_grey_image):
        labels_by_image[label.image_path].append(label)
    return dict(labels_by_image)


def compute_label_scale(label: Label) -> float:
    """Return the face size in pixels from the eyes of `label`, else its box width, else infinity."""
    if label.landmarks:
        return SCALE_PER_EYE_DISTANCE * abs(label.landmarks[1] - label.landmarks[0])
    return (label.box[1] - label.box[0]).real if label.box else math.inf


def generate_rotations() -> Iterator[Transform]:
    """Yield an infinite sequence of random rotations, with a fixed seed."""
    rng = np.random.default_rng(1)
    while True:
        yield Transform(rng.uniform(-180, 180))


def generate_rotations_with_zoom() -> Iterator[Transform]:
    """Yield an infinite sequence of random rotations with a `zoom` in [0.7, 1), with a fixed seed."""
    rng = np.random.default_rng(1)
    while True:
        yield Transform(rng.uniform(-180, 180), rng.uniform(0.7, 1))


def read_rgb_image(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def run_detector(
    detector: Detector, content: bytes, labels: list[Label], transform: Transform | None = None
) -> Detections:
    """Run `detector` on the encoded image `content`. If `transform` is None, the file is not re-encoded."""
    source_image = SourceImage(content)
    # Without a transform only the size is needed, so a reduced greyscale decode suffices.
    decoded = source_image.decode("RGB", 1) if transform else source_image.decode("L", 8)
    size = complex(decoded.width, decoded.height)
    if not transform:
        return Detections(labels, detector(content), size, size, Transform())
    image = decoded.image.rotate(transform.degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="gray")
    image = image.resize([round(side * transform.zoom) for side in image.size], Image.Resampling.LANCZOS)
    return Detections(labels, detector(encode_jpeg(image)), size, complex(*image.size), transform)


def detect_in_dataset(
    detector: Detector, directory: Path, transforms: Iterator[Transform] | None = None
) -> Iterator[Detections]:
    """Yield the detections for each image in `directory`, after applying the next of `transforms` to it."""
    for path, labels in read_labels_by_image(directory).items():
        yield run_detector(detector, path.read_bytes(), labels, next(transforms) if transforms else None)


def parse_point(fields: dict[str, Any]) -> complex:
    """Return the `x` and `y` members of the JSON object `fields` as x + 1j * y."""
    return complex(fields["x"], fields["y"])
