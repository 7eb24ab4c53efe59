"""Measures a matcher's accuracy under the standard ten-fold protocols of LFW and CFP-FP, and its time per template.

    python -m benchmarks.protocols [--lfw IMAGES PAIRS] [--cfp DIRECTORY] [--matcher eigen|sface|PATH]...

IMAGES is LFW's directory of people, and PAIRS its pairs.txt. DIRECTORY holds CFP's Data and Protocol directories.
Each image is represented by the located face that is nearest to its centre, whatever its quality. A pair with an image
in which no face is found counts as a non-match.
"""

import statistics
import time
from itertools import batched
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.tables import print_row, start_table
from facespace.app.imaging.decode import read_grey_image
from facespace.app.library.matchers import load_sface_weights
from facespace.app.limits import BUILTIN_MATCHER
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.face_crops import FaceCrops, extract_crop
from facespace.core.match.matcher import compute_similarities
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.sface import replace_matcher

FOLD_COUNT = 10


def read_lfw_pairs(image_directory, pairs_path):
    """Return (path, other path, is genuine) for each pair, in fold order."""
    pairs = []
    for cells in map(str.split, pairs_path.read_text().splitlines()[1:]):
        is_genuine = len(cells) == 3
        images = batched([*cells[:2], cells[0], cells[2]] if is_genuine else cells, 2, strict=True)
        pairs.append((*(image_directory / name / f"{name}_{number:0>4}.jpg" for name, number in images), is_genuine))
    return pairs


def read_cfp_pairs(directory):
    """Return (frontal path, profile path, is genuine) for each pair, in fold order."""
    paths = {path.parts[-3:]: path for path in (directory / "Data/Images").rglob("*.jpg")}
    frontal_paths, profile_paths = (
        {number: paths[Path(name).parts[-3:]] for number, name in map(str.split, table.read_text().splitlines())}
        for table in (directory / "Protocol/Pair_list_F.txt", directory / "Protocol/Pair_list_P.txt")
    )
    return [
        (frontal_paths[frontal_number], profile_paths[profile_number], table.stem == "same")
        for table in sorted(directory.glob("Protocol/Split/FP/*/*.txt"))
        for frontal_number, profile_number in (line.split(",") for line in table.read_text().split())
    ]


def crop_central_face(locator, path):
    pyramid = Pyramid.from_images([read_grey_image(path)])
    centre = complex(*pyramid.get_size()) / 2
    faces = locator.locate(pyramid, SearchParameters())
    face = min(faces, key=lambda face: abs(face.pose.centre - centre), default=None)
    return face and FaceCrops.from_faces(extract_crop(pyramid, face)[None], [face])


def compute_fold_accuracy(similarities, is_genuine):
    """Return the mean accuracy of the folds, each at the threshold that is best for the other nine."""
    thresholds = np.linspace(-1, 1, 2001)[:, None]
    accuracies = ((similarities >= thresholds) == is_genuine).reshape(len(thresholds), FOLD_COUNT, -1).mean(axis=2)
    best_indices = (accuracies.sum(axis=1, keepdims=True) - accuracies).argmax(axis=0)
    return accuracies[best_indices, np.arange(FOLD_COUNT)].mean()


def report_protocol(title, pairs, locator, matchers):
    """The matchers alternate on each face, so that their times are comparable."""
    templates = {name: {} for name in matchers}
    durations_ms = {name: [] for name in matchers}
    for path in sorted({path for pair in pairs for path in pair[:2]}):
        face_crops = crop_central_face(locator, path)
        for name, matcher in matchers.items() if face_crops else ():
            start_time = time.thread_time()
            templates[name][path] = matcher.compute_templates(face_crops)
            durations_ms[name].append(1000 * (time.thread_time() - start_time))
    for name, by_path in templates.items():
        similarities = [
            compute_similarities(by_path[path], by_path[other]).item() if {path, other} <= by_path.keys() else -1
            for path, other, _ in pairs
        ]
        accuracy = compute_fold_accuracy(np.array(similarities), np.array([pair[2] for pair in pairs]))
        print_row(title, name, f"{accuracy:.2%}", f"{statistics.median(durations_ms[name]):.2f}")


@click.command(help=__doc__)
@click.option("--lfw", "lfw_paths", type=(Path, Path))
@click.option("--cfp", "cfp_directory", type=Path)
@click.option("--matcher", "matcher_names", multiple=True, default=[BUILTIN_MATCHER])
@threadpool_limits.wrap(limits=1)
def main(lfw_paths, cfp_directory, matcher_names):
    model = read_model(DEFAULT_MODEL_PATH)
    matchers = {name: replace_matcher(model, load_sface_weights(name)).matcher for name in matcher_names}
    start_table("Verification protocols", "Protocol", "Matcher", "Accuracy", "CPU time per template, ms")
    if lfw_paths:
        report_protocol("LFW", read_lfw_pairs(*lfw_paths), model.locator, matchers)
    if cfp_directory:
        report_protocol("CFP-FP", read_cfp_pairs(cfp_directory), model.locator, matchers)


if __name__ == "__main__":
    main()
