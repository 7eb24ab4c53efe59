"""The default matcher's error rates on real images."""

from itertools import combinations

import numpy as np
import pytest

from facespace.app.evaluation.identification import IdentificationMetrics, evaluate_gallery, evaluate_random_galleries
from facespace.app.evaluation.templates import compute_dataset_templates, compute_image_templates
from facespace.app.evaluation.verification import compute_match_rate, is_match
from facespace.app.imaging.decode import read_grey_image
from facespace.app.limits import DEFAULT_IDENTIFY_FALSE_MATCH_RATE, DEFAULT_VERIFY_FALSE_MATCH_RATE
from facespace.models.training.labels import read_labels
from testbed.stickers import apply_sticker


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset_name", "min_identification_rate", "min_true_match_rate"),
    [("gallery", 0.94, 0.93), ("lfw", 0.54, 0.52), ("light", 0.31, 0.34), ("strangers", 0, 0), ("infants", 0, 0)],
)
def test_default_matcher_keeps_its_stated_rates_and_accepts_genuine_faces(
    datasets, model, dataset_name, min_identification_rate, min_true_match_rate
):
    matcher = model.matcher
    templates, people = compute_dataset_templates(model.locator, matcher, datasets / "dev" / dataset_name)
    for enrolled_count in (2, 8):
        galleries = evaluate_random_galleries(
            matcher, templates, people, enrolled_count=enrolled_count, gallery_count=6000 // len(templates)
        )
        false_match_rate = IdentificationMetrics.from_galleries(galleries).false_match_rate.value
        assert false_match_rate <= DEFAULT_IDENTIFY_FALSE_MATCH_RATE

    person_by_image = {image_index: person for person, indices in enumerate(people) for image_index in indices}
    matches_by_genuineness = {False: [], True: []}
    for first, second in combinations(list(templates)[:400], 2):
        is_genuine = person_by_image[first] == person_by_image[second]
        matches_by_genuineness[is_genuine].append(is_match(matcher, templates[first], templates[second]))
    assert np.mean(matches_by_genuineness[False]) <= DEFAULT_VERIFY_FALSE_MATCH_RATE

    metrics = evaluate_gallery(matcher, templates, people[::2], people[1::2])
    assert metrics.false_match_rate.value <= 0.01  # one gallery, in which a single false match can be 0.007
    if min_identification_rate:
        assert metrics.misidentification_rate.value <= 0.01
        assert metrics.identification_rate.value >= min_identification_rate
        assert np.mean(matches_by_genuineness[True]) >= min_true_match_rate


@pytest.mark.slow
@pytest.mark.parametrize(
    "sticker_name", ["smiley on the mouth", "mask", "sunglasses", "round avatar", "tight round cut-out"]
)
def test_impostors_with_same_occluder_do_not_match(datasets, model, sticker_name):
    images = (read_grey_image(label.image_path) for label in read_labels(datasets / "dev/strangers")[:150])
    occluded_images = (apply_sticker(sticker_name, image, model.locator) for image in images)
    templates = compute_image_templates(model.locator, model.matcher, occluded_images)
    assert len(templates) >= 125
    assert compute_match_rate(model.matcher, templates.values()) <= DEFAULT_VERIFY_FALSE_MATCH_RATE
