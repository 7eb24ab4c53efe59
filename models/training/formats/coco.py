"""COCO's JSON format for object detection and keypoints."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from facespace.models.training.formats.annotation import (
    KEYPOINT_COUNT,
    AnnotatedObject,
    ImageAnnotation,
    find_image_directory,
    report_errors,
    to_keypoints,
)
from facespace.models.training.labels import find_image_path

_KEYPOINT_PARTS = ("eye", "eye", "nose", "mouth", "mouth")


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat = 0
    height: FiniteFloat = 0


class _Category(BaseModel):
    id: int | str
    name: str
    keypoints: list[str] = []


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]  # x, y, width and height
    keypoints: list[FiniteFloat] = []  # x, y and visibility of each point; a visibility of 0 is "not labelled"
    iscrowd: bool = False


class _Document(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(path: Path) -> list[ImageAnnotation]:
    """Read the JSON file `path`."""
    with report_errors(path):
        document = _parse_document(path.read_text(encoding="utf-8-sig"))
        directory = find_image_directory(path, [image.file_name for image in document.images])
        categories = {category.id: category for category in document.categories}
        images = {
            image.id: ImageAnnotation(
                find_image_path(directory, image.file_name), size=(image.width, image.height) if image.width else None
            )
            for image in document.images
        }
        if len(images) < len(document.images):
            raise ValueError("two images have the same id")
        for index, annotation in enumerate(document.annotations):
            if annotation.image_id not in images or annotation.category_id not in categories:
                raise ValueError(f"annotations.{index} has an image_id or a category_id that is not defined")
            image = images[annotation.image_id]
            category = categories[annotation.category_id]
            if annotation.iscrowd:
                image.crowd_class_names.append(category.name)
            else:
                top_left = complex(*annotation.bbox[:2])
                bottom_right = top_left + complex(*annotation.bbox[2:])
                keypoints = _select_keypoints(annotation.keypoints, category.keypoints)
                image.objects.append(AnnotatedObject(top_left, bottom_right, keypoints, category.name))
    return list(images.values())


def _parse_document(text: str) -> _Document:
    try:
        return _Document.model_validate_json(text)
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"])) or "the top level"
        raise ValueError(f"invalid COCO JSON at {location}: {details['msg']}") from error


def _select_keypoints(values: list[float], names: list[str]) -> tuple[complex, ...]:
    """Return five labelled points in the order of `_KEYPOINT_PARTS`, which is assumed unless `names` give another."""
    if len(values) != 3 * KEYPOINT_COUNT or not all(values[2::3]):
        return ()
    points = to_keypoints(values, 3)
    parts = [next((part for part in _KEYPOINT_PARTS if part in name.lower()), "") for name in names]
    if not (points and any(parts)):
        return points
    if sorted(parts) != sorted(_KEYPOINT_PARTS):
        return ()
    order = sorted(range(KEYPOINT_COUNT), key=lambda index: _KEYPOINT_PARTS.index(parts[index]))
    return tuple(points[index] for index in order)
