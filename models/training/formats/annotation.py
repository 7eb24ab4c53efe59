"""The records that every label format is parsed into, and the parsing that the formats share."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from facespace.core.errors import InvalidTrainingDataError
from facespace.models.paths import is_regular_file
from facespace.models.training.labels import find_image_path

KEYPOINT_COUNT = 5  # two eyes, the nose tip and two mouth corners
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".bmp", ".tif", ".tiff"}


@dataclass(frozen=True)
class AnnotatedObject:
    top_left: complex
    bottom_right: complex
    keypoints: tuple[complex, ...] = ()  # KEYPOINT_COUNT points, or none
    class_name: str = "face"


@dataclass(frozen=True)
class ImageAnnotation:
    path: Path | None  # None if the image file does not exist
    objects: list[AnnotatedObject] = field(default_factory=list)
    size: tuple[float, float] | None = None  # the width and height that the label file states
    is_normalised: bool = False  # whether coordinates are fractions of the width and height, instead of pixels
    crowd_class_names: list[str] = field(default_factory=list)  # classes with instances that have no box of their own


@contextmanager
def report_errors(location: object) -> Iterator[None]:
    """Convert the errors of reading and parsing a file to `InvalidTrainingDataError`, prefixed with `location`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InvalidTrainingDataError(f"{location} is not UTF-8") from error
    except (ValueError, OSError, SyntaxError) as error:  # an XML parse error is a SyntaxError
        raise InvalidTrainingDataError(f"{location}: {error}") from error


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Return the location, for `report_errors`, and the stripped text of each non-blank line of `path`."""
    with report_errors(path):
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    return [(f"{path}, line {number}", line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def parse_numbers(tokens: Iterable[str]) -> list[float]:
    """Parse `tokens` as finite numbers, or raise `ValueError`."""
    numbers = list(map(float, tokens))
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"expected finite numbers; found {numbers}")
    return numbers


def to_keypoints(values: list[float], stride: int) -> tuple[complex, ...]:
    """Convert `values`, which has x and y at every `stride`. Points that are all negative mean "not labelled"."""
    points = tuple(map(complex, values[::stride], values[1::stride], strict=True))
    return () if all(point.real < 0 and point.imag < 0 for point in points) else points


def find_image_directory(label_path: Path, filenames: list[str]) -> Path:
    """Return the directory to which `filenames`, from the file `label_path`, are relative.

    It is in or beside the directory of `label_path`, and may be named after the split in that file's name, as in
    annotations/instances_val2017.json with val2017/, or wider_face_val_bbx_gt.txt with WIDER_val/images/.
    """
    label_path = label_path.absolute()
    splits = [*label_path.stem.split("_"), label_path.parent.name]
    names = [pattern.format(split) for pattern in ("{}", "images/{}", "WIDER_{}/images") for split in splits]
    for parent in (label_path.parent, label_path.parent.parent):
        for name in (".", *names, "images", "data"):
            directory = parent / name
            if directory.is_dir() and any(find_image_path(directory, filename) for filename in filenames):
                return directory
    example = f", such as {filenames[0]!r}," if filenames else ""
    raise InvalidTrainingDataError(
        f"none of the images in {label_path}{example} exists; put them in {label_path.parent / 'images'}"
    )


def list_files(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted files in `directory` that match the glob `pattern`, except hidden ones such as macOS's ._*."""
    paths = directory.glob(pattern, case_sensitive=False)
    return sorted(path for path in paths if not path.name.startswith(".") and is_regular_file(path))
