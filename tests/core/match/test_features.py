"""The local features of the matchers in model formats 1 to 3."""

import numpy as np
import pytest

from facespace.core.geometry.pose import FRONTAL_LANDMARKS
from facespace.core.match.eigenfeatures import compute_centred_features
from facespace.core.match.face_crops import CROP_PX, FaceCrops
from facespace.core.match.features import GRADIENTS_LENGTH, REGION_COUNT, REGION_LENGTH


def test_features_match_recorded_values():
    """Stored matchers were fitted to these features, so the feature extraction must not change."""
    y, x = np.mgrid[:CROP_PX, :CROP_PX]
    crop = ((x * x + 3 * x * y + 2 * y * y) // 90 % 200).astype(np.uint8)
    crops = FaceCrops(crop[None], FRONTAL_LANDMARKS[None], np.array([10.0]))
    zero_means = np.zeros((REGION_COUNT, REGION_LENGTH), np.float32)
    features = compute_centred_features(crops, np.zeros((1, 1, 1)), zero_means)[0]
    gradients, binary_codes = np.split(features, [GRADIENTS_LENGTH], axis=1)
    expected = [-0.371, -0.736, -2.331, -0.736, -3.866, -1.856, -1.101, -2.752, 0.483, -1.55, -2.0, -1.92, -2.697]
    assert gradients @ np.cos(np.arange(gradients.shape[1]) ** 2) == pytest.approx(expected, abs=0.01)
    expected = [1.99, 1.29, 1.02, 1.71, 0.84]
    # The tolerance is larger because a bit that compares nearly equal values can differ between CPUs.
    assert binary_codes[::3] @ np.cos(np.arange(binary_codes.shape[1]) ** 2) == pytest.approx(expected, abs=0.15)
