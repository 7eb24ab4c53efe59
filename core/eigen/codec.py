"""A lossy face codec: eigenface coefficients and the DCT of their residual, quantised and entropy coded.

The manual specifies the byte layout. Stored codes must stay decodable, so nothing that `decode` computes may change
within a format. Decoding must also be bit-exact across machines, so it uses only the operations that IEEE 754 rounds
correctly (+, -, *, /, sqrt), and it sums only integers.
"""

import bisect
import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from facespace.core.arrays import BoolArray, Float64Array, IndexArray, UInt8Array
from facespace.core.eigen.ans import AnsCoder, compute_cumulative_frequencies
from facespace.core.eigen.clusters import Cluster, project_to_nearest_cluster
from facespace.core.eigen.dct import compute_low_frequency_dct, invert_dct_exact, multiply_exact
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidCodeError
from facespace.core.kernels.jit import allow_in_kernels, kernel

FORMAT = 1

_MODEL_PREFIX_BYTES = 3
_HEADER_BYTES = 1 + _MODEL_PREFIX_BYTES
_CHECKSUM_BITS = 24
_STEP_COUNT = 384  # quantisation step sizes
_GAIN_COUNT = 32
_TILT_COUNT = 8  # spectral tilts of the coefficients' standard deviations
_MAX_SYMBOL = 31  # in absolute value
_MAX_SYMBOL_STD = 2  # in quantisation steps; above this standard deviation, low bits are coded uniformly
_MIN_CODED_STD = 0.4  # in quantisation steps; a coefficient with a lower standard deviation is omitted
_RESIDUAL_TERM_COUNT = 2048  # DCT terms; the largest code has no bits for more
_RESIDUAL_PEAK_STD = 64  # grey levels, at a gain of 1
_RATE_WEIGHT = 0.13  # rate-distortion trade-off: the squared error, in steps, that the encoder accepts to save a bit


def _compute_exact_powers(base: Float64Array | float, sqrt_count: int, start: int, count: int) -> Float64Array:
    """Return base ** (n / 2**sqrt_count) for n in range(start, start + count), along a new first axis.

    `start` must not be positive. Unlike `pow`, this is bit-exact across machines.
    """
    root = np.asarray(base, np.float64)
    for _ in range(sqrt_count):
        root = np.sqrt(root)
    powers = np.cumprod(np.broadcast_to(root, (count, *root.shape)), axis=0)
    return np.asarray(powers / powers[-start])


_STEP_SIZES = np.append(4 * _compute_exact_powers(2, 5, 0, _STEP_COUNT - 1), 1e30)
_GAINS = _compute_exact_powers(2, 2, -22, _GAIN_COUNT)


def read_model_prefix(code: bytes) -> str:
    """Return the leading hexadecimal digits of the id of the model that produced `code`."""
    if len(code) <= _HEADER_BYTES:
        raise InvalidCodeError(
            f"code has {len(code)} bytes, but the minimum is {_HEADER_BYTES + 1};"
            " send the complete code that `encode` returned"
        )
    if code[0] != FORMAT:
        raise InvalidCodeError(
            f"code has format {code[0]}, not format {FORMAT}; it is damaged, or it was produced by a later release"
        )
    return code[1:_HEADER_BYTES].hex()


