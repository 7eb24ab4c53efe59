"""Thesis 7.4: the two-stage search compared with the exhaustive search, and the exhaustive search as a fallback."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import skimage.data
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.thesis.plotting import save_figure
from facespace.app.evaluation.detections import compute_label_scale, read_labels_by_image
from facespace.core.arrays import BoolArray, ComplexArray, Float64Array
from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.exhaustive import search as exhaustive
from facespace.core.locate.exhaustive.distances import COMPONENT_COUNT, Templates
from facespace.core.locate.locator import Locator, SearchParameters
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from testbed.thesis.search import (
    AGREEMENT_TOLERANCES,
    SEARCH,
    build_pyramid,
    compute_pose_differences,
    load_rotated_images,
    open_grey_image,
)

_LOW_CONFIDENCE = 0.05
_SAMPLE_STRIDE = 8  # slow measurements use one input in this many

type SearchCase = tuple[Pyramid, SearchParameters, Pose]  # an image, the search to run on it, and the true face box


def run_experiment(data_directory: Path, output_directory: Path) -> None:
    locator = read_model(DEFAULT_MODEL_PATH).locator
    bioid_directory = data_directory / "dev/bioid"
    pose_differences = _compare_searches(locator, list(load_rotated_images(bioid_directory)))
    _evaluate_without_background_model(locator, bioid_directory)
    pyramid = build_pyramid(Image.fromarray(skimage.data.astronaut()[:384]).convert("L").resize((640, 480)))
    _, default_time_s = _time_calls(
        lambda image: exhaustive.locate_exhaustively(locator, image, SearchParameters()), [pyramid]
    )
    print(f"CPU for a 4:3 image with the default options: {default_time_s:.1f} s")
    save_figure(_plot_histograms(pose_differences), output_directory / "search.svg")

    for name, iter_cases in (("wild", _iter_cropped_face_cases), ("groups", _iter_centred_face_cases)):
        counts = _evaluate_fallback(locator, iter_cases(data_directory / "dev" / name))
        print(f"{name}:", ", ".join(f"{outcome} {count}" for outcome, count in counts.items()))


def _compare_searches(locator: Locator, pyramids: list[Pyramid]) -> Float64Array:
    """Print the agreement and cost of the two searches on `pyramids`, and return their pose differences (n, 3)."""
    # Warm up both searches, so that compilation is not timed.
    exhaustive.locate_exhaustively(locator, pyramids[0], SEARCH)
    locator.locate(pyramids[0], SEARCH)
    fast_faces, fast_time_s = _time_calls(lambda pyramid: locator.locate(pyramid, SEARCH), pyramids)
    candidates, scan_time_s = _time_calls(
        lambda pyramid: exhaustive.find_candidate_poses(locator, pyramid, SEARCH), pyramids
    )
    exhaustive_faces, verify_time_s = _time_calls(
        lambda pair: exhaustive.verify_poses(locator, *pair, SEARCH), list(zip(pyramids, candidates, strict=True))
    )
    exhaustive_time_s = scan_time_s + verify_time_s
    pose_differences = np.array(list(map(compute_pose_differences, fast_faces, exhaustive_faces, strict=True)))

    is_agreement = (pose_differences <= list(AGREEMENT_TOLERANCES.values())).all(axis=1)
    print(f"agree on {is_agreement.sum()} of {len(pyramids)} images: {is_agreement.mean():.1%} (thesis: 70%)")
    print(
        f"CPU per image: {1000 * fast_time_s:.2f} and {1000 * exhaustive_time_s:.0f} ms,"
        f" {exhaustive_time_s / fast_time_s:.0f} times (2.5)"
    )
    peak_counts = [len(locator.bank.find_peaks(pyramid, SEARCH.min_face, SEARCH.max_angle)[0]) for pyramid in pyramids]
    candidate_counts = [len(poses) for poses in candidates]
    print(f"candidates, median: fast {np.median(peak_counts):.0f}, exhaustive {np.median(candidate_counts):.0f}")
    hit_masks = list(map(_match_largest_face, candidates, fast_faces, strict=True))
    any_hit_count = sum(is_hit.any() for is_hit in hit_masks)
    first_hit_count = sum(is_hit[0] for is_hit in hit_masks)
    print(f"a candidate is on the face in {any_hit_count}, the first in {first_hit_count}")
    return pose_differences


def _evaluate_without_background_model(locator: Locator, directory: Path) -> None:
    """Print how often the thesis's two criteria select the face, on a sample of the images in `directory`."""
    paths = list(read_labels_by_image(directory))[::_SAMPLE_STRIDE]
    pyramids = [build_pyramid(open_grey_image(path)) for path in paths]
    distance_hit_count, likelihood_hit_count = sum(
        _match_largest_face(_find_minimum_distance_poses(locator, pyramid), locator.locate(pyramid, SEARCH))
        for pyramid in pyramids
    )
    print(
        f"with no background model, of {len(pyramids)} unrotated: the best window by distance from face space"
        f" is on the face in {distance_hit_count}, and by likelihood in {likelihood_hit_count}"
    )


def _time_calls[Input, Output](
    function: Callable[[Input], Output], inputs: Sequence[Input]
) -> tuple[list[Output], float]:
    """Return the results of `function` on each of `inputs`, and the mean CPU seconds per call."""
    start_time = time.thread_time()
    results = [function(value) for value in inputs]
    return results, (time.thread_time() - start_time) / len(inputs)


