"""The synthetic occlusions."""

import numpy as np

from testbed.stickers import apply_sticker


def test_sticker_is_drawn_on_a_copy(model, astronaut):
    original = np.asarray(astronaut.convert("L"))
    writable_image = original.copy()
    assert not np.array_equal(apply_sticker("mask", writable_image, model.locator), original)
    assert np.array_equal(writable_image, original)
