"""Parsing and validation of a dataset directory's labels.csv."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from facespace.core.errors import InvalidTrainingDataError
from facespace.core.face import MOUTH_CORNER_NAMES
from facespace.core.geometry.pose import LANDMARKS
from facespace.core.landmarks.layout import MOUTH_CORNERS, NOSE_TIP, PUPILS
from facespace.core.limits import DENSE_POINT_COLUMNS
from facespace.models.paths import is_regular_file

OCCLUDABLE_REGIONS = ("eyes", "mouth")
_DELIMITERS = ",;\t|"
_LANDMARK_COLUMNS = [f"{name}_{axis}" for name in LANDMARKS for axis in "xy"]
_BOX_COLUMNS = ["box_x1", "box_y1", "box_x2", "box_y2"]
_CORNER_COLUMNS = [f"{name}_{axis}" for name in MOUTH_CORNER_NAMES for axis in "xy"]
_NUMERIC_COLUMNS = {*_LANDMARK_COLUMNS, *_CORNER_COLUMNS, *DENSE_POINT_COLUMNS, *_BOX_COLUMNS, "yaw", "pitch"}
# Matches 1,204 and 1.204, whose separator may be a thousands separator. Coordinates are below 100,000 pixels.
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"\D?[1-9]\d?[.,]\d{3}")
_MAX_SWAPPED_FRACTION = 0.9


@dataclass(frozen=True)
class Label:
    """One row of labels.csv. It describes a face, or only names an image in a directory of backgrounds."""

    image_path: Path
    landmarks: tuple[complex, ...] | None  # in the order of LANDMARKS: either the two eyes or all four
    model_labelled: bool
    box: tuple[complex, ...] | None  # top-left and bottom-right corners
    yaw: float | None  # in degrees
    person: str = ""
    group: str = ""  # `facespace evaluate` reports metrics for each distinct value
    pitch: float | None = None  # in degrees
    occluded_region: str = ""  # one of OCCLUDABLE_REGIONS, or empty
    has_other_occlusion: bool = False  # part of the face is hidden, and it is unknown whether the eyes or mouth are
    mouth_corners: tuple[complex, ...] | None = None  # in the order of MOUTH_CORNER_NAMES
    dense_landmarks: tuple[complex, ...] | None = None  # in WFLW's order


def read_labels(directory: Path) -> list[Label]:
    """Read labels.csv in `directory`. The header is the first row with a `file` column; earlier rows are ignored."""
    path = directory / "labels.csv"
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InvalidTrainingDataError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InvalidTrainingDataError(f"{path} is not UTF-8; save it as CSV UTF-8") from error
    rows_by_line = dict(_iter_rows(path, lines))
    if not rows_by_line:
        raise InvalidTrainingDataError(f"{path} has no rows after the header")
    numeric_cells = (row[column] for row in rows_by_line.values() for column in row if column in _NUMERIC_COLUMNS)
    has_decimal_comma = any("," in cell and not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell) for cell in numeric_cells)
    decimal_separator = "," if has_decimal_comma else "."
    labels_by_line = {}
    for line_number, row in rows_by_line.items():
        try:
            labels_by_line[line_number] = _parse_label(directory, row, decimal_separator)
        except (ValueError, OSError) as error:
            raise InvalidTrainingDataError(f"{path}, line {line_number}: {error}") from error
    labels = list(labels_by_line.values())
    _check_coordinate_conventions(path, labels)
    _check_name_spellings(path, labels_by_line)
    return labels


def _iter_rows(path: Path, lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the 1-based line number on which each row starts, and the row's cells by column name."""
    line_number = 1
    try:
        header_index, delimiter, header = _find_header(path, lines)
        data_lines = (f"{line}\n" for line in lines[header_index + 1 :])
        # Without `strict`, all rows after an unclosed quote would be read as one cell.
        reader = csv.reader(data_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        line_number = header_index + 2
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InvalidTrainingDataError(
                    f"{path}, line {line_number}: the row has more cells than the header "
                    f"({len(cells)}; expected {len(header)})"
                )
            if any(cells):
                yield line_number, dict(zip(header, cells, strict=False))
            line_number = header_index + 2 + reader.line_num
    except csv.Error as error:
        raise InvalidTrainingDataError(f"{path}, line {line_number}: {error}; check the row's quotes") from error


def _check_coordinate_conventions(path: Path, labels: list[Label]) -> None:
    """Reject normalised coordinates and swapped eyes. Each such row is valid alone, but training would fail."""
    points = [point for label in labels for point in (*(label.landmarks or ()), *(label.box or ()))]
    if points and all(max(point.real, point.imag) <= 1 for point in points):
        raise InvalidTrainingDataError(f"{path} has no coordinate above 1; use pixels, not fractions of the image size")
    landmark_sets = [label.landmarks for label in labels if label.landmarks]
    if sum(map(has_swapped_eyes, landmark_sets)) > _MAX_SWAPPED_FRACTION * len(landmark_sets):
        raise InvalidTrainingDataError(
            f"{path} has the eyes swapped; right_eye is the subject's right eye, with the smaller x on an upright face"
        )


def _check_name_spellings(path: Path, labels_by_line: dict[int, Label]) -> None:
    """Reject names that are equal after normalisation, such as Ann and ann, which may be one person or two."""
    first_spellings: dict[tuple[str, str], str] = {}
    for line_number, label in labels_by_line.items():
        for column, name in (("person", label.person), ("group", label.group)):
            if not name:
                continue
            normalised_name = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
            first_spelling = first_spellings.setdefault((column, normalised_name), name)
            if first_spelling != name:
                raise InvalidTrainingDataError(
                    f"{path}, line {line_number}: {column} is {name!r}, but {first_spelling!r} above; "
                    "use one spelling for each name"
                )


def has_swapped_eyes(landmarks: tuple[complex, ...]) -> bool:
    """Return whether the eyes in `landmarks` are swapped. Without a mouth, the face is assumed to be upright."""
    right_eye, left_eye, *nose_and_mouth = landmarks
    down_direction = nose_and_mouth[-1] - (right_eye + left_eye) / 2 if nose_and_mouth else 1j
    return (down_direction * (left_eye - right_eye).conjugate()).imag < 0


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's index in `lines`, its delimiter and its normalised column names."""
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
            if "file" in header:
                duplicates = {name for name in header if name and header.count(name) > 1}
                if duplicates:
                    raise InvalidTrainingDataError(f"{path} has more than one column named {min(duplicates)}")
                return index, delimiter, header
    raise InvalidTrainingDataError(f"{path} has no header row with a `file` column")


def _parse_label(directory: Path, row: dict[str, str], decimal_separator: str) -> Label:
    filename = row.get("file", "")
    image_path = find_image_path(directory, filename)
    if not image_path:
        raise ValueError(f"image file {filename!r} does not exist" if filename else "the `file` cell is empty")
    dense_landmarks = _parse_points(row, DENSE_POINT_COLUMNS, decimal_separator)
    mouth_corners = _parse_points(row, _CORNER_COLUMNS, decimal_separator)
    eyes = _parse_points(row, _LANDMARK_COLUMNS[:4], decimal_separator)
    if dense_landmarks:
        mouth_corners = mouth_corners or tuple(dense_landmarks[index] for index in MOUTH_CORNERS)
        eyes = eyes or tuple(dense_landmarks[index] for index in PUPILS)
    if mouth_corners and not any(row.get(column) for column in _LANDMARK_COLUMNS[6:]):
        nose = _parse_points(row, _LANDMARK_COLUMNS[4:6], decimal_separator) or dense_landmarks[NOSE_TIP : NOSE_TIP + 1]
        nose_and_mouth = nose and (*nose, sum(mouth_corners) / 2)
    else:
        nose_and_mouth = _parse_points(row, _LANDMARK_COLUMNS[4:], decimal_separator)
    if nose_and_mouth and not eyes:
        raise ValueError("the nose and mouth are labelled but the eyes are not")
    if eyes and (nose_and_mouth[1] == sum(eyes) / 2 if nose_and_mouth else eyes[0] == eyes[1]):
        raise ValueError("the landmarks coincide; leave the cells empty for missing landmarks")
    box = _parse_points(row, _BOX_COLUMNS, decimal_separator)
    if box and not (box[0].real < box[1].real and box[0].imag < box[1].imag):
        raise ValueError("box_x2 and box_y2 must be greater than box_x1 and box_y1")
    landmark_source = row.get("points_by", "").lower()
    if landmark_source not in ("", "people", "model"):
        raise ValueError(f"points_by is {landmark_source!r}; use `people` or `model`")
    occluded_region = row.get("covered", "").lower()
    if occluded_region not in ("", "other", *OCCLUDABLE_REGIONS):
        raise ValueError(f"covered is {occluded_region!r}; use `eyes`, `mouth` or `other`, or leave it empty")
    return Label(
        image_path=image_path,
        landmarks=eyes + nose_and_mouth or None,
        model_labelled=landmark_source == "model",
        box=box or None,
        yaw=_parse_angle(row, "yaw", decimal_separator),
        person=unicodedata.normalize("NFC", row.get("person", "")),
        group=unicodedata.normalize("NFC", row.get("group", "")),
        pitch=_parse_angle(row, "pitch", decimal_separator),
        occluded_region=occluded_region if occluded_region in OCCLUDABLE_REGIONS else "",
        has_other_occlusion=occluded_region == "other",
        mouth_corners=mouth_corners or None,
        dense_landmarks=dense_landmarks or None,
    )


def _parse_angle(row: dict[str, str], column: str, decimal_separator: str) -> float | None:
    angle = _parse_number(row, column, decimal_separator) if row.get(column) else None
    if angle is not None and abs(angle) > 180:
        raise ValueError(f"{column} is {angle:g}; expected -180 to 180 degrees, where 0 is frontal")
    return angle


def find_image_path(directory: Path, filename: str) -> Path | None:
    """Find `filename` in `directory` under any Unicode normalisation. macOS often stores file names as NFD."""
    posix_name = filename.replace("\\", "/")
    for candidate in (posix_name, *(unicodedata.normalize(form, posix_name) for form in ("NFC", "NFD"))):
        path = directory / candidate
        if is_regular_file(path):
            return path
    return None


def _parse_points(row: dict[str, str], columns: list[str], decimal_separator: str) -> tuple[complex, ...]:
    """Parse consecutive pairs of `columns` as x + y * 1j. Returns an empty tuple if all of the cells are empty."""
    if not any(row.get(column) for column in columns):
        return ()
    values = [_parse_number(row, column, decimal_separator) for column in columns]
    return tuple(map(complex, values[::2], values[1::2], strict=True))


def _parse_number(row: dict[str, str], column: str, decimal_separator: str) -> float:
    """Parse a finite number with a decimal point or a decimal comma.

    A separator that could be a thousands separator is rejected unless it is the file's `decimal_separator`.
    """
    cell = row.get(column, "")
    if ("," in cell and "." in cell) or (_AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell) and decimal_separator not in cell):
        raise ValueError(f"{column} is {cell!r}; write numbers with a decimal point and no thousands separator")
    try:
        value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{column} is {cell!r}, which is not a number")
    return value
