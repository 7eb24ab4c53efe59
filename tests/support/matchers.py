"""Small matchers with random weights, one for each kind that a model file can hold."""

import numpy as np

from facespace.core.match.cohort_matcher import CohortMatcher
from facespace.core.match.eigenfeatures import Eigenfeatures
from facespace.core.match.embedding import NetworkEmbedder
from facespace.core.match.features import REGION_COUNT, REGION_LENGTH
from facespace.core.match.matcher import normalise_rows, quantise_templates
from facespace.core.match.network_matcher import NetworkMatcher, Thresholds
from facespace.core.network.network import Layer
from facespace.core.network.residual import ResidualNetwork
from facespace.models.occlusion_file import load_occlusion_network


def make_templates(vectors, nuisance=40):
    """Return the templates of `vectors`. The default quantised `nuisance` level is typical of a clear face."""
    return quantise_templates(normalise_rows(vectors), np.full(len(vectors), nuisance / 127))


def make_random_layer(rng, shape, *, stride=1, rectified=True):
    """Return a layer with weights of `shape` that are exact in float16 and that keep activations near 1."""
    weights = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float16).astype(np.float32)
    biases = rng.normal(0, 0.1, shape[0]).astype(np.float16).astype(np.float32)
    return Layer(weights, biases, stride, rectified)


def make_residual_network(rng, map_shape=(8, 8)):
    """Return a network with two stages, for images eight times the size of `map_shape`."""
    body = (
        make_random_layer(rng, (16, 4, 4, 1), stride=2),
        make_random_layer(rng, (32, 3, 3, 16), stride=2),
        make_random_layer(rng, (32, 3, 3, 32)),
        make_random_layer(rng, (32, 3, 3, 32), rectified=False),
        make_random_layer(rng, (32, 3, 3, 32)),
        make_random_layer(rng, (32, 3, 3, 32), rectified=False),
        make_random_layer(rng, (16, 3, 3, 32), stride=2),
    )
    return ResidualNetwork(body, make_random_layer(rng, (48, *map_shape, 16), rectified=False))


def make_network_matcher(seed=0):
    rng = np.random.default_rng(seed)
    eigenvectors = np.linalg.qr(rng.normal(size=(48, 40))).Q.astype(np.float32)
    embedder = NetworkEmbedder(
        make_residual_network(rng), np.zeros(48, np.float32), eigenvectors, load_occlusion_network()
    )
    thresholds = Thresholds(
        cohort=normalise_rows(rng.normal(size=(20, 40))),
        nuisance_weights=np.float32([-1.5, 1, 0, 0.5, 0]),
        quantiles=np.float32([0.5, 1, 1.5, 2]),
        tail_scale=0.125,
    )
    return NetworkMatcher(embedder, thresholds)


def make_eigenfeatures_matcher(dimensions=16):
    rng = np.random.default_rng(0)
    shapes = [(REGION_COUNT, REGION_LENGTH), (REGION_COUNT, REGION_LENGTH, 2), (2 * REGION_COUNT, dimensions)]
    embedder = Eigenfeatures(*(rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes))
    return CohortMatcher(embedder, load_occlusion_network(), 0.07, normalise_rows(rng.normal(size=(20, dimensions))))
