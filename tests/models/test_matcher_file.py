"""Storage of each kind of matcher in a model file."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import facespace.models
from facespace.app.evaluation.templates import compute_image_templates, crop_largest_faces
from facespace.app.evaluation.verification import compute_match_rate
from facespace.app.limits import DEFAULT_IDENTIFY_FALSE_MATCH_RATE
from facespace.core.errors import InvalidModelError
from facespace.core.match.eigenfeatures import compute_centred_features
from facespace.core.match.features import GRADIENTS_LENGTH, REGION_COUNT
from facespace.core.match.index import TemplateIndex
from facespace.models.archive import Archive
from facespace.models.model_file import parse_model, serialise_model
from testbed.stickers import apply_sticker
from tests.support.matchers import make_eigenfeatures_matcher, make_network_matcher


@pytest.fixture(scope="module")
def images(astronaut, hopper):
    return [np.asarray(image.convert("L")) for image in (astronaut, hopper)]


def build_archive(model, matcher):
    return Archive.from_bytes(serialise_model(model.locator, model.eigenfaces, (), matcher=matcher))


def test_network_matcher_survives_round_trip(model, images):
    matcher = make_network_matcher()
    archive = build_archive(model, matcher)
    parsed_matcher = parse_model(archive.to_bytes()).matcher
    crops, _ = crop_largest_faces(model.locator, images)
    templates = matcher.compute_templates(crops)
    assert archive.manifest.format == 4
    assert parsed_matcher.space_name == archive.locator_id
    np.testing.assert_array_equal(parsed_matcher.compute_templates(crops), templates)
    assert parsed_matcher.compute_threshold(0.01, templates, [0.9]) == matcher.compute_threshold(0.01, templates, [0.9])


def test_packaged_occlusion_network_is_that_of_release_0_3_0():
    """SFace's templates, and those of files without an occlusion network, depend on it."""
    content = (Path(facespace.models.__file__).parent / "occlusion.npz").read_bytes()
    assert hashlib.sha256(content).hexdigest() == "f297bd6d29e12824d25292d9999e9a81ad93adef9d00cae9f2842a2ceb447c30"


@pytest.mark.slow
def test_matcher_of_release_0_2_0_identifies_from_its_stored_templates(model, images):
    rng = np.random.default_rng(0)
    crops, _ = crop_largest_faces(model.locator, images)
    zero_means = np.zeros((REGION_COUNT, GRADIENTS_LENGTH), np.float32)
    means = compute_centred_features(crops, np.zeros((2, 1, 1)), zero_means).mean(axis=0)
    bases = rng.normal(size=(REGION_COUNT, GRADIENTS_LENGTH, 64))
    discriminants = rng.normal(size=(REGION_COUNT * 64, 512))
    archive = build_archive(model, make_eigenfeatures_matcher())
    arrays = {name: values for name, values in archive.arrays.items() if not name.startswith("matcher/")}
    arrays |= {
        "matcher/means": means,
        "matcher/eigenfeatures": bases,
        "matcher/identity": discriminants,
        "matcher/lighting": discriminants[:, :16],
    }
    matcher = parse_model(Archive(archive.manifest, arrays).to_bytes()).matcher

    # Compute the templates as release 0.2.0 did, without occlusion.
    features = compute_centred_features(crops, np.zeros((2, 1, 1)), means)
    embeddings = np.einsum("nrl,rlc->nrc", features, bases).reshape(2, -1) @ discriminants
    quantised = np.rint(320 * embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))
    index = TemplateIndex(matcher)
    index.upsert(np.array([1, 2]), np.array([1, 2]), np.pad(quantised, ((0, 0), (0, 1))).astype(np.int8))
    probes = matcher.compute_templates(crops)
    assert [index.identify(probe, DEFAULT_IDENTIFY_FALSE_MATCH_RATE).person for probe in probes] == [1, 2]
    masked_images = [apply_sticker("mask", image, model.locator) for image in images]
    masked_templates = compute_image_templates(model.locator, matcher, masked_images)
    assert len(masked_templates) == 2
    assert compute_match_rate(matcher, masked_templates.values()) == 0


@pytest.mark.parametrize(
    ("make_matcher", "name", "corrupt"),
    [
        (make_eigenfeatures_matcher, "matcher/eigenfeatures", lambda values: values[:, 1:]),
        (make_eigenfeatures_matcher, "matcher/means", lambda values: values + 2e4),
        (make_eigenfeatures_matcher, "matcher/cohort", lambda values: values[:, 1:]),
        (make_network_matcher, "matcher/cohort", lambda values: values[:, 1:]),
        (make_network_matcher, "matcher/0", lambda values: values[1:]),
        (make_network_matcher, "matcher/3", lambda values: values[:16]),
        (make_network_matcher, "matcher/2", lambda values: values + 200),
        (make_network_matcher, "matcher/quantiles", np.flip),
        (make_network_matcher, "matcher/eigenvectors", lambda values: np.hstack([values, values])),
    ],
)
def test_parse_rejects_invalid_matcher_array(model, make_matcher, name, corrupt):
    archive = build_archive(model, make_matcher())
    arrays = {key: corrupt(values) if key.startswith(name) else values for key, values in archive.arrays.items()}
    with pytest.raises(InvalidModelError, match=name):
        parse_model(Archive(archive.manifest, arrays).to_bytes())
