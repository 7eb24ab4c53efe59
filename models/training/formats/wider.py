"""WIDER FACE's label file, and its two relabellings with five points.

| File | Line that starts an image | Line of a face |
|---|---|---|
| wider_face_*_bbx_gt.txt | `name`, then a line with the face count | x y width height, 6 attributes |
| label.txt (RetinaFace) | `# name` | x y width height, optionally 5 * (x y flag) and a score |
| labelv2.txt (SCRFD) | `# name width height` | x1 y1 x2 y2, optionally 5 * (x y flag) or an ignore flag |
"""

import dataclasses
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from facespace.models.training.formats.annotation import (
    KEYPOINT_COUNT,
    AnnotatedObject,
    ImageAnnotation,
    find_image_directory,
    parse_numbers,
    read_lines,
    report_errors,
    to_keypoints,
)
from facespace.models.training.labels import find_image_path

FILE_PATTERNS = ("wider_face_*_bbx_gt.txt", "label.txt", "labelv2.txt")
_HEADER_PATTERN = re.compile(r"#\s*(?P<name>.+?)(\s+(?P<width>\d+)\s+(?P<height>\d+))?")
_KEYPOINT_COLUMNS = slice(4, 4 + 3 * KEYPOINT_COUNT)

type _Lines = list[tuple[str, str]]


def read_wider(path: Path) -> list[ImageAnnotation]:
    """Read the label file `path`, whose first line determines its variant."""
    lines = read_lines(path)
    parse_lines = _parse_relabelled if lines and lines[0][1].startswith("#") else _parse_original
    images = list(parse_lines(lines))
    directory = find_image_directory(path, [name for name, _ in images])
    return [dataclasses.replace(image, path=find_image_path(directory, name)) for name, image in images]


def _parse_original(lines: _Lines) -> Iterator[tuple[str, ImageAnnotation]]:
    remaining_lines = iter(lines)
    for name_location, name in remaining_lines:
        if not name.strip("0 \t"):  # the placeholder row that follows a face count of 0
            continue
        count_location, count_text = next(remaining_lines, (name_location, ""))
        with report_errors(count_location):
            if not count_text.isdecimal():
                raise ValueError(f"expected the face count of {name!r}; found {count_text!r}")
            face_lines = list(islice(remaining_lines, min(int(count_text), len(lines))))
            if len(face_lines) != int(count_text):
                raise ValueError(f"the face count is {count_text}, but the file ends after {len(face_lines)}")
        yield name, ImageAnnotation(None, [_parse_face(*line, (4, 10), has_corners=False) for line in face_lines])


def _parse_relabelled(lines: _Lines) -> Iterator[tuple[str, ImageAnnotation]]:
    """Yield each image at its header. The lines that follow are appended to its `objects`."""
    image = ImageAnnotation(None)
    for location, text in lines:
        if header := _HEADER_PATTERN.fullmatch(text):
            size = (float(header["width"]), float(header["height"])) if header["width"] else None
            image = ImageAnnotation(None, size=size)
            yield header["name"], image
        else:
            column_counts = (4, 5, 19) if image.size else (4, 20)
            image.objects.append(_parse_face(location, text, column_counts, has_corners=bool(image.size)))


def _parse_face(location: str, text: str, column_counts: tuple[int, ...], *, has_corners: bool) -> AnnotatedObject:
    """Parse the line `text`. Its columns 3 and 4 are x2 and y2 if `has_corners` is true, else width and height."""
    with report_errors(location):
        values = parse_numbers(text.split())
        if len(values) not in column_counts:
            raise ValueError(f"the line has {len(values)} numbers; expected {' or '.join(map(str, column_counts))}")
    top_left = complex(*values[:2])
    bottom_right = complex(*values[2:4]) + (0 if has_corners else top_left)
    keypoints = to_keypoints(values[_KEYPOINT_COLUMNS], 3) if len(values) >= _KEYPOINT_COLUMNS.stop else ()
    return AnnotatedObject(top_left, bottom_right, keypoints)
