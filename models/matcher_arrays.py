"""The array under `matcher/` that every kind of matcher reads."""

from facespace.core.arrays import Float32Array
from facespace.core.match.matcher import normalise_rows
from facespace.models.archive import Arrays, require_valid
from facespace.models.network_arrays import read_weights

_MAX_COHORT_SIZE = 10_000


def read_cohort(arrays: Arrays, dimensions: int) -> Float32Array:
    """Return the cohort as unit vectors (n, dimensions)."""
    cohort = read_weights(arrays, "matcher/cohort", None, dimensions)
    require_valid(
        len(cohort) <= _MAX_COHORT_SIZE, f"array matcher/cohort has {len(cohort)} rows; the limit is {_MAX_COHORT_SIZE}"
    )
    return normalise_rows(cohort)
