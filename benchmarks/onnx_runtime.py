"""Times the locator's four networks on the built-in convolution kernel and on ONNX Runtime, on one thread.

    python -m benchmarks.onnx_runtime

It requires `pip install onnx onnxruntime`.
"""

import timeit
from functools import partial

import click
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.tables import print_row, start_table
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT, Network
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model


def _create_session(network: Network, images: np.ndarray) -> onnxruntime.InferenceSession:
    """Convert `network` to an ONNX session for `images`: float32, or int8 with per-channel scales for uint8 input."""
    nodes = []
    constants = {"activation_scale": np.float32(1 / QUANTISATION_SCALE), "weight_zero_point": np.int8(0)}
    input_zero_point = ZERO_POINT
    for index, layer in enumerate(network.layers):
        weights = layer.weights.transpose(0, 3, 1, 2)
        strides = [layer.stride] * 2
        if images.dtype == np.uint8:
            scales = abs(weights).max(axis=(1, 2, 3), initial=1e-3) / 127
            layer_constants = {
                "w": np.rint(weights / scales[:, None, None, None]).astype(np.int8),
                "scale": scales,
                "b": np.rint(layer.biases * QUANTISATION_SCALE / scales).astype(np.int32),
                "in": np.uint8(input_zero_point),
                "out": np.uint8(layer.zero_point),
            }
            input_zero_point = layer.zero_point
            inputs = [
                f"x{index}",
                "activation_scale",
                f"in{index}",
                f"w{index}",
                f"scale{index}",
                "weight_zero_point",
                "activation_scale",
                f"out{index}",
                f"b{index}",
            ]
            nodes.append(helper.make_node("QLinearConv", inputs, [f"x{index + 1}"], strides=strides))
        else:
            layer_constants = {"w": weights, "b": layer.biases}
            nodes.append(
                helper.make_node("Conv", [f"x{index}", f"w{index}", f"b{index}"], [f"sum{index}"], strides=strides)
            )
            nodes.append(
                helper.make_node("Relu" if layer.rectified else "Identity", [f"sum{index}"], [f"x{index + 1}"])
            )
        constants |= {f"{name}{index}": value for name, value in layer_constants.items()}
    tensor_type = helper.np_dtype_to_tensor_dtype(images.dtype)
    graph_inputs_and_outputs = (
        [helper.make_tensor_value_info("x0", tensor_type, images.shape)],
        [helper.make_tensor_value_info(f"x{index + 1}", tensor_type, None)],
    )
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "network", *graph_inputs_and_outputs, tensors),
        opset_imports=[helper.make_opsetid("", 17)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@click.command(help=__doc__)
def main() -> None:
    onnxruntime.disable_telemetry_events()
    locator = read_model(DEFAULT_MODEL_PATH).locator
    rng = np.random.default_rng(0)
    workloads = {"bank": (locator.bank.correlator, 1, 256)}
    for name, image_count in (("coarse", 48), ("fine", 16), ("detail", 2)):
        network = getattr(locator, name).network
        workloads[name] = network, image_count, network.receptive_field
    start_table("Microseconds", "Network", "Images", "facespace", "ONNX Runtime, 8 bits", "ONNX Runtime, floats")
    for name, (network, image_count, side) in workloads.items():
        images = rng.integers(64, 192, (image_count, side, side), np.uint8)
        inputs = images[:, None], (images[:, None] - np.float32(ZERO_POINT)) / QUANTISATION_SCALE
        forward_functions = [
            partial(network.forward, images),
            *(partial(_create_session(network, tensor).run, None, {"x0": tensor}) for tensor in inputs),
        ]
        durations_us = (1e5 * min(timeit.repeat(forward, number=10, repeat=30)) for forward in forward_functions)
        print_row(name, f"{image_count} of {side}x{side}", *(f"{duration_us:.0f}" for duration_us in durations_us))


if __name__ == "__main__":
    main()
