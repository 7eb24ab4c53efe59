"""Measures search time against image area, on patterns with many correlation peaks: python -m benchmarks.growth"""

import timeit
from functools import partial

import numpy as np

from benchmarks.tables import print_row, start_table
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model

SIDES_PX = (1000, 3162)  # The second image has ten times the area of the first.
PATTERNS = {
    "noise": lambda y, x: np.random.default_rng(0).integers(0, 256, y.shape),
    "stripes": lambda y, x: 255 * (y // 6 % 2),
    "checkerboard": lambda y, x: 255 * ((y // 6 + x // 6) % 2),
}

if __name__ == "__main__":
    locator = read_model(DEFAULT_MODEL_PATH).locator
    start_table("At min_face=12", "Pattern", *(f"ms at {side} px" for side in SIDES_PX), "Growth")
    for name, make_pattern in PATTERNS.items():
        pyramids = (
            Pyramid.from_images([make_pattern(*np.indices((side, side))).astype(np.uint8)]) for side in SIDES_PX
        )
        searches = (partial(locator.locate, pyramid, SearchParameters(min_face=12)) for pyramid in pyramids)
        small_ms, large_ms = (1000 * min(timeit.repeat(search, number=1, repeat=4)) for search in searches)
        print_row(name, small_ms, large_ms, large_ms / small_ms)
