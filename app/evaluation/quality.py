"""The accuracy of the `quality` field of each image's main face."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from facespace.app.evaluation.detections import encode_jpeg, read_labels_by_image, read_rgb_image
from facespace.app.evaluation.statistics import Statistic
from facespace.app.library.interface import FaceAPI
from facespace.core.limits import QualityIssue
from facespace.models.training.labels import read_labels

_MAX_DEGRADED_IMAGES = 100


@dataclass(frozen=True)
class QualityMetrics:
    """The rate at which clean images pass, and the recall of the expected issue for each type of degradation."""

    clean_pass_rate: Statistic
    dark_recall: Statistic
    bright_recall: Statistic
    cut_off_recall: Statistic
    mask_recall: Statistic
    sunglasses_recall: Statistic


def compute_issue_rate(api: FaceAPI, issue: QualityIssue, images: Iterable[Path | bytes]) -> Statistic:
    """Return the fraction of `images` whose main face has the quality `issue`, among those with a detection."""
    return Statistic.from_mean(issue in faces[0].quality.flaws for faces in map(api.locate, images) if faces)


def compute_issue_rate_by_group(api: FaceAPI, issue: QualityIssue, directory: Path) -> dict[str, Statistic]:
    """Return the rate of `issue` for each `group` in the labels of `directory`, in sorted order."""
    paths_by_group = defaultdict(list)
    for label in read_labels(directory):
        paths_by_group[label.group].append(label.image_path)
    return {group: compute_issue_rate(api, issue, paths) for group, paths in sorted(paths_by_group.items())}


def evaluate_quality(api: FaceAPI, data_directory: Path) -> QualityMetrics:
    """Evaluate `api` on the datasets `strangers`, `bioid`, `masks` and `shades` in `data_directory`.

    The first two are clean, except that some subjects blink. The dark, bright and cut-off images are degraded
    copies of `strangers`.
    """
    portrait_paths = list(read_labels_by_image(data_directory / "strangers"))
    clean_results = map(api.locate, [*portrait_paths, *read_labels_by_image(data_directory / "bioid")])
    masked_paths = (
        path
        for path, labels in read_labels_by_image(data_directory / "masks").items()
        if all(label.occluded_region for label in labels)
    )

    def compute_issue_recall(issue: QualityIssue, degrade_image: Callable[[Image.Image], Image.Image]) -> Statistic:
        images = (encode_jpeg(degrade_image(read_rgb_image(path))) for path in portrait_paths[:_MAX_DEGRADED_IMAGES])
        return compute_issue_rate(api, issue, images)

    return QualityMetrics(
        clean_pass_rate=Statistic.from_mean(
            bool(faces) and set(faces[0].quality.flaws) <= {"eyes_closed"} for faces in clean_results
        ),
        dark_recall=compute_issue_recall("dark", lambda image: image.point(lambda level: level // 8)),
        bright_recall=compute_issue_recall("bright", lambda image: image.point(lambda level: min(4 * level, 255))),
        cut_off_recall=compute_issue_recall("cut_off", lambda image: image.crop((0.45 * image.width, 0, *image.size))),
        mask_recall=compute_issue_rate(api, "covered", masked_paths),
        sunglasses_recall=compute_issue_rate(api, "covered", read_labels_by_image(data_directory / "shades")),
    )
