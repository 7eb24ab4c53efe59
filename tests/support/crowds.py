"""Synthetic images with a known, large number of faces."""

import numpy as np
from PIL import Image

CELL_PX = 64


def build_crowd(astronaut, column_count, row_count):
    """Return a grid of copies of the head in `astronaut`, each in a square cell of `CELL_PX` pixels."""
    head = astronaut.crop((155, 45, 295, 195)).resize((CELL_PX, CELL_PX))
    return Image.fromarray(np.tile(np.asarray(head), (row_count, column_count, 1)))
