"""Compute the templates of a set of images with a locator and a matcher, without the service."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from facespace.app.imaging.decode import read_grey_image
from facespace.app.imaging.selection import find_quality_error
from facespace.core.arrays import UInt8Array
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import Locator, SearchParameters
from facespace.core.match.face_crops import FaceCrops, extract_crop
from facespace.core.match.matcher import Matcher, Templates
from facespace.models.training.labels import read_labels

type TemplatesByImage = dict[int, Templates]  # By image index. An image without a usable face has no entry.
type ImageIndices = list[int]  # The images of one person.


def crop_largest_faces(locator: Locator, grey_images: Iterable[UInt8Array]) -> tuple[FaceCrops, list[int]]:
    """Return the crop of each image's largest face, if it passes the quality check, and those images' indices."""
    crops = []
    faces = []
    image_indices = []
    for image_index, grey_image in enumerate(grey_images):
        pyramid = Pyramid.from_images([grey_image])
        for face in locator.locate(pyramid, SearchParameters(max_faces=1)):
            if not find_quality_error(face):
                crops.append(extract_crop(pyramid, face))
                faces.append(face)
                image_indices.append(image_index)
    return FaceCrops.from_faces(np.array(crops), faces), image_indices


def compute_image_templates(locator: Locator, matcher: Matcher, grey_images: Iterable[UInt8Array]) -> TemplatesByImage:
    """Return the template of the largest face in each of `grey_images`, which have shape (height, width)."""
    face_crops, image_indices = crop_largest_faces(locator, grey_images)
    return dict(zip(image_indices, matcher.compute_templates(face_crops), strict=True))


def compute_dataset_templates(
    locator: Locator, matcher: Matcher, directory: Path
) -> tuple[TemplatesByImage, list[ImageIndices]]:
    """Return the templates of the images in the labels.csv of `directory`, and the image indices of each person."""
    labels = read_labels(directory)
    templates = compute_image_templates(locator, matcher, (read_grey_image(label.image_path) for label in labels))
    return templates, group_indices_by_person(label.person for label in labels)


def group_indices_by_person(names: Iterable[str]) -> list[ImageIndices]:
    """Return one list of indices into `names` for each distinct name, in order of first occurrence."""
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[name].append(index)
    return list(indices_by_name.values())
