"""Converts a WFLW list to a directory of face crops and a labels.csv: python -m benchmarks.wflw LIST IMAGES OUTPUT"""

import csv
from pathlib import Path

import click
import numpy as np
from PIL import Image

from facespace.core.limits import DENSE_POINT_COLUMNS

# Columns of a list, after the points and the box.
_OCCLUSION_INDEX = 204
_FILE_INDEX = 206
_CROP_RATIO = 2  # side of a crop, relative to the extent of its points
_MAX_CROP_PX = 256


def _crop_face(path: Path, points: np.ndarray) -> tuple[Image.Image, np.ndarray]:
    """Return a greyscale crop of the image at `path` around `points` (98, 2), and the points in that crop."""
    side = _CROP_RATIO * np.ptp(points, axis=0).max()
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    with Image.open(path) as image:
        image.draft("L", image.size)
        start, end = np.clip([centre - side / 2, centre + side / 2], 0, image.size).astype(int)
        size = np.rint((end - start) * min(1, _MAX_CROP_PX / side)).astype(int)
        crop = image.convert("L").resize(tuple(size), box=(*start, *end))
    return crop, (points - start) * size / (end - start)


@click.command()
@click.argument("list_path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("image_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def main(list_path: Path, image_directory: Path, output_directory: Path) -> None:
    """Write OUTPUT_DIRECTORY, for `facespace train --landmarks` and `facespace evaluate`."""
    output_directory.mkdir(exist_ok=True)
    with (output_directory / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "covered", *DENSE_POINT_COLUMNS])
        for index, fields in enumerate(map(str.split, list_path.read_text().splitlines())):
            points = np.array(fields[: len(DENSE_POINT_COLUMNS)], float).reshape(-1, 2)
            crop, points = _crop_face(image_directory / fields[_FILE_INDEX], points)
            crop.save(output_directory / f"{index}.jpg", quality=95)
            covered = "other" if fields[_OCCLUSION_INDEX] == "1" else ""
            writer.writerow([f"{index}.jpg", covered, *points.round(2).flat])


if __name__ == "__main__":
    main()
