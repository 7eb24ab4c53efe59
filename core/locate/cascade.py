"""The steps of stage 2. Each one extracts new patches at the poses that passed the gate of the previous step."""

import cmath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from facespace.core.arrays import ComplexArray, Float64Array, IndexArray, UInt8Array
from facespace.core.kernels.checkpoint import call_checkpoint
from facespace.core.kernels.jit import inlined_kernel, kernel
from facespace.core.locate.confidence import CONTEXT_START, FEATURES, GATES, STEPS
from facespace.core.locate.context import Frame, compute_context_features
from facespace.core.locate.estimators import BOX, OUTPUT_COUNT, SCORE, PackedEstimator, estimate_poses, measure_delta
from facespace.core.locate.nms import suppress_overlaps

POSES_PER_CHECKPOINT = 512

_FIRST_PASS_LOG_ODDS = -3.0  # peaks above this value at the first gate are processed in the first pass
_CERTAIN_LOG_ODDS = 3.6  # a candidate above this value suppresses those at its position, whatever their scale and roll
_MAX_ROLL_CORRECTION_RAD = 0.45  # change of roll that later steps may still apply to a candidate

# Plain integers, which Numba treats as compile-time constants.
_GATE_COUNT = len(GATES)
_FEATURE_COUNT = len(FEATURES)
_STEP_COUNT = len(STEPS)
_BANK, _PREFILTER, _WIDE, _FINE, _SECOND_FINE, _FINAL_WIDE, _FINAL_FINE = map(
    STEPS.index, ("bank", "prefilter", "wide", "fine", "second fine", "final wide", "final fine")
)
_DELTA, _WIDTH, _OFFSET = map(FEATURES.index, ("delta", "width", "offset"))
_BOX_START = BOX.start
_BOX_STOP = BOX.stop

# For each of STEPS: its estimator, and whether it has one. A missing one has a substitute that is never run.
type PackedEstimators = tuple[tuple[PackedEstimator, ...], tuple[bool, ...]]
type PackedCalibration = tuple[Float64Array, Float64Array, Float64Array]  # the fields of `Calibration`
type _Image = tuple[UInt8Array, IndexArray]  # the fields of `Pyramid`


class CascadeState(NamedTuple):
    """One row per peak, which each step updates. The first three fields are those of `Estimates`."""

    patch_poses: ComplexArray
    outputs: Float64Array
    poses: ComplexArray
    features: Float64Array  # (n, len(FEATURES))


@kernel
def run_cascade(
    image: _Image,
    peaks: ComplexArray,
    margins: Float64Array,
    step_estimators: PackedEstimators,
    calibration: PackedCalibration,
    frame: Frame,
    max_angle: float,
    checkpoint_address: int,
    trace: Float64Array,
) -> tuple[IndexArray, CascadeState]:
    """Refine `peaks` (n, 2). Return the indices of those that pass every gate and non-maximum suppression.

    `margins` (n,) are their scores at the first gate, `max_angle` is in degrees, and `checkpoint_address` is from
    `export_checkpoint`. Unless it is empty, `trace` (n, len(GATES), len(FEATURES)) receives the features with which
    each peak passes each gate. In the result, a score is the log odds of a face without the context features.

    The first pass processes the most probable peaks. Its faces are the anchors of the second pass: they suppress the
    peaks at their positions, and raise the log odds of their neighbours. So the search is deeper in a crowd.

    The cascade is a single kernel because, on a small image, the Python overhead between steps would cost as much as
    a step.
    """
    estimators, has_estimator = step_estimators
    gate_weights, gate_thresholds, confidence_weights = calibration
    state = _create_state(peaks, margins)
    anchors = np.empty(0, np.int64)
    peak_log_odds = _compute_log_odds(state, np.arange(len(peaks)), anchors, gate_weights[_BANK], frame)
    for is_first_pass in (True, False):
        indices = np.array(
            [index for index, value in enumerate(peak_log_odds) if (value > _FIRST_PASS_LOG_ODDS) == is_first_pass],
            np.int64,
        )
        for step in range(_STEP_COUNT):
            if has_estimator[step]:
                pending_indices = _skip_certain(state, indices, step, gate_weights)
                if not _run_step(state, pending_indices, image, estimators[step], step, checkpoint_address):
                    return indices[:0], state
            if step == _BANK or (step < _GATE_COUNT and has_estimator[step]):
                log_odds = _compute_log_odds(state, indices, anchors, gate_weights[step], frame)
                _exclude_rolls(state, indices, log_odds, max_angle)
                # A strong peak may have the wrong scale, so it must not suppress those of other scales unexamined.
                certain_log_odds = np.inf if is_first_pass and step == _BANK else _CERTAIN_LOG_ODDS
                indices = _select_maxima(state, indices, log_odds, anchors, gate_thresholds[step], certain_log_odds)
                for index in indices[: len(trace)]:
                    _copy_row(trace[index, step], state.features[index])
        for index in indices:
            state.outputs[index, SCORE] = _compute_dot_product(
                confidence_weights[:CONTEXT_START], state.features[index]
            )
        indices = _concatenate_indices(anchors, indices)
        log_odds = _compute_log_odds(state, indices, anchors, confidence_weights, frame)
        anchors = _select_maxima(state, indices, log_odds, anchors[:0], -np.inf, -np.inf)
    return anchors, state


@kernel
def _create_state(peaks: ComplexArray, margins: Float64Array) -> CascadeState:
    features = np.zeros((len(peaks), _FEATURE_COUNT))
    for index, margin in enumerate(margins):
        features[index, _BANK] = margin
        features[index, _OFFSET] = 1
    return CascadeState(peaks.copy(), np.empty((len(peaks), OUTPUT_COUNT)), peaks.copy(), features)


