"""The threshold arithmetic of the network matcher, against worked values, and its batching."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from facespace.core.match.face_crops import CROP_PX, FaceCrops
from tests.support.matchers import make_network_matcher

MATCHER = make_network_matcher()  # Its quantiles at the rates 0.1, 0.01 and 0.001 are 1, 1.5 and 2.


def make_pair(level, other_level):
    pair = np.zeros((2, MATCHER.template_length), np.float32)
    pair[:, -1] = 127 * np.array([level, other_level])
    return pair


def test_pair_threshold_scales_with_geometric_mean_of_nuisance_levels():
    assert MATCHER.compute_threshold(0.001, make_pair(0.1, 0.4)) == pytest.approx(math.tanh(0.2 * 2))


def test_false_match_rate_is_divided_among_enrolled_people():
    assert MATCHER.compute_threshold(0.01, make_pair(0.2, 0.2), [], 10) == pytest.approx(math.tanh(0.2 * 2))


def test_large_gallery_relies_on_narrower_margin_over_runners_up():
    pair = make_pair(0.2, 0.2)
    assert MATCHER.compute_threshold(0.008, pair, [0] * 4, 100) == pytest.approx(math.tanh(0.2 * 2))
    threshold = MATCHER.compute_threshold(math.exp(-5), pair, [math.tanh(0.6)] * 4, 2**7)
    assert threshold == pytest.approx(math.tanh(0.6 + 6 * 0.2 * 0.125 * math.sqrt(5 / 7)))


def test_quantile_is_extrapolated_on_probit_scale():
    rate = norm.sf(2 * norm.isf(0.001) - norm.isf(0.01))
    assert MATCHER.thresholds.compute_quantile(rate) == pytest.approx(2.5)


def test_threshold_keeps_margin_over_runners_up():
    pair = make_pair(0.2, 0.2)
    tail_scale = 0.2 * 0.125
    threshold = MATCHER.compute_threshold(math.exp(-5), pair, [math.tanh(0.6)] * 4, 5)
    assert threshold == pytest.approx(math.tanh(0.6 + 6 * tail_scale))
    threshold = MATCHER.compute_threshold(math.exp(-5), pair, [math.tanh(0.9)], 2)
    assert threshold == pytest.approx(math.tanh(0.9 + tail_scale))


def test_template_does_not_depend_on_other_faces_in_batch():
    crops = np.random.default_rng(0).integers(0, 256, (19, CROP_PX, CROP_PX), np.uint8)
    crops[0] = 0
    face_crops = FaceCrops(crops, np.zeros((19, 4), complex), np.zeros(19))
    single_templates = [MATCHER.compute_templates(batch)[0] for batch in face_crops.iter_batches(1)]
    np.testing.assert_array_equal(MATCHER.compute_templates(face_crops), single_templates)
    assert MATCHER.compute_templates(face_crops.take(slice(0))).shape == (0, 41)


def test_mirror_image_has_the_same_embedding():
    patch = np.random.default_rng(0).uniform(0, 255, (64, 64)).astype(np.float32)
    embeddings = MATCHER.embedder.describe_patches(np.stack([patch, patch[:, ::-1], patch[::-1]])).embeddings
    assert embeddings[1] == pytest.approx(embeddings[0], abs=0.005)
    assert embeddings[2] != pytest.approx(embeddings[0], abs=0.005)
