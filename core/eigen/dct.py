"""The discrete cosine transform (DCT) of square images."""

import math
from functools import cache
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from facespace.core.arrays import Float32Array, Float64Array, IndexArray


def compute_low_frequency_dct(rows: NDArray[Any], term_count: int) -> NDArray[Any]:
    """Return the first `term_count` DCT terms of each image in `rows` (n, side * side), by ascending frequency."""
    side = math.isqrt(rows.shape[1])
    terms = scipy.fft.dctn(rows.reshape(-1, side, side), axes=(1, 2), norm="ortho")
    return np.take(terms.reshape(rows.shape), _compute_frequency_order(side)[:term_count], axis=1)


def invert_dct_exact(terms: Float64Array, side: int) -> Float64Array:
    """Return the image (side, side) whose lowest-frequency DCT terms are `terms`.

    The result is bit-exact across machines, which an FFT does not guarantee.
    """
    dct_matrix = scipy.fft.dct(np.eye(side), axis=0, norm="ortho")
    spectrum = np.zeros((side, side))
    spectrum.flat[_compute_frequency_order(side)[: len(terms)]] = terms
    return multiply_exact(multiply_exact(spectrum, dct_matrix).T, dct_matrix).T


def multiply_exact(values: Float64Array, matrix: Float32Array | Float64Array) -> Float64Array:
    """Return `values @ matrix` in fixed-point arithmetic.

    Sums of integers below 2**53 are exact in any order, so the result does not depend on the BLAS implementation.
    """
    return np.asarray(np.rint(16 * values).clip(-(2**24), 2**24) @ np.rint(65536 * matrix) / 2**20)


@cache
def _compute_frequency_order(side: int) -> IndexArray:
    """Return the flat indices of a (side, side) spectrum, by ascending radial frequency."""
    squared_frequencies = np.arange(side) ** 2
    return np.argsort(squared_frequencies[:, None] + squared_frequencies, axis=None, kind="stable")
