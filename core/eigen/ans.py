"""An entropy coder that uses range asymmetric numeral systems (rANS). Stored codes depend on every constant here.

The state has 64 bits, words have 32 and probabilities have 24. A distribution is a row of cumulative frequencies from
0 to 2**24. The coder is a stack: calls to `pop` return symbols in the reverse order of the calls to `push`.
"""

import bisect

import numpy as np

from facespace.core.arrays import Float64Array, IndexArray

_PRECISION_BITS = 24
_WORD_BITS = 32
_TOTAL_FREQUENCY = 1 << _PRECISION_BITS
_WORD_MODULUS = 1 << _WORD_BITS


def compute_cumulative_frequencies(weights: Float64Array) -> IndexArray:
    """Return the table (n, symbols + 1) for positive `weights` (n, symbols). Every frequency is at least 1."""
    symbol_count = weights.shape[1]
    sums = np.cumulative_sum(weights, axis=1, include_initial=True)
    scaled_sums = sums * ((_TOTAL_FREQUENCY - symbol_count) / sums[:, -1:])
    table: IndexArray = scaled_sums.astype(np.int64) + np.arange(symbol_count + 1)
    table[:, -1] = _TOTAL_FREQUENCY
    return table


class AnsCoder:
    def __init__(self, content: bytes) -> None:
        """Load `content`, a little-endian integer whose two most significant words are the state."""
        self._words: list[int] = np.frombuffer(content + bytes(-len(content) % 4), "<u4").tolist()
        self._state = 0
        while self._words and self._state < _WORD_MODULUS:
            self._state = self._state << _WORD_BITS | self._words.pop()

    def to_bytes(self) -> bytes:
        return np.array(self._words, "<u4").tobytes() + self._state.to_bytes(8, "little").rstrip(b"\0")

    def push(self, symbols: IndexArray, table: IndexArray) -> None:
        """Encode each of `symbols` (n) with the corresponding row of cumulative frequencies in `table`."""
        rows = np.arange(len(symbols))
        self._push_intervals(table[rows, symbols], table[rows, symbols + 1])

    def push_uniform(self, symbols: IndexArray, alphabet_sizes: IndexArray) -> None:
        """Encode each `symbols[i]` as uniform in `range(alphabet_sizes[i])`.

        The last symbol of an alphabet also receives the remainder of the total frequency.
        """
        frequencies = _TOTAL_FREQUENCY // alphabet_sizes
        starts = symbols * frequencies
        self._push_intervals(starts, np.where(symbols == alphabet_sizes - 1, _TOTAL_FREQUENCY, starts + frequencies))

    def pop(self, table: IndexArray) -> IndexArray:
        """Decode one symbol for each row of `table`. This is the inverse of `push`."""
        flat_table = table.ravel().data
        row_length = table.shape[1]
        symbols = []
        for row_start in range(0, table.size, row_length):
            end_index = bisect.bisect_right(
                flat_table, self._state % _TOTAL_FREQUENCY, row_start, row_start + row_length
            )
            self._pop_interval(flat_table[end_index - 1], flat_table[end_index])
            symbols.append(end_index - 1 - row_start)
        return np.array(symbols, np.int64)

    def pop_uniform(self, alphabet_sizes: IndexArray) -> IndexArray:
        """Decode one symbol for each of `alphabet_sizes`. This is the inverse of `push_uniform`."""
        symbols = []
        for alphabet_size in alphabet_sizes.tolist():
            frequency = _TOTAL_FREQUENCY // alphabet_size
            symbol = min(self._state % _TOTAL_FREQUENCY // frequency, alphabet_size - 1)
            end = _TOTAL_FREQUENCY if symbol == alphabet_size - 1 else (symbol + 1) * frequency
            self._pop_interval(symbol * frequency, end)
            symbols.append(symbol)
        return np.array(symbols, np.int64)

    def _push_intervals(self, starts: IndexArray, ends: IndexArray) -> None:
        state = self._state
        for start, frequency in zip(starts[::-1].tolist(), (ends - starts)[::-1].tolist(), strict=True):
            if state >> (2 * _WORD_BITS - _PRECISION_BITS) >= frequency:
                self._words.append(state % _WORD_MODULUS)
                state >>= _WORD_BITS
            state = (state // frequency << _PRECISION_BITS) + state % frequency + start
        self._state = state

    def _pop_interval(self, start: int, end: int) -> None:
        self._state = (self._state >> _PRECISION_BITS) * (end - start) + self._state % _TOTAL_FREQUENCY - start
        if self._state < _WORD_MODULUS and self._words:
            self._state = self._state << _WORD_BITS | self._words.pop()
