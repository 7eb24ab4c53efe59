"""Serialisation of the locator's stages. Every shape is validated, because the kernels do no bounds checking."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from facespace.core.geometry.pose import FRONTAL_BOX
from facespace.core.kernels.simd import LANES
from facespace.core.locate.estimators import BOX, OCCLUSION, OUTPUT_COUNT, POSE_DELTA, Estimator
from facespace.core.locate.filter_bank import FILTER_COUNT, FilterBank
from facespace.core.network.network import Layer, Network
from facespace.models.archive import MAX_PATCH_SIDE_PX, Arrays, StageEntry, read_array, require_valid

# Limit for each pose delta weight and offset, in face sides or log scale. Larger values make poses overflow.
_MAX_POSE_DELTA = 5


def serialise_stage(name: str, stage: FilterBank | Estimator) -> tuple[StageEntry, dict[str, NDArray[Any]]]:
    """Return the manifest entry of `stage` and its arrays, whose keys are prefixed with `name`."""
    fields: dict[str, Any] = {
        "face_px": stage.face_px,
        "threshold": stage.threshold,
        "log_intensity": stage.log_intensity,
    }
    arrays: dict[str, NDArray[Any]] = {}
    if isinstance(stage, FilterBank):
        layers = stage.correlator.layers
        fields |= {"angle_count": stage.angle_count, "scale_step": stage.scale_step}
    else:
        layers = stage.network.layers
        arrays |= {f"{name}/filters": stage.filters, f"{name}/offsets": stage.offsets}
    for index, layer in enumerate(layers):
        arrays |= {f"{name}/{index}/weights": layer.weights, f"{name}/{index}/biases": layer.biases}
    return StageEntry(strides=[layer.stride for layer in layers], **fields), arrays


def read_bank(arrays: Arrays, name: str, entry: StageEntry) -> FilterBank:
    """Build the filter bank from `entry` and the `arrays` whose keys are prefixed with `name`."""
    *hidden_layers, output_layer = _read_layers(arrays, name, entry)
    filter_count = len(output_layer.biases)
    require_valid(filter_count == FILTER_COUNT, f"the bank has {filter_count} filters; expected {FILTER_COUNT}")
    return FilterBank(
        Network(tuple(hidden_layers)),
        Layer(output_layer.weights, output_layer.biases, output_layer.stride, rectified=False),
        entry.face_px,
        entry.threshold,
        entry.angle_count,
        entry.scale_step,
        entry.log_intensity,
    )


def read_estimator(arrays: Arrays, name: str, entry: StageEntry) -> Estimator:
    """Build an estimator from `entry` and the `arrays` whose keys are prefixed with `name`.

    Formats 1 and 2 have no outputs from `BOX` onwards. Those are filled with constants: the box of a frontal face,
    zero pitch and no occlusion.
    """
    layers = _read_layers(arrays, name, entry)
    offsets = read_array(arrays, f"{name}/offsets", None)
    stored_count = len(offsets)
    require_valid(
        stored_count in (BOX.start, OUTPUT_COUNT),
        f"array {name}/offsets has length {stored_count}; expected {BOX.start} or {OUTPUT_COUNT}",
    )
    filters = read_array(arrays, f"{name}/filters", len(layers[-1].biases), stored_count)
    require_valid(
        abs(np.vstack([filters, offsets])[:, POSE_DELTA]).max() <= _MAX_POSE_DELTA,
        f"stage {name} has pose delta filters or offsets above {_MAX_POSE_DELTA} in magnitude",
    )
    box_centre, box_size = FRONTAL_BOX
    default_offsets = np.zeros(OUTPUT_COUNT, np.float32)
    default_offsets[BOX] = (box_centre.real, box_centre.imag, np.log(box_size.real), np.log(box_size.imag))
    default_offsets[OCCLUSION] = -10
    filters = np.pad(filters, [(0, 0), (0, OUTPUT_COUNT - stored_count)])
    offsets = np.r_[offsets, default_offsets[stored_count:]]
    return Estimator(Network(layers), filters, offsets, entry.face_px, entry.threshold, entry.log_intensity)


def _read_layers(arrays: Arrays, name: str, entry: StageEntry) -> tuple[Layer, ...]:
    layers = []
    input_channels = 1
    for index, stride in enumerate(entry.strides):
        weights = read_array(arrays, f"{name}/{index}/weights", None, None, None, input_channels)
        output_channels, height, width, _ = weights.shape
        require_valid(
            output_channels % LANES == 0 and height == width >= stride and height * input_channels % 4 == 0,
            f"array {name}/{index}/weights has shape {weights.shape}, which is not supported with stride {stride}",
        )
        layer = Layer(weights, read_array(arrays, f"{name}/{index}/biases", output_channels), stride)
        require_valid(layer.fits_fixed_point, f"layer {name}/{index} has values too large for fixed-point arithmetic")
        layers.append(layer)
        input_channels = output_channels
    receptive_field = Network(tuple(layers)).receptive_field
    require_valid(
        receptive_field <= MAX_PATCH_SIDE_PX,
        f"stage {name} has a receptive field of {receptive_field} pixels; the limit is {MAX_PATCH_SIDE_PX}",
    )
    return tuple(layers)
