"""The logistic function. `scipy.special.expit` would add SciPy's import time to every command that locates a face."""

import numpy as np
from numpy.typing import NDArray


def to_probabilities[Float: np.floating](log_odds: NDArray[Float]) -> NDArray[Float]:
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2), log_odds.dtype)
