"""Detection of a dataset's label format, and conversion of the published formats to `Label`."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from facespace.core.arrays import UInt8Array
from facespace.core.errors import InvalidTrainingDataError
from facespace.models.paths import is_regular_file, path_exists
from facespace.models.training.formats import wider
from facespace.models.training.formats.annotation import AnnotatedObject, ImageAnnotation, list_files, report_errors
from facespace.models.training.formats.coco import read_coco
from facespace.models.training.formats.voc import read_voc
from facespace.models.training.formats.yolo import read_yolo
from facespace.models.training.labels import Label, has_swapped_eyes, read_labels

_LABEL_DIRECTORY_PATTERNS = ("", "annotations/", "wider_face_split/")
_FACE_CLASS_PATTERN = re.compile(r"(?<!sur)face|mask", re.IGNORECASE)


def read_dataset_labels(path: Path, read_image: Callable[[Path], UInt8Array]) -> list[Label]:
    """Read the labels of the dataset at `path`: a directory in any supported format, or a COCO or WIDER label file.

    `read_image` supplies the size of each image in a published format. Such a dataset is often downloaded in part, so
    its missing images are skipped, and counted on standard error.
    """
    with report_errors(path):
        if path.name == "labels.csv" or path_exists(path / "labels.csv"):
            return read_labels(path if path.is_dir() else path.parent)
        images = _read_annotations(path)
    face_classes = _select_face_classes(path, images)
    usable_images = {
        image.path: image for image in images if image.path and face_classes.isdisjoint(image.crowd_class_names)
    }
    if not usable_images:
        raise InvalidTrainingDataError(f"none of the {len(images)} images that {path} labels exists and is usable")
    if skipped_count := len(images) - len(usable_images):
        message = f"{path}: skipped {skipped_count} of {len(images)} images, which are missing, repeated or `iscrowd`"
        tqdm.write(message, sys.stderr)
    labels = []
    for image_path, image in usable_images.items():
        size = _read_coordinate_scale(image_path, image, read_image)
        faces = [face for face in image.objects if face.class_name in face_classes and _has_area(face)]
        labels += [_to_label(image_path, face, size) for face in faces] or [Label(image_path, None, False, None, None)]
    return labels


def _read_annotations(path: Path) -> list[ImageAnnotation]:
    if is_regular_file(path):
        return read_coco(path) if path.suffix.lower() == ".json" else wider.read_wider(path)
    for prefix in _LABEL_DIRECTORY_PATTERNS:
        if xml_paths := list_files(path, f"{prefix}*.xml"):
            return read_voc(xml_paths)
    label_paths = [
        label_path
        for prefix in _LABEL_DIRECTORY_PATTERNS
        for pattern in ("*.json", *wider.FILE_PATTERNS)
        for label_path in list_files(path, prefix + pattern)
    ]
    if images := read_yolo(path):
        return images
    if len(label_paths) > 1:
        names = ", ".join(map(str, label_paths[:4]))
        raise InvalidTrainingDataError(f"{path} has {len(label_paths)} label files; pass one of them: {names}")
    if not label_paths:
        raise InvalidTrainingDataError(f"{path} has no labels.csv, and no labels in COCO, VOC, WIDER or YOLO format")
    return _read_annotations(label_paths[0])


def _select_face_classes(path: Path, images: list[ImageAnnotation]) -> set[str]:
    """Return the only class in `images`, or else the classes whose names refer to a face or a mask."""
    names = {instance.class_name for image in images for instance in image.objects}
    face_names = set(filter(_FACE_CLASS_PATTERN.search, names)) if len(names) > 1 else names
    if names and not face_names:
        raise InvalidTrainingDataError(
            f"{path} has the classes {', '.join(sorted(names)[:10])}; name the class of faces `face`"
        )
    return face_names


def _read_coordinate_scale(
    image_path: Path, image: ImageAnnotation, read_image: Callable[[Path], UInt8Array]
) -> tuple[int, int]:
    """Return the factors that convert x and y in `image` to pixels, after checking the size that it states."""
    if not (image.is_normalised or image.size):
        return 1, 1
    height, width = read_image(image_path).shape
    if image.size and image.size != (width, height):
        raise InvalidTrainingDataError(
            f"{image_path} is {width}x{height} px as displayed, but its labels are for "
            f"{image.size[0]:g}x{image.size[1]:g} px; it was resized, or labelled without its EXIF orientation"
        )
    return (width, height) if image.is_normalised else (1, 1)


def _has_area(face: AnnotatedObject) -> bool:
    size = face.bottom_right - face.top_left
    return size.real > 0 and size.imag > 0


def _to_label(image_path: Path, face: AnnotatedObject, scale: tuple[int, int]) -> Label:
    top_left, bottom_right, *keypoints = (
        complex(scale[0] * point.real, scale[1] * point.imag)
        for point in (face.top_left, face.bottom_right, *face.keypoints)
    )
    box = (top_left, bottom_right)
    if not keypoints or sum(keypoints[:2]) == sum(keypoints[3:]):
        return Label(image_path, None, False, box, None)
    first_eye, second_eye, nose, *corners = keypoints
    mouth = sum(corners) / 2
    # Datasets disagree on whether "left" is the subject's or the viewer's, so the geometry decides.
    if has_swapped_eyes((first_eye, second_eye, nose, mouth)):
        first_eye, second_eye = second_eye, first_eye
    if has_swapped_eyes((*corners, 2 * mouth - (first_eye + second_eye) / 2)):
        corners.reverse()
    return Label(image_path, (first_eye, second_eye, nose, mouth), False, box, None, mouth_corners=tuple(corners))
