"""Evaluates quality flags, pitch, rotation and redaction on labelled images.

python -m benchmarks.pictures DATA [SFACE_FILE]
"""

import sys
from pathlib import Path

import facespace
from benchmarks.tables import print_metrics
from facespace.app.evaluation.detections import encode_jpeg, read_labels_by_image, read_rgb_image
from facespace.app.evaluation.quality import compute_issue_rate_by_group, evaluate_quality
from facespace.app.evaluation.redaction import (
    evaluate_mosaic_coverage,
    evaluate_redaction_coverage,
    evaluate_reidentification,
    measure_changed_fractions,
)
from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.wider_face import read_annotated_images
from facespace.app.library.matchers import load_sface_weights
from facespace.app.limits import IMAGE_SUFFIXES
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.training.labels import read_labels


def report_pitch_error(api, directory):
    pairs = ((api.locate(label.image_path), label.pitch) for label in read_labels(directory))
    errors = (abs(faces[0].pitch - expected) for faces, expected in pairs if faces)
    print_metrics("pitch", {"mean error": Statistic.from_mean(errors)})


def report_rotation_accuracy(api, directory):
    """Print how often `image.rotation` is correct and incorrect, on images in each of the four rotations in turn."""
    predictions = []
    for index, path in enumerate(read_labels_by_image(directory)):
        rotation = 90 * index % 360
        content = encode_jpeg(read_rgb_image(path).rotate(rotation, expand=True))
        predictions.append((rotation, api.locate(content).image.rotation))
    correct_rate = Statistic.from_mean(predicted == expected for expected, predicted in predictions)
    error_rate = Statistic.from_mean(predicted not in (None, expected) for expected, predicted in predictions)
    print_metrics("rotation", {"correct": correct_rate, "incorrect": error_rate})


def report_redaction(api, data_directory):
    images = list(read_annotated_images(data_directory / "scenes"))
    print_metrics("redaction", vars(evaluate_redaction_coverage(api, images)))
    print_metrics("redaction, rotated", vars(evaluate_redaction_coverage(api, images, quarter_turns=1)))
    for name, coverage in zip(("in a mosaic", "separately"), evaluate_mosaic_coverage(api, images), strict=True):
        print_metrics(f"redaction, {name}", vars(coverage))
    paths = [path for path in (data_directory / "empty").iterdir() if path.suffix in IMAGE_SUFFIXES]
    fractions = measure_changed_fractions(api, paths)
    print_metrics("redaction, no faces", {"changed_area": Statistic.from_mean(fractions), "max": max(fractions)})


def main(data_directory, sface_paths):
    api = facespace.load()
    print_metrics("quality flags", vars(evaluate_quality(api, data_directory)))
    report_pitch_error(api, data_directory / "pitch")
    print_metrics("dark by group", compute_issue_rate_by_group(api, "dark", data_directory / "groups"))
    report_rotation_accuracy(api, data_directory / "wild")
    report_redaction(api, data_directory)
    model = read_model(DEFAULT_MODEL_PATH)
    images = [path.read_bytes() for path in read_labels_by_image(data_directory / "strangers")]
    for matcher in (model.matcher, *(load_sface_weights(path).matcher for path in sface_paths)):
        for style in ("pixelate", "blur"):
            print_metrics(
                f"{matcher.space_name}, {style}", vars(evaluate_reidentification(model, matcher, images, style))
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
