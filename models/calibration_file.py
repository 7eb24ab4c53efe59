"""Serialisation of the locator's calibration, and its derivation for a model that has no fitted one."""

from collections.abc import Sequence

import numpy as np

from facespace.core.locate.confidence import FEATURES, GATES, Calibration, StepEstimators
from facespace.models.archive import Arrays, Manifest, read_array, require_valid

_OPEN_THRESHOLD = -100.0  # lower than any score
_FIRST_COARSE_TOLERANCE = 1.2  # a face scores low until its pose is near the truth
# Each row approximates one of the manifest's `cues` by the offset and the context features.
_CUE_FEATURES = np.array(
    [
        [1, -2, 0, 0, 0, 0, 0],  # upright, from 1 to -1
        [0, 0, 1, 0, 0, 0, 0],  # size
        [0, 0, 0, 0, 0, 0, 0],  # overlap with a larger face, which does not improve the ranking
        [0, 0, 0, 0, 0.6, 0, 0],  # neighbours, with a lower gain inside the log
    ]
)


def collect_calibration_arrays(calibration: Calibration) -> Arrays:
    """Return the weights of `calibration` by entry name. The manifest has its thresholds."""
    return {"calibration/gates": calibration.gate_weights, "calibration/confidence": calibration.confidence_weights}


def read_calibration(manifest: Manifest, arrays: Arrays, step_estimators: StepEstimators) -> Calibration:
    """Return the stored calibration, or the one that the scalars of formats 1 to 3 imply."""
    if manifest.calibration:
        return derive_calibration(step_estimators, *manifest.calibration, manifest.cue_weights)
    threshold_count = len(manifest.gate_thresholds)
    require_valid(threshold_count == len(GATES), f"gate_thresholds has {threshold_count} values; expected {len(GATES)}")
    return Calibration(
        read_array(arrays, "calibration/gates", len(GATES), len(FEATURES), dtype=np.float64),
        np.array(manifest.gate_thresholds),
        read_array(arrays, "calibration/confidence", len(FEATURES), dtype=np.float64),
    )


def derive_calibration(
    step_estimators: StepEstimators,
    gain: float = 1.0,
    offset: float = 0.0,
    cue_weights: Sequence[float] = (0, 0, 0, 0),
) -> Calibration:
    """Return a calibration whose log odds are `gain` * (the latest score + the weighted cues) + `offset`.

    At each of GATES, an upright candidate must exceed the threshold of its entry in `step_estimators`, if there is one.
    """
    weights = gain * np.eye(len(FEATURES))
    weights[:, FEATURES.index("offset") :] = gain * np.array(cue_weights) @ _CUE_FEATURES
    weights[:, FEATURES.index("offset")] += offset
    scores = np.array([estimator.threshold if estimator else _OPEN_THRESHOLD for estimator in step_estimators])
    scores[GATES.index("coarse")] -= _FIRST_COARSE_TOLERANCE
    thresholds = gain * scores + weights[0, FEATURES.index("offset")]
    return Calibration(weights[: len(GATES)], thresholds[: len(GATES)], weights[FEATURES.index("final fine")])
