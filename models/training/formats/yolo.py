"""YOLO's format: one text file per image, with a line `class x y width height` per object, in fractions of the image.

Five keypoints may follow, as (x, y) or as (x, y, visibility). An image without a text file has no objects.
"""

from pathlib import Path

import yaml

from facespace.core.errors import InvalidTrainingDataError
from facespace.models.paths import is_regular_file
from facespace.models.training.formats.annotation import (
    IMAGE_SUFFIXES,
    KEYPOINT_COUNT,
    AnnotatedObject,
    ImageAnnotation,
    list_files,
    parse_numbers,
    read_lines,
    report_errors,
    to_keypoints,
)

_COLUMN_COUNTS = (5, 5 + 2 * KEYPOINT_COUNT, 5 + 3 * KEYPOINT_COUNT)
_SPLIT_NAMES = {"train", "val", "valid", "test"}
_MAX_BOX_FRACTION = 1.5  # a box may extend beyond the image, but a larger value is in pixels


def read_yolo(directory: Path) -> list[ImageAnnotation]:
    """Read the labels of the images in and below `directory`. Return an empty list if none has a label file."""
    directory = directory.absolute()
    image_paths = [path for path in list_files(directory, "**/*") if path.suffix.lower() in IMAGE_SUFFIXES]
    label_paths = {path: label_path for path in image_paths if (label_path := _find_label_path(path))}
    if not label_paths:
        return []
    splits = _SPLIT_NAMES & {part for path in image_paths for part in path.relative_to(directory).parts}
    if len(splits) > 1:
        raise InvalidTrainingDataError(
            f"{directory} has the splits {', '.join(sorted(splits))}; pass the image directory of one of them"
        )
    class_names = _read_class_names([directory, next(iter(label_paths.values())).parent, *directory.parents[:2]])
    objects = {
        path: [_parse_object(*line, class_names) for line in read_lines(label_path)]
        for path, label_path in label_paths.items()
    }
    return [ImageAnnotation(path, objects.get(path, []), is_normalised=True) for path in image_paths]


def _find_label_path(image_path: Path) -> Path | None:
    """Return the text file beside `image_path`, or at the path in which `labels` replaces the last `images`."""
    path = image_path.with_suffix(".txt")
    mirrored_paths = [
        parent.with_name("labels") / path.relative_to(parent) for parent in path.parents if parent.name == "images"
    ]
    return next(filter(is_regular_file, [*mirrored_paths[:1], path]), None)


def _read_class_names(directories: list[Path]) -> dict[str, str]:
    """Return the class names by index, from the first of `directories` that has a file of them."""
    for directory in directories:
        for path in list_files(directory, "*.y*ml"):
            with report_errors(path):
                try:
                    config = yaml.safe_load(path.read_bytes())
                except yaml.YAMLError as error:
                    raise ValueError(" ".join(str(error).split())) from error
            match config:
                case {"names": dict(names)}:
                    return {str(index): str(name) for index, name in names.items()}
                case {"names": list(names)}:
                    return {str(index): str(name) for index, name in enumerate(names)}
        if paths := list_files(directory, "classes.txt") + list_files(directory, "*.names"):
            return {str(index): name for index, (_, name) in enumerate(read_lines(paths[0]))}
    return {}


def _parse_object(location: str, text: str, class_names: dict[str, str]) -> AnnotatedObject:
    with report_errors(location):
        values = parse_numbers(text.split())
        if len(values) not in _COLUMN_COUNTS:
            raise ValueError(
                f"the line has {len(values)} numbers; expected 5 (class and box), or 15 or 20 with five keypoints"
            )
        if not all(0 <= value <= _MAX_BOX_FRACTION for value in values[1:5]):
            raise ValueError(f"the box is {values[1:5]}; expected fractions of the image's width and height")
        class_index = f"{values[0]:g}"
        if class_names and class_index not in class_names:
            raise ValueError(f"the class is {class_index}; expected one of {', '.join(class_names)}")
    centre = complex(*values[1:3])
    size = complex(*values[3:5])
    keypoint_values = values[5:]
    stride = len(keypoint_values) // KEYPOINT_COUNT
    is_labelled = stride == 2 or (stride == 3 and all(keypoint_values[2::3]))
    keypoints = to_keypoints(keypoint_values, stride) if is_labelled else ()
    return AnnotatedObject(centre - size / 2, centre + size / 2, keypoints, class_names.get(class_index, class_index))
