"""Fits `core.redact.candidates.WEIGHTS`, by logistic regression on the candidates that `locate` does not report.

python -m benchmarks.redaction_weights DIRECTORY...

Each directory has a labels.csv with a box for every face in its images, or no boxes if they have no faces. Use images
that the locator was not trained on. The weights select the candidates too, so repeat the fit after a large change.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from facespace.app.imaging.decode import read_grey_image
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.checkpoint import skip_checkpoint
from facespace.core.limits import MIN_FACE_LIMIT_PX
from facespace.core.locate.locator import SearchParameters
from facespace.core.redact.candidates import FEATURES, find_candidates
from facespace.core.redact.heads import suppress_duplicates
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model


def read_boxes_by_path(directory):
    boxes_by_path = defaultdict(list)
    with (directory / "labels.csv").open(encoding="utf-8") as labels_file:
        for row in csv.DictReader(labels_file):
            box = [float(row[f"box_{name}"]) for name in ("x1", "y1", "x2", "y2") if row.get("box_x1")]
            boxes_by_path[directory / row["file"]] += box
    return {path: np.reshape(values, (-1, 4)) for path, values in boxes_by_path.items()}


def match_boxes(candidate_boxes, true_boxes):
    """Return whether each of the oriented `candidate_boxes` has about the centre and size of one of `true_boxes`."""
    top_lefts, bottom_rights = true_boxes.view(complex).T
    true_sides = np.sqrt(abs((bottom_rights - top_lefts).real * (bottom_rights - top_lefts).imag))
    sides = np.sqrt(candidate_boxes[:, 1:].real * candidate_boxes[:, 1:].imag)
    is_near = abs(candidate_boxes[:, :1] - (top_lefts + bottom_rights) / 2) < 0.4 * np.maximum(sides, true_sides)
    return (is_near & (sides > 0.6 * true_sides) & (sides < 2 * true_sides)).any(axis=1)


def main(directories):
    locator = read_model(DEFAULT_MODEL_PATH).locator
    features = []
    labels = []
    for directory in directories:
        for path, true_boxes in read_boxes_by_path(directory).items():
            pyramid = Pyramid.from_images([read_grey_image(path)])
            located_faces = locator.locate(pyramid, SearchParameters())
            candidates = find_candidates(locator, pyramid, MIN_FACE_LIMIT_PX, located_faces, skip_checkpoint)
            indices = suppress_duplicates(candidates, located_faces)
            features.append(candidates.features[indices])
            labels.append(match_boxes(candidates.boxes[indices], true_boxes))
    regression = LogisticRegression(solver="newton-cholesky")
    regression.fit(np.concatenate(features)[:, 1:], np.concatenate(labels))
    print(dict(zip(FEATURES, np.r_[regression.intercept_, regression.coef_[0]].round(2).tolist(), strict=True)))


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
