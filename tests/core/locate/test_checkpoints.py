"""A search calls its checkpoint between batches, and stops when the checkpoint raises."""

import numpy as np
import pytest

from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.cascade import POSES_PER_CHECKPOINT
from facespace.core.locate.exhaustive.search import find_candidate_poses
from facespace.core.locate.locator import SearchParameters


class CancellingCheckpoint:
    def __init__(self):
        self.call_count = 0

    def __call__(self):
        self.call_count += 1
        raise TimeoutError


@pytest.fixture(scope="module")
def pyramid(astronaut):
    return Pyramid.from_images([np.asarray(astronaut.convert("L"))])


def test_exception_from_checkpoint_propagates_out_of_cascade_kernel(model, pyramid):
    coordinates = np.arange(40) * 12.0
    centres = (coordinates + 1j * coordinates[:, None]).ravel()
    assert len(centres) > 3 * POSES_PER_CHECKPOINT
    peaks = (np.stack([centres, np.full(len(centres), 20)], axis=1), np.ones(len(centres)))
    checkpoint = CancellingCheckpoint()
    with pytest.raises(TimeoutError):
        model.locator.estimate_candidates(pyramid, peaks, SearchParameters(), checkpoint)
    assert checkpoint.call_count == 1


@pytest.mark.slow
def test_exhaustive_search_stops_after_first_tile(model, pyramid):
    checkpoint = CancellingCheckpoint()
    with pytest.raises(TimeoutError):
        find_candidate_poses(model.locator, pyramid, SearchParameters(), checkpoint)
    assert checkpoint.call_count == 1
