"""Division of a scan into tiles of bounded size, so that no cost or prior depends on the image's size."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import ComplexArray, Float64Array
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.limits import MIN_FACE_LIMIT_PX
from facespace.core.locate.filter_bank import FilterBank

_MAX_SIDE_PX = 1536  # of a tile's interior, in pixels of its octave
_OCTAVES_PER_LEVEL = 2  # The tiles of one level cover this range of face scales, and the last level covers the rest.
_SCALE_STEP = math.sqrt(2)  # finer than that of `locate`, so that a face in a dense crowd has more chances of a peak
_PADDING_RATIO = 1.0  # width of the pixels that are scanned around the interior, relative to the largest face scale
# Distance outside the interior at which a peak is retained, relative to its scale. Adjacent tiles scan different grids,
# so each could place a face on their border in the other.
_OVERLAP_RATIO = 0.5


@dataclass(frozen=True)
class Tile:
    """A rectangle of face centres and a range of face scales. All lengths are in pixels of the pyramid's octave 0."""

    octave: int  # the octave that is scanned
    top_left: complex
    bottom_right: complex
    min_face: float
    max_face: float  # infinite if the tile is the complete image

    def compute_distances(self, points: ComplexArray) -> Float64Array:
        """Return the Chebyshev distance from each of `points` (n,) to the tile, which is not positive inside it."""
        before = self.top_left - points
        after = points - self.bottom_right
        return np.maximum(np.maximum(before.real, before.imag), np.maximum(after.real, after.imag))

    def find_peaks(self, bank: FilterBank, pyramid: Pyramid, x_axis: complex, threshold_offset: float) -> ComplexArray:
        """Return the poses (n, 2) of the peaks in the tile, scanned so that faces along `x_axis` are upright."""
        reduction = 1 << self.octave
        is_complete_image = math.isinf(self.max_face)
        padding = 0 if is_complete_image else _PADDING_RATIO * self.max_face * (1 + 1j)
        start = (self.top_left - padding) / reduction
        end = (self.bottom_right + padding) / reduction
        left = max(int(start.real), 0)
        top = max(int(start.imag), 0)
        pixels = pyramid.get_octave(self.octave)[top : math.ceil(end.imag), left : math.ceil(end.real)]
        poses, _ = bank.find_peaks(
            Pyramid.from_images([pixels]), self.min_face / reduction, 180, threshold_offset, x_axis, _SCALE_STEP
        )
        poses[:, 0] += complex(left, top)
        poses *= reduction
        if is_complete_image:
            return poses
        scales = abs(poses[:, 1])
        return poses[(self.compute_distances(poses[:, 0]) <= _OVERLAP_RATIO * scales) & (scales < self.max_face)]


def iter_tiles(width: int, height: int, min_face: float) -> Iterator[Tile]:
    """Yield tiles that together cover every position in an image, at every face scale from `min_face` up."""
    while True:
        octave = max(int(math.log2(min_face / MIN_FACE_LIMIT_PX)), 0)
        column_count, row_count = (math.ceil(side / (_MAX_SIDE_PX << octave)) for side in (width, height))
        if column_count == row_count == 1:
            yield Tile(octave, 0j, complex(width, height), min_face, math.inf)
            return
        size = complex(width / column_count, height / row_count)
        max_face = min_face * 2**_OCTAVES_PER_LEVEL
        for row, column in itertools.product(range(row_count), range(column_count)):
            top_left = complex(column * size.real, row * size.imag)
            yield Tile(octave, top_left, top_left + size, min_face, max_face)
        min_face = max_face