@kernel
def _skip_certain(state: CascadeState, indices: IndexArray, step: int, gate_weights: Float64Array) -> IndexArray:
    """Return those of the rows `indices` that need `step`.

    The second fine step and the final wide one only improve the classification. So a candidate that was certain at
    the previous gate skips them, and repeats that estimator's earlier score.
    """
    if step not in (_SECOND_FINE, _FINAL_WIDE):
        return indices
    pending_indices = [0 for _ in range(0)]  # an empty list whose element type Numba can infer
    for index in indices:
        features = state.features[index]
        if _compute_dot_product(gate_weights[step - 1], features) > _CERTAIN_LOG_ODDS:
            features[step] = features[_FINE if step == _SECOND_FINE else _WIDE]
        else:
            pending_indices.append(index)
    return np.array(pending_indices, np.int64)


@inlined_kernel
def _run_step(
    state: CascadeState,
    indices: IndexArray,
    image: _Image,
    estimator: PackedEstimator,
    step: int,
    checkpoint_address: int,
) -> bool:
    """Run the `estimator` of `step` on the rows `indices` of `state`. Return False if the search is cancelled.

    The prefilter is too imprecise to move a candidate. The two final steps use the same pose, average each patch with
    its flip, and average their boxes.
    """
    pixels, octaves = image
    image_indices = np.zeros(POSES_PER_CHECKPOINT, np.int64)
    for start in range(0, len(indices), POSES_PER_CHECKPOINT):
        if start and call_checkpoint(checkpoint_address):
            return False
        batch = indices[start : start + POSES_PER_CHECKPOINT]
        patch_poses = _take_rows(state.poses, batch)
        outputs, poses = estimate_poses(pixels, octaves, image_indices, patch_poses, step >= _GATE_COUNT, estimator)
        for row, index in enumerate(batch):
            follows_final_wide = step == _FINAL_FINE and state.patch_poses[index, 0] == patch_poses[row, 0]
            if follows_final_wide:
                for column in range(_BOX_START, _BOX_STOP):
                    outputs[row, column] = (outputs[row, column] + state.outputs[index, column]) / 2
            state.features[index, step] = outputs[row, SCORE]
            state.features[index, _DELTA] = measure_delta(outputs[row])
            state.features[index, _WIDTH] = outputs[row, _BOX_START + 2]
            _copy_row(state.outputs[index], outputs[row])
            _copy_row(state.patch_poses[index], patch_poses[row])
            if step not in (_PREFILTER, _FINAL_WIDE):
                _copy_row(state.poses[index], poses[row])
    return True


@kernel
def _exclude_rolls(state: CascadeState, indices: IndexArray, log_odds: Float64Array, max_angle: float) -> None:
    """Set the `log_odds` of the rows `indices` to -inf if their roll cannot return to within `max_angle` degrees."""
    for row, index in enumerate(indices):
        if abs(cmath.phase(state.poses[index, 1])) > np.radians(max_angle) + _MAX_ROLL_CORRECTION_RAD:
            log_odds[row] = -np.inf


@kernel
def _compute_log_odds(
    state: CascadeState, indices: IndexArray, anchors: IndexArray, weights: Float64Array, frame: Frame
) -> Float64Array:
    """Update the context features of the rows `indices`, given the rows `anchors`, and apply `weights` to each row."""
    context = compute_context_features(
        _take_rows(state.poses, indices), _take_rows(state.poses, anchors), _take_scores(state, anchors), frame
    )
    log_odds = np.empty(len(indices))
    for row, index in enumerate(indices):
        _copy_row(state.features[index, CONTEXT_START:], context[row])
        log_odds[row] = _compute_dot_product(weights, state.features[index])
    return log_odds


@kernel
def _select_maxima(
    state: CascadeState,
    indices: IndexArray,
    log_odds: Float64Array,
    anchors: IndexArray,
    threshold: float,
    certain_log_odds: float,
) -> IndexArray:
    """Return the `indices` whose `log_odds` exceed `threshold`, and that no other candidate or anchor suppresses."""
    poses = _take_rows(state.poses, _concatenate_indices(indices, anchors))
    scores = np.empty(len(poses))
    _copy_row(scores, log_odds)
    _copy_row(scores[len(indices) :], _take_scores(state, anchors))
    rows = suppress_overlaps(poses, scores, threshold, certain_log_odds)
    return np.array([indices[row] for row in rows if row < len(indices)], np.int64)


# The remaining functions are loops, which Numba compiles much faster than the equivalent NumPy expressions.


@kernel
def _take_rows(array: NDArray[Any], row_indices: IndexArray) -> NDArray[Any]:
    result = np.empty((len(row_indices), array.shape[1]), array.dtype)
    for row, index in enumerate(row_indices):
        _copy_row(result[row], array[index])
    return result


@kernel
def _take_scores(state: CascadeState, indices: IndexArray) -> Float64Array:
    scores = np.empty(len(indices))
    for row, index in enumerate(indices):
        scores[row] = state.outputs[index, SCORE]
    return scores


@kernel
def _concatenate_indices(first: IndexArray, second: IndexArray) -> IndexArray:
    result = np.empty(len(first) + len(second), np.int64)
    _copy_row(result, first)
    _copy_row(result[len(first) :], second)
    return result


@kernel
def _copy_row(target: NDArray[Any], source: NDArray[Any]) -> None:
    """Overwrite the first values of `target` with `source`."""
    for index in range(len(source)):
        target[index] = source[index]


@kernel
def _compute_dot_product(weights: Float64Array, values: Float64Array) -> float:
    """Return the dot product of `weights` and the first `values`."""
    total = 0.0
    for index in range(len(weights)):
        total += weights[index] * values[index]
    return total
