"""Measures the accuracy after each stage of the locator: python -m benchmarks.stages DATA"""

from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.tables import print_metrics
from facespace.app.evaluation.detections import DetectionRecord
from facespace.app.evaluation.pose_accuracy import evaluate_drift, evaluate_eyes
from facespace.app.imaging.decode import SourceImage
from facespace.core.geometry.pose import FRONTAL_LANDMARKS, LANDMARKS, Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import Locator, SearchParameters
from facespace.core.locate.nms import suppress_overlaps
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model

STAGES = ("peaks", "estimates", "detail", "likelihood")
_TOP_PEAK_COUNT = 5


def detect_up_to_stage(stage: str, locator: Locator, content: bytes) -> list[DetectionRecord]:
    """Run `locator` on the encoded image `content` up to and including `stage`, and return the faces.

    Peaks have no classifier score, so that stage returns the `_TOP_PEAK_COUNT` highest with frontal landmarks.
    """
    pyramid = Pyramid.from_images([np.asarray(SourceImage(content).decode("L").image)])
    peaks = locator.find_peaks(pyramid, SearchParameters())
    poses, scores = peaks
    if stage == "peaks":
        landmarks = poses[:, :1] + poses[:, 1:] * FRONTAL_LANDMARKS
        selection = suppress_overlaps(poses, scores, -np.inf, -np.inf)[:_TOP_PEAK_COUNT]
    else:
        estimates = locator.estimate_candidates(pyramid, peaks, SearchParameters())
        poses = estimates.poses
        landmarks = estimates.landmarks
        scores = locator.compute_confidences(pyramid, estimates)
        selection = scores >= SearchParameters().min_confidence
    poses = poses[selection]
    landmarks = landmarks[selection]
    if stage in ("detail", "likelihood"):
        refined = locator.refine_landmarks(pyramid, poses)
        poses = refined.poses
        landmarks = refined.landmarks
    if stage == "likelihood":
        poses = locator.likelihood.refine(pyramid, poses)
    return [
        vars(Pose.from_complex(*pose))
        | {
            "confidence": score,
            "landmarks": {
                name: {"x": point.real, "y": point.imag} for name, point in zip(LANDMARKS, points, strict=True)
            },
        }
        for pose, points, score in zip(poses, landmarks, scores[selection], strict=True)
    ]


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.option("--model", "model_path", type=click.Path(exists=True, path_type=Path), default=DEFAULT_MODEL_PATH)
def main(data_directory: Path, model_path: Path) -> None:
    locator = read_model(model_path).locator
    for stage in STAGES:
        detector = partial(detect_up_to_stage, stage, locator)
        click.echo(f"after the {stage}")
        for name in ("bioid", "web"):
            print_metrics(f"  {name} rotated", vars(evaluate_eyes(detector, data_directory / name, rotated=True)))
        print_metrics("  pose drift", vars(evaluate_drift(detector, data_directory / "bioid")))


if __name__ == "__main__":
    main()