@dataclass(frozen=True)
class Codec:
    """Encodes and decodes aligned face crops with one model's eigenfaces and clusters.

    A code's parameters are five indices: cluster, tilt, gain, residual gain and quantisation step.
    """

    model_id: str
    eigenfaces: Eigenfaces
    clusters: tuple[Cluster, ...]

    def encode(self, crop: UInt8Array, max_bytes: int) -> bytes:
        """Return the most finely quantised code of `crop` (side, side) that fits in `max_bytes`.

        `max_bytes` must be at least `MIN_CODE_BYTES`.
        """
        cluster_index, coefficients = project_to_nearest_cluster(self.eigenfaces, self._all_clusters, crop)
        cluster = self._all_clusters[cluster_index]
        residual = crop - self.eigenfaces.reconstruct(cluster.to_global(coefficients))
        residual_terms = compute_low_frequency_dct(residual.reshape(1, -1), _RESIDUAL_TERM_COUNT)[0]
        values = np.concatenate([coefficients, residual_terms])

        tilted_stds = self._compute_tilted_stds(cluster)
        log_mean_squares = np.log(np.square(coefficients / tilted_stds).mean(axis=1) + 1e-9)
        tilt_index = int(np.argmin(log_mean_squares + 2 * np.log(tilted_stds).mean(axis=1)))
        gain_index = _select_gain(coefficients / tilted_stds[tilt_index])
        residual_gain_index = _select_gain(residual_terms / self._residual_stds)
        stds = self._compute_stds(cluster_index, tilt_index, gain_index, residual_gain_index)
        bit_budget = 8 * (max_bytes - _HEADER_BYTES) - _CHECKSUM_BITS - np.log2(self._parameter_sizes).sum()

        def quantise_values(step_index: int) -> tuple[IndexArray, float]:
            entropy_model = _EntropyModel.from_stds(stds / _STEP_SIZES[step_index])
            return entropy_model.quantise(values[entropy_model.is_coded] / _STEP_SIZES[step_index])

        step_index = bisect.bisect_left(
            range(_STEP_COUNT - 1), True, key=lambda index: quantise_values(index)[1] <= bit_budget
        )
        # The size estimate can be a few bits too low. The loop terminates because the last step codes no coefficient.
        while True:
            parameters = [cluster_index, tilt_index, gain_index, residual_gain_index, step_index]
            code = self._serialise_code(parameters, stds, quantise_values(step_index)[0])
            if len(code) <= max_bytes:
                return code
            step_index += 1

    def decode(self, code: bytes) -> UInt8Array:
        """Return the crop (side, side) that `code` represents. Raise `InvalidCodeError` if it fails validation."""
        error = InvalidCodeError(
            "code is damaged or truncated, or the model that produced it is unavailable; encode the image again"
        )
        payload = code[_HEADER_BYTES:]
        if not self.model_id.startswith(read_model_prefix(code)) or not payload[-1]:
            raise error
        coder = AnsCoder(payload)
        parameters = coder.pop_uniform(self._parameter_sizes).tolist()
        cluster_index, tilt_index, gain_index, residual_gain_index, step_index = parameters
        if cluster_index >= len(self._all_clusters):
            raise error
        stds = self._compute_stds(cluster_index, tilt_index, gain_index, residual_gain_index)
        entropy_model = _EntropyModel.from_stds(stds / _STEP_SIZES[step_index])
        quantised_values = entropy_model.read(coder)
        if coder.to_bytes() != self._compute_checksum(parameters, quantised_values):
            raise error

        values = np.zeros(len(entropy_model.is_coded))
        values[entropy_model.is_coded] = quantised_values * _STEP_SIZES[step_index]
        coefficients, residual_terms = np.split(values, [self.eigenfaces.component_count])
        cluster = self._all_clusters[cluster_index]
        axis_count = len(cluster.mean)
        coefficients[:axis_count] = cluster.mean + multiply_exact(coefficients[:axis_count], cluster.axes)
        is_nonzero = coefficients != 0
        mean = self.eigenfaces.mean
        deviation = multiply_exact(coefficients[is_nonzero], self.eigenfaces.basis[is_nonzero]).reshape(mean.shape)
        residual = invert_dct_exact(residual_terms, len(mean))
        return np.asarray(np.rint(mean + deviation + residual).clip(0, 255), np.uint8)

    @cached_property
    def _residual_stds(self) -> Float64Array:
        """The standard deviations of the residual's DCT terms, at a gain of 1.

        They peak near index `component_count`, since the eigenfaces absorb about that many of the lowest frequencies.
        """
        term_indices = np.arange(min(self.eigenfaces.mean.size, _RESIDUAL_TERM_COUNT))
        relative_indices = 0.8 * (term_indices + 8) / (self.eigenfaces.component_count + 8)
        powers = relative_indices * np.sqrt(relative_indices)
        return np.asarray(_RESIDUAL_PEAK_STD * (2 * powers / (1 + powers * powers)))

    @cached_property
    def _all_clusters(self) -> tuple[Cluster, ...]:
        """The clusters that a code can select. Index 0 is the global basis."""
        return (Cluster.from_eigenfaces(self.eigenfaces), *self.clusters)

    @property
    def _parameter_sizes(self) -> IndexArray:
        """The number of possible values of each of a code's parameters."""
        return np.array([max(2, 1 + len(self.clusters)), _TILT_COUNT, _GAIN_COUNT, _GAIN_COUNT, _STEP_COUNT])

    def _compute_stds(
        self, cluster_index: int, tilt_index: int, gain_index: int, residual_gain_index: int
    ) -> Float64Array:
        """Return the standard deviations of the coefficients, followed by those of the residual's DCT terms."""
        coefficient_stds = _GAINS[gain_index] * self._compute_tilted_stds(self._all_clusters[cluster_index])[tilt_index]
        return np.concatenate([coefficient_stds, _GAINS[residual_gain_index] * self._residual_stds])

    def _compute_tilted_stds(self, cluster: Cluster) -> Float64Array:
        """Return the coefficients' standard deviations (_TILT_COUNT, components) under each spectral tilt.

        A sharper image has more energy in the later coefficients.
        """
        stds = np.sqrt(np.concatenate([cluster.variances, self.eigenfaces.variances[len(cluster.mean) :]]))
        return np.asarray(stds * _compute_exact_powers(stds / stds[len(stds) // 4], 3, -3, _TILT_COUNT))

    def _compute_checksum(self, parameters: list[int], quantised_values: IndexArray) -> bytes:
        """Return the encoder's initial state, at which the decoder must end. Those bits would otherwise be unused."""
        content = self.model_id.encode() + np.concatenate([parameters, quantised_values]).astype("<i8").tobytes()
        return hashlib.sha256(content).digest()[: _CHECKSUM_BITS // 8][::-1] + b"\1"

    def _serialise_code(self, parameters: list[int], stds: Float64Array, quantised_values: IndexArray) -> bytes:
        coder = AnsCoder(self._compute_checksum(parameters, quantised_values))
        _EntropyModel.from_stds(stds / _STEP_SIZES[parameters[-1]]).write(coder, quantised_values)
        coder.push_uniform(np.array(parameters), self._parameter_sizes)
        return bytes([FORMAT]) + bytes.fromhex(self.model_id)[:_MODEL_PREFIX_BYTES] + coder.to_bytes()


@dataclass(frozen=True)
class _EntropyModel:
    """A Student's t model of integers. Each is coded as a symbol times its bin width, plus uniform low bits."""

    is_coded: BoolArray  # the other values have too little variance to justify their bits, and decode as zero
    stds: Float64Array  # of the coded values, in quantisation steps
    bin_widths: IndexArray  # powers of two

    @classmethod
    def from_stds(cls, stds: Float64Array) -> _EntropyModel:
        is_coded = stds > _MIN_CODED_STD
        low_bit_counts = np.clip(np.frexp(stds[is_coded] / _MAX_SYMBOL_STD)[1], 0, 16).astype(np.int64)
        return cls(is_coded, stds[is_coded], 1 << low_bit_counts)

    def quantise(self, values: Float64Array) -> tuple[IndexArray, float]:
        """Round each of `values` down, up or to zero, whichever has the lowest rate-distortion cost.

        Return the integers and their estimated total size in bits.
        """
        return _quantise_values(values, self.stds, self.bin_widths)

    def write(self, coder: AnsCoder, quantised_values: IndexArray) -> None:
        has_low_bits = self.bin_widths > 1
        low_bits = (quantised_values + self.bin_widths // 2) % self.bin_widths
        coder.push_uniform(low_bits[has_low_bits], self.bin_widths[has_low_bits])
        coder.push(_to_symbols(quantised_values, self.bin_widths) + _MAX_SYMBOL, self._build_frequency_table())

    def read(self, coder: AnsCoder) -> IndexArray:
        has_low_bits = self.bin_widths > 1
        symbols = coder.pop(self._build_frequency_table()) - _MAX_SYMBOL
        quantised_values = symbols * self.bin_widths - self.bin_widths // 2
        quantised_values[has_low_bits] += coder.pop_uniform(self.bin_widths[has_low_bits])
        return quantised_values

    def _build_frequency_table(self) -> IndexArray:
        cdf = _compute_cdf(np.arange(-_MAX_SYMBOL, _MAX_SYMBOL + 2)[:, None], self.bin_widths, self.stds)
        return compute_cumulative_frequencies(np.maximum(np.diff(cdf, axis=0), 1e-12).T)


@kernel
def _quantise_values(values: Float64Array, stds: Float64Array, bin_widths: IndexArray) -> tuple[IndexArray, float]:
    """Implement `_EntropyModel.quantise`."""
    quantised_values = np.empty(len(values), np.int64)
    total_bits = 0.0
    for index in range(len(values)):
        bin_width = bin_widths[index]
        limit = _MAX_SYMBOL * bin_width
        floor = min(max(math.floor(values[index]), -limit), limit - 1)
        best_cost = math.inf
        best_bits = 0.0
        for candidate in (floor, floor + 1, 0):
            distortion = (values[index] - candidate) ** 2
            if distortion < best_cost:
                symbol = _to_symbols(candidate, bin_width)
                lower_cdf = _compute_cdf(symbol, bin_width, stds[index])
                bits = -np.log2((_compute_cdf(symbol + 1, bin_width, stds[index]) - lower_cdf + 1e-7) / bin_width)
                cost = distortion + _RATE_WEIGHT * bits
                if cost < best_cost:
                    best_cost = cost
                    best_bits = bits
                    quantised_values[index] = candidate
        total_bits += best_bits
    return quantised_values, total_bits


@allow_in_kernels
def _to_symbols(quantised_values: Any, bin_widths: Any) -> Any:
    """Return the bin index of each of `quantised_values`. The arguments are integers or arrays of them."""
    return (quantised_values + bin_widths // 2) // bin_widths


@allow_in_kernels
def _compute_cdf(symbols: Any, bin_widths: Any, stds: Any) -> Any:
    """Return the cumulative distribution function, minus 0.5, at the lower bin edges of `symbols`.

    With 8 degrees of freedom it has a closed form without exp or erf. The arguments are numbers or arrays.
    """
    edges = (symbols * bin_widths - bin_widths // 2 - 0.5) / stds
    sine = edges / np.sqrt(6 + edges * edges)
    cos_squared = 1 - sine * sine
    return sine * (0.5 + cos_squared * (0.25 + cos_squared * (0.1875 + cos_squared * 0.15625)))


def _select_gain(ratios: Float64Array) -> int:
    """Return the index of the gain nearest to 0.9 times the RMS of `ratios`. Rounding toward zero lowers the RMS."""
    return int(np.abs(_GAINS - 0.9 * np.sqrt(np.mean(np.square(ratios)))).argmin())
