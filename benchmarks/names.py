"""Measures identification and verification rates for enrolled people and for impostors. Linux only.

    python -m benchmarks.names DIRECTORY... [--matcher eigen|sface|PATH] [--questions N]

Each directory has a labels.csv with a `person` column. The HTTP benchmark enrols every second person from up to three
images and uses all other images as probes, and then repeats this with only two people enrolled. Verification pairs are
images 1 or 13 rows apart. Finally, the matcher is called directly to compute mean rates over random galleries, also
under simulated side lighting, and to score every pair of images.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from facespace.app.evaluation.identification import (
    IdentificationMetrics,
    evaluate_random_galleries,
    split_enrolment_images,
)
from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.templates import compute_image_templates, group_indices_by_person
from facespace.app.evaluation.verification import PairScores
from facespace.app.imaging.decode import read_grey_image
from facespace.app.library.matchers import load_sface_weights
from facespace.app.limits import BUILTIN_MATCHER, DEFAULT_VERIFY_FALSE_MATCH_RATE
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.sface import replace_matcher
from facespace.models.training.labels import read_labels
from testbed.server import Server

_FAILED_PAIR_SCORE = -2  # Below every cosine similarity.


def darken_left_side(grey_image, rng):
    """Dim the left side of `grey_image` to 1/6 and add noise. This lighting model is not used in training."""
    gains = np.interp(np.linspace(0, 1, grey_image.shape[1]), (0.4, 0.6), (1 / 6, 1))
    return (grey_image * gains + rng.normal(0, 1.5, grey_image.shape)).clip(0, 255).astype(np.uint8)


def evaluate_identification(client, images_by_person, mated_people):
    """Enrol `mated_people` through `client`, identify all remaining images, and return the metrics."""
    enrolled_people = set()
    probes = []
    for person, images in images_by_person.items():
        enrolment_images, probe_images = split_enrolment_images(images) if person in mated_people else ([], images)
        probes += [(person if person in mated_people else None, content) for content in probe_images]
        for content in enrolment_images:
            if client.post("/v1/admin/faces", content=content, params={"person": person}).is_success:
                enrolled_people.add(person)
    predictions = []
    for expected_person, content in probes:
        faces = client.post("/v1/identify", content=content).raise_for_status().json()["faces"]
        predictions.append((expected_person, faces[0]["person"] if faces else None))
    for person in enrolled_people:
        client.delete("/v1/admin/people", params={"person": person}).raise_for_status()
    return IdentificationMetrics.from_predictions(predictions)


def report_verification(client, samples):
    """Verify pairs of the `(person, content)` `samples`, and print the match counts and the balanced accuracy.

    An error response counts as a false non-match for a genuine pair, and is ignored for an impostor pair.
    """
    genuine_results = []
    impostor_results = []
    for offset in (1, 13):
        for (person, content), (other_person, other_content) in zip(samples, samples[offset:], strict=False):
            is_genuine = person == other_person
            if offset == 1 or not is_genuine:
                response = client.post("/v1/verify", files={"image": content, "other": other_content}).json()
                if is_genuine or "similarity" in response:
                    result = (response.get("same_person", False), response.get("similarity", _FAILED_PAIR_SCORE))
                    (genuine_results if is_genuine else impostor_results).append(result)
    genuine_decisions, genuine_scores = np.reshape(genuine_results, (-1, 2)).T
    impostor_decisions, impostor_scores = np.array(impostor_results).T
    print_counts(
        "pairs",
        {
            "genuine matched": Statistic.from_mean(genuine_decisions),
            "impostors matched": Statistic.from_mean(impostor_decisions),
        },
    )
    if genuine_results:
        print(f"  balanced accuracy: {PairScores(genuine_scores, impostor_scores).compute_balanced_accuracy():.1%}")


def print_counts(title, rates):
    """Print the numerator and denominator of each of the named `rates` that has samples."""
    counts = (
        f"{name} {rate.value * rate.sample_count:.0f}/{rate.sample_count}"
        for name, rate in rates.items()
        if rate.sample_count
    )
    print(f"  {title}:", ", ".join(counts))


def report_http_accuracy(client, labels):
    samples = [(label.person, label.image_path.read_bytes()) for label in labels]
    images_by_person = defaultdict(list)
    for person, content in samples:
        images_by_person[person].append(content)
    people = list(images_by_person)
    for title, mated_people in (("half enrolled", people[::2]), ("two enrolled", people[:2])):
        print_counts(title, vars(evaluate_identification(client, images_by_person, mated_people)))
    report_verification(client, samples)


def report_matcher_accuracy(model, labels, probe_count):
    rng = np.random.default_rng(1)
    people = group_indices_by_person(label.person for label in labels)
    half_person_count = (len(people) + 1) // 2
    gallery_count = max(1, probe_count // len(labels))
    original_templates = compute_image_templates(
        model.locator, model.matcher, (read_grey_image(label.image_path) for label in labels)
    )
    side_lit_templates = compute_image_templates(
        model.locator, model.matcher, (darken_left_side(read_grey_image(label.image_path), rng) for label in labels)
    )
    scores = PairScores.from_templates(original_templates, people)
    if len(scores.genuine):
        true_match_rate = scores.compute_true_match_rate(DEFAULT_VERIFY_FALSE_MATCH_RATE).value
        print(
            f"  all pairs: balanced accuracy {scores.compute_balanced_accuracy():.1%},"
            f" true match rate {true_match_rate:.1%} at a false match rate of {DEFAULT_VERIFY_FALSE_MATCH_RATE}"
        )
    print(f"  means of {gallery_count} random galleries, with the 10th and 90th percentiles")
    for title, enrolled_count, templates in (
        ("half enrolled", half_person_count, original_templates),
        ("two enrolled", 2, original_templates),
        ("half enrolled, one side dark", half_person_count, side_lit_templates),
    ):
        galleries = evaluate_random_galleries(
            model.matcher, templates, people, enrolled_count=enrolled_count, gallery_count=gallery_count
        )
        summaries = []
        for name, mean_rate in vars(IdentificationMetrics.from_galleries(galleries)).items():
            if not np.isnan(mean_rate.value):
                low, high = np.percentile([vars(gallery)[name].value for gallery in galleries], (10, 90))
                summaries.append(f"{name} {mean_rate.value:.2%} ({low:.1%} to {high:.1%})")
        print(f"    {title}:", ", ".join(summaries), flush=True)


@click.command(help=__doc__)
@click.argument("directories", type=Path, nargs=-1, required=True)
@click.option(
    "--questions", "probe_count", default=20_000, help="The approximate number of probes per random-gallery mean."
)
@click.option("--matcher", "matcher_name", default=BUILTIN_MATCHER)
def main(directories, probe_count, matcher_name):
    model = replace_matcher(read_model(DEFAULT_MODEL_PATH), load_sface_weights(matcher_name))
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        Server(Path(temp_directory), None, "--matcher", matcher_name) as server,
        threadpool_limits(1),
    ):
        for directory in directories:
            print(directory.name, flush=True)
            labels = read_labels(directory)
            report_http_accuracy(server.client, labels)
            report_matcher_accuracy(model, labels, probe_count)


if __name__ == "__main__":
    main()
