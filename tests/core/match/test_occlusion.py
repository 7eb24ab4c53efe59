"""The matcher's robustness to occlusion, on images of two clearly different people."""

import numpy as np
import pytest
from PIL import Image

from facespace.app.evaluation.templates import compute_image_templates
from facespace.app.evaluation.verification import compute_match_rate
from facespace.core.match.matcher import NUISANCE_SCALE, compute_similarities, to_embeddings
from testbed.stickers import STICKERS, apply_sticker


@pytest.fixture(scope="module")
def images(astronaut, hopper):
    return [np.asarray(astronaut.convert("L").crop((75, 0, 375, 300))), np.asarray(hopper.convert("L").reduce(2))]


def compute_templates(model, images):
    return np.array(list(compute_image_templates(model.locator, model.matcher, images).values()))


def compute_occluded_templates(model, sticker_names, images):
    return compute_templates(
        model, [apply_sticker(name, image, model.locator) for name in sticker_names for image in images]
    )


@pytest.mark.parametrize(
    "sticker_name", ["smiley on the mouth", "label on the mouth", "mask", "sunglasses", "round avatar"]
)
def test_shared_occluder_does_not_cause_false_match(model, images, sticker_name):
    occluded_templates = compute_occluded_templates(model, [sticker_name], images)
    clean_templates = compute_templates(model, images)
    assert compute_similarities(occluded_templates, occluded_templates)[0, 1] < 0.33
    assert compute_match_rate(model.matcher, occluded_templates) == 0
    # The visible part of each face still contributes to its similarity.
    assert compute_similarities(occluded_templates, clean_templates).diagonal().min() > 0.25


def test_template_is_insensitive_to_occluder_content(model, images):
    sticker_names = [name for name in STICKERS if name.endswith("on the mouth")]
    templates = compute_occluded_templates(model, sticker_names, images[:1])
    assert compute_similarities(templates, templates).min() > 0.7


def test_round_avatar_matches_original_image(model, images):
    avatar_templates = compute_occluded_templates(model, ["round avatar"], images[:1])
    assert compute_match_rate(model.matcher, [*avatar_templates, compute_templates(model, images)[0]]) == 1


def test_mask_and_side_lighting_raise_nuisance_level(model, images):
    side_lit_image = (images[0] * np.interp(np.arange(300), (135, 160), (0.1, 1))).astype(np.uint8)
    clean_nuisance, side_lit_nuisance = compute_templates(model, [images[0], side_lit_image])[:, -1] / NUISANCE_SCALE
    assert 1.05 * clean_nuisance < side_lit_nuisance
    assert compute_occluded_templates(model, ["mask"], images)[:, -1].min() > 0.7 * NUISANCE_SCALE


def test_embeddings_have_unit_norm_and_separate_identities(model, images):
    rotated_images = [np.asarray(Image.fromarray(image).rotate(100, Image.Resampling.BICUBIC)) for image in images]
    embeddings = to_embeddings(compute_templates(model, images))
    rotated_embeddings = to_embeddings(compute_templates(model, rotated_images))
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-6)
    similarities = embeddings @ rotated_embeddings.T
    assert similarities.diagonal().min() > 0.8 > 0.3 > np.fliplr(similarities).diagonal().max()
