"""Thesis 7.4: the images and tolerances on which the two-stage and exhaustive searches are compared."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from facespace.app.evaluation.detections import read_labels_by_image
from facespace.core.face import Face
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters

SEARCH = SearchParameters(min_face=64, max_angle=45)
AGREEMENT_TOLERANCES = {"position, px": 2, "angle, degrees": 2, "scale, %": 5}

_MAX_ROTATION_DEGREES = 30


def load_rotated_images(directory: Path) -> Iterator[Pyramid]:
    """Yield each labelled image in `directory`, rotated by a seeded random angle."""
    rng = np.random.default_rng(1)
    for path in read_labels_by_image(directory):
        angle = rng.uniform(-_MAX_ROTATION_DEGREES, _MAX_ROTATION_DEGREES)
        image = open_grey_image(path).rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="gray")
        yield build_pyramid(image)


def compute_pose_differences(faces: list[Face], other_faces: list[Face]) -> tuple[float, float, float]:
    """Compare the largest of `faces` and of `other_faces`, in the units of `AGREEMENT_TOLERANCES`.

    The differences are infinite if either list is empty.
    """
    if not faces or not other_faces:
        return np.inf, np.inf, np.inf
    pose = faces[0].pose
    other_pose = other_faces[0].pose
    return (
        abs(pose.centre - other_pose.centre),
        abs(pose.angle - other_pose.angle),
        100 * abs(pose.scale / other_pose.scale - 1),
    )


def open_grey_image(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("L")


def build_pyramid(image: Image.Image) -> Pyramid:
    return Pyramid.from_images([np.asarray(image)])
