"""Measures a matcher's false match rate in small galleries, under rotation, with stickers, and by FairFace group.

    python -m benchmarks.false_matches DATA/dev [--model FILE] [--matcher eigen|sface|PATH] [--galleries N]

It calls the matcher directly, without the service, at the default false match rates. FairFace has no identity labels
and contains some people more than once, so the last table is an upper bound.
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from benchmarks.tables import print_row, start_table
from facespace.app.evaluation.identification import (
    IdentificationMetrics,
    evaluate_gallery,
    evaluate_random_galleries,
    split_enrolment_images,
)
from facespace.app.evaluation.templates import compute_dataset_templates, compute_image_templates
from facespace.app.evaluation.verification import compute_match_rate
from facespace.app.imaging.decode import read_grey_image
from facespace.app.library.matchers import load_sface_weights
from facespace.app.limits import BUILTIN_MATCHER
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.sface import replace_matcher
from facespace.models.training.labels import read_labels
from testbed.stickers import STICKERS, apply_sticker

DATASETS = ("gallery", "lfw", "light", "strangers", "infants")
RATE_COLUMNS = ("Identified", "Misidentified", "Impostors identified")
STICKER_DATASETS = ("gallery", "lfw", "strangers")
STICKER_PERSON_COUNT = 60


def format_rates(metrics):
    """Return the cells of `RATE_COLUMNS` for `metrics`. A rate without probes is empty."""
    rates = (metrics.identification_rate, metrics.misidentification_rate, metrics.false_match_rate)
    return ["" if np.isnan(rate.value) else f"{rate.value:.2%}" for rate in rates]


def report_random_galleries(locator, matcher, data_directory, gallery_count):
    start_table("Random galleries", "Dataset", "Enrolled", *RATE_COLUMNS)
    for dataset in DATASETS:
        templates, people = compute_dataset_templates(locator, matcher, data_directory / dataset)
        for enrolled_count in sorted(count for count in {2, 8, 30, len(people) // 2} if count < len(people)):
            galleries = evaluate_random_galleries(
                matcher, templates, people, enrolled_count=enrolled_count, gallery_count=gallery_count
            )
            print_row(dataset, enrolled_count, *format_rates(IdentificationMetrics.from_galleries(galleries)))


def report_rotated_probes(locator, matcher, directory):
    """Enrol every second person from upright images, and identify the other images at random rotations."""
    start_table(f"Rotated images of {directory.name}", "Probes", *RATE_COLUMNS)
    upright_templates, people = compute_dataset_templates(locator, matcher, directory)
    rng = np.random.default_rng(0)
    images = (Image.fromarray(read_grey_image(label.image_path)) for label in read_labels(directory))
    rotated_images = (
        np.asarray(image.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)) for image in images
    )
    enrolled_templates = {
        image_index: upright_templates[image_index]
        for image_indices in people[::2]
        for image_index in split_enrolment_images(image_indices)[0]
        if image_index in upright_templates
    }
    rotated_templates = compute_image_templates(locator, matcher, rotated_images) | enrolled_templates
    for title, templates in (("upright", upright_templates), ("rotated", rotated_templates)):
        print_row(title, *format_rates(evaluate_gallery(matcher, templates, people[::2], people[1::2])))


def report_stickers(locator, matcher, data_directory):
    start_table("Impostor pairs matched, with the same sticker on both faces", "Sticker", *STICKER_DATASETS)
    images_by_dataset = []
    for dataset in STICKER_DATASETS:
        path_by_person = {label.person: label.image_path for label in read_labels(data_directory / dataset)}
        paths = list(path_by_person.values())[:STICKER_PERSON_COUNT]
        images_by_dataset.append([read_grey_image(path) for path in paths])
    for sticker in STICKERS:
        match_rates = []
        for images in images_by_dataset:
            occluded_images = [apply_sticker(sticker, image, locator) for image in images]
            templates = compute_image_templates(locator, matcher, occluded_images)
            match_rates.append(compute_match_rate(matcher, templates.values()))
        print_row(sticker, *(f"{rate:.2%}" for rate in match_rates))


def report_groups(locator, matcher, data_directory, gallery_count):
    start_table("Impostors within one group", "Group", "People", "Pairs matched", "Identified, with half enrolled")
    labels = read_labels(data_directory / "groups")
    for group in sorted({label.group for label in labels}):
        images = (read_grey_image(label.image_path) for label in labels if label.group == group)
        templates = compute_image_templates(locator, matcher, images)
        people = [[image_index] for image_index in templates]
        galleries = evaluate_random_galleries(
            matcher, templates, people, enrolled_count=len(people) // 2, gallery_count=gallery_count
        )
        match_rate = compute_match_rate(matcher, templates.values())
        false_match_rate = IdentificationMetrics.from_galleries(galleries).false_match_rate.value
        print_row(group, len(people), f"{match_rate:.3%}", f"{false_match_rate:.2%}")


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--model", "model_path", type=click.Path(exists=True, dir_okay=False, path_type=Path), default=DEFAULT_MODEL_PATH
)
@click.option("--matcher", "matcher_name", default=BUILTIN_MATCHER)
@click.option("--galleries", "gallery_count", default=20, help="The number of random galleries per table row.")
@threadpool_limits.wrap(limits=1)
def main(data_directory, model_path, matcher_name, gallery_count):
    model = replace_matcher(read_model(model_path), load_sface_weights(matcher_name))
    report_random_galleries(model.locator, model.matcher, data_directory, gallery_count)
    report_rotated_probes(model.locator, model.matcher, data_directory / "lfw")
    report_stickers(model.locator, model.matcher, data_directory)
    report_groups(model.locator, model.matcher, data_directory, gallery_count)


if __name__ == "__main__":
    main()
