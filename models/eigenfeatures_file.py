"""The matcher of model formats 1 to 3, which this release uses but does not train."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from facespace.core.arrays import Float32Array
from facespace.core.limits import MAX_COMPONENTS
from facespace.core.match.cohort_matcher import CohortMatcher
from facespace.core.match.eigenfeatures import Eigenfeatures
from facespace.core.match.features import GRADIENTS_LENGTH, REGION_COUNT, REGION_LENGTH
from facespace.models.archive import Archive, require_valid
from facespace.models.matcher_arrays import read_cohort
from facespace.models.network_arrays import read_weights
from facespace.models.occlusion_file import collect_occlusion_arrays, read_occlusion_network


def collect_eigenfeatures_arrays(matcher: CohortMatcher) -> dict[str, NDArray[Any]]:
    """Return the arrays of `matcher` by entry name: as int8 where that is exact, otherwise rounded to float16."""
    embedder = matcher.embedder
    assert isinstance(embedder, Eigenfeatures), f"a model file cannot store a {type(embedder).__name__} embedder"
    arrays = {"means": embedder.means, "eigenfeatures": embedder.bases, "identity": embedder.discriminants}
    if matcher.cohort is not None:
        arrays["cohort"] = np.rint(127 * matcher.cohort / abs(matcher.cohort).max(axis=1, keepdims=True))
    return {
        f"matcher/{name}": np.ascontiguousarray(values, "i1" if _fits_int8(values) else "<f2")
        for name, values in arrays.items()
    } | dict(collect_occlusion_arrays(matcher.occlusion_network))


def read_eigenfeatures_matcher(archive: Archive, impostor_std: float) -> CohortMatcher:
    """Build the matcher of `archive`. One from release 0.2.0 or earlier has no cohort and no occlusion network."""
    arrays = archive.arrays
    means = read_weights(arrays, "matcher/means", REGION_COUNT, None)
    require_valid(
        means.shape[1] in (GRADIENTS_LENGTH, REGION_LENGTH),
        f"array matcher/means has {means.shape[1]} columns; expected {GRADIENTS_LENGTH} or {REGION_LENGTH}",
    )
    bases = read_weights(arrays, "matcher/eigenfeatures", *means.shape, None)
    embedder = Eigenfeatures(means, bases, read_weights(arrays, "matcher/identity", bases[:, 0].size, None))
    require_valid(
        embedder.dimensions <= MAX_COMPONENTS,
        f"array matcher/identity has {embedder.dimensions} columns; the limit is {MAX_COMPONENTS}",
    )
    cohort = read_cohort(arrays, embedder.dimensions) if "matcher/cohort" in arrays else None
    return CohortMatcher(embedder, read_occlusion_network(arrays), impostor_std, cohort, archive.locator_id)


def _fits_int8(values: Float32Array) -> bool:
    return np.array_equal(values, np.rint(values).clip(-127, 127))
