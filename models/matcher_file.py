"""Serialisation of the matcher."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from facespace.core.match.cohort_matcher import CohortMatcher
from facespace.core.match.embedding import INPUT_PX, NetworkEmbedder
from facespace.core.match.matcher import Matcher
from facespace.core.match.network_matcher import FITTED_RATES, NUISANCE_FEATURE_COUNT, NetworkMatcher, Thresholds
from facespace.models.archive import Archive, Arrays, MatcherEntry, require_valid
from facespace.models.eigenfeatures_file import collect_eigenfeatures_arrays, read_eigenfeatures_matcher
from facespace.models.matcher_arrays import read_cohort
from facespace.models.network_arrays import collect_residual_arrays, read_residual_network, read_weights
from facespace.models.occlusion_file import collect_occlusion_arrays, read_occlusion_network


def add_matcher(archive: Archive, matcher: Matcher | None) -> Archive:
    """Return `archive` with `matcher`."""
    fields: dict[str, object] = {"impostor_std": None}
    arrays: Arrays = {}
    if isinstance(matcher, NetworkMatcher):
        block_counts = matcher.embedder.network.block_counts
        entry = MatcherEntry(block_counts=block_counts, tail_scale=matcher.thresholds.tail_scale)
        fields = {"matcher": entry}
        arrays = _collect_network_arrays(matcher)
    elif isinstance(matcher, CohortMatcher):
        fields = {"impostor_std": matcher.impostor_std}
        arrays = collect_eigenfeatures_arrays(matcher)
    return Archive(archive.manifest.model_copy(update=fields), {**archive.arrays, **arrays})


def _collect_network_arrays(matcher: NetworkMatcher) -> Arrays:
    embedder = matcher.embedder
    arrays: dict[str, NDArray[Any]] = {
        "matcher/mean": embedder.mean,
        "matcher/eigenvectors": embedder.eigenvectors,
        "matcher/cohort": matcher.thresholds.cohort.astype(np.float16),
        "matcher/nuisance_weights": matcher.thresholds.nuisance_weights,
        "matcher/quantiles": matcher.thresholds.quantiles,
    }
    return {
        **arrays,
        **collect_residual_arrays("matcher", embedder.network),
        **collect_occlusion_arrays(embedder.occlusion_network),
    }


def read_matcher(archive: Archive) -> Matcher | None:
    """Build the matcher of `archive`, or return None if it has none."""
    manifest = archive.manifest
    if not manifest.matcher:
        return read_eigenfeatures_matcher(archive, manifest.impostor_std) if manifest.impostor_std else None
    arrays = archive.arrays
    block_counts = manifest.matcher.block_counts
    network = read_residual_network(arrays, "matcher", block_counts, INPUT_PX >> (1 + len(block_counts)))
    feature_count = len(network.head.biases)
    eigenvectors = read_weights(arrays, "matcher/eigenvectors", feature_count, None)
    require_valid(
        eigenvectors.shape[1] <= feature_count,
        f"array matcher/eigenvectors has {eigenvectors.shape[1]} columns; expected at most {feature_count}",
    )
    mean = read_weights(arrays, "matcher/mean", feature_count)
    embedder = NetworkEmbedder(network, mean, eigenvectors, read_occlusion_network(arrays))
    quantiles = read_weights(arrays, "matcher/quantiles", len(FITTED_RATES))
    require_valid((np.diff(quantiles) > 0).all(), "array matcher/quantiles is not increasing")
    thresholds = Thresholds(
        read_cohort(arrays, embedder.dimensions),
        read_weights(arrays, "matcher/nuisance_weights", NUISANCE_FEATURE_COUNT),
        quantiles,
        manifest.matcher.tail_scale,
    )
    return NetworkMatcher(embedder, thresholds, archive.locator_id)
