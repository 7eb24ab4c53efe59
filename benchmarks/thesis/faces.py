"""Aligned face crops for the eigenface experiments, at the size that the thesis uses."""

import functools
from collections import defaultdict
from pathlib import Path

import numpy as np

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.core.arrays import Float64Array
from facespace.core.locate.locator import SearchParameters
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.training.labels import read_labels

SIDE_PX = 112


@functools.cache
def load_face_crops(directory: Path, person_count: int, image_index: int = 0) -> Float64Array:
    """Return crops (person_count, SIDE_PX, SIDE_PX) of the first people in `directory` with at least two images.

    `image_index` is 0 or 1, and selects each person's image.
    """
    locator = read_model(DEFAULT_MODEL_PATH).locator
    paths_by_person = defaultdict(list)
    for label in read_labels(directory):
        paths_by_person[label.person].append(label.image_path)
    image_paths = [paths[image_index] for paths in paths_by_person.values() if len(paths) > 1]
    crops = []
    for path in image_paths[:person_count]:
        result = DetectionResult.from_image(SourceImage(path.read_bytes()), locator, SearchParameters(min_confidence=0))
        image_centre = complex(*result.source_image.stored_size) / 2
        central_face = min(result.faces, key=lambda face: abs(face.pose.centre - image_centre))
        crops.append(result.extract_aligned_crops([central_face], SIDE_PX))
    return np.concatenate(crops, dtype=np.float64)