def _match_largest_face(poses: ComplexArray, faces: list[Face]) -> BoolArray:
    """Return which of `poses` match the largest of `faces`.

    A match is within 0.2 of the face's side in position, and within 0.4 in log scale and radians combined.
    """
    if not faces:
        return np.zeros(len(poses), bool)
    pose = faces[0].pose
    return (abs(poses[:, 0] - pose.centre) < 0.2 * pose.scale) & (abs(np.log(poses[:, 1] / pose.scale_rotation)) < 0.4)


def _find_minimum_distance_poses(locator: Locator, pyramid: Pyramid) -> ComplexArray:
    """Return the two poses that thesis 4.1 and 4.2 select, but on windows normalised to unit contrast."""
    eigenfaces = locator.likelihood.eigenfaces
    residual_variance = (
        eigenfaces.compute_residual_energy(COMPONENT_COUNT)
        / eigenfaces.sample_count
        / (eigenfaces.mean.size - COMPONENT_COUNT)
    )
    scales = exhaustive.iter_search_scales(SEARCH.min_face, *pyramid.get_size())
    angles = exhaustive.list_search_angles(SEARCH.max_angle)
    minima_by_criterion = ([], [])
    for tile in Templates.from_eigenfaces(eigenfaces).scan(pyramid, scales, angles):
        distance_maps = (tile.residual_distances, tile.compute_distances(residual_variance))
        for minima, distances in zip(minima_by_criterion, distance_maps, strict=True):
            row, column = np.unravel_index(distances.argmin(), distances.shape)
            minima.append((distances[row, column], tile.corner + tile.step * complex(column, row), tile.scale_rotation))
    return np.array([min(minima, key=lambda minimum: minimum[0])[1:] for minima in minima_by_criterion])


def _iter_cropped_face_cases(directory: Path) -> Iterator[SearchCase]:
    """Yield a case for each labelled face of at least 32 px, cropped with a margin of one face width."""
    for path, labels in read_labels_by_image(directory).items():
        image = open_grey_image(path)
        for label in labels:
            width = compute_label_scale(label)
            if width >= 32:
                x = round(sum(label.box).real / 2)
                y = round(sum(label.box).imag / 2)
                radius = round(1.5 * width)
                left = max(x - radius, 0)
                top = max(y - radius, 0)
                crop = image.crop((left, top, min(x + radius, image.width), min(y + radius, image.height)))
                search = SearchParameters(0.7 * width, SEARCH.max_angle)
                yield build_pyramid(crop), search, Pose(x - left, y - top, width, 0)


def _iter_centred_face_cases(directory: Path) -> Iterator[SearchCase]:
    """Yield a case for each square image in `directory`, assuming a central face of half the image's side."""
    for path in read_labels_by_image(directory):
        image = open_grey_image(path)
        side = image.width
        yield build_pyramid(image), SearchParameters(side / 3, SEARCH.max_angle), Pose(side / 2, side / 2, side / 2, 0)


def _evaluate_fallback(locator: Locator, cases: Iterator[SearchCase]) -> Counter[str]:
    """Count the misses of the fast search, and how many the exhaustive search or a lower threshold recovers."""

    def has_face_in_box(faces: list[Face], box: Pose) -> bool:
        return any(max(abs(face.pose.x - box.x), abs(face.pose.y - box.y)) < box.scale / 2 for face in faces)

    counts = Counter()
    for pyramid, search, box in cases:
        counts["faces"] += 1
        if not has_face_in_box(locator.locate(pyramid, search), box):
            is_exhaustive_hit = has_face_in_box(exhaustive.locate_exhaustively(locator, pyramid, search), box)
            low_confidence_search = dataclasses.replace(search, min_confidence=_LOW_CONFIDENCE)
            is_low_confidence_hit = has_face_in_box(locator.locate(pyramid, low_confidence_search), box)
            counts["fast misses"] += 1
            counts["of which exhaustive finds"] += is_exhaustive_hit
            counts[f"fast at min_confidence={_LOW_CONFIDENCE} finds"] += is_low_confidence_hit
            counts["only exhaustive finds"] += is_exhaustive_hit and not is_low_confidence_hit
        elif counts["faces"] % _SAMPLE_STRIDE == 0:
            is_exhaustive_hit = has_face_in_box(exhaustive.locate_exhaustively(locator, pyramid, search), box)
            counts["sampled of those that fast finds"] += 1
            counts["of which exhaustive misses"] += not is_exhaustive_hit
    return counts


def _plot_histograms(pose_differences: Float64Array) -> Figure:
    figure = Figure(figsize=(8, 2.6), layout="tight")
    panels = figure.subplots(1, len(AGREEMENT_TOLERANCES), sharey=True)
    for axes, column, (name, tolerance) in zip(panels, pose_differences.T, AGREEMENT_TOLERANCES.items(), strict=True):
        axes.stairs(*np.histogram(column.clip(max=2 * tolerance), 20, (0, 2 * tolerance)), fill=True)
        axes.axvline(tolerance, color="C1", linestyle="--", label="limit")
        axes.set(xlabel=f"gap in {name}")
    panels[0].set(ylabel="photos")
    panels[-1].legend()
    return figure
