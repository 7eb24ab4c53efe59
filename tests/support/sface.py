"""A stub SFace network: a random projection of the high-pass filtered image, which separates the two test subjects."""

import numpy as np
import pytest

_GRAPH_TEMPLATE = """<ir_version: 8, opset_import: ["": 17]>
stub (float[1, 3, {side}, {side}] data, float[2352, {dimensions}] weights) => (float[1, {dimensions}] fc1) {{
    pooled = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (data)
    low_pass = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (pooled)
    high_pass = Sub (pooled, low_pass)
    flattened = Flatten (high_pass)
    fc1 = MatMul (flattened, weights)
}}"""


def require_sface_extra():
    """Skip the calling test unless the `sface` extra is installed."""
    for module_name in ("huggingface_hub", "onnx", "onnxruntime"):
        pytest.importorskip(module_name, reason="the sface extra is not installed")


def build_stub_sface(seed=0, side=112, dimensions=128):
    """Return a serialised ONNX model from (1, 3, side, side) to (1, dimensions).

    As in the published SFace files, the weights are also listed as graph inputs.
    """
    require_sface_extra()
    import onnx

    model = onnx.parser.parse_model(_GRAPH_TEMPLATE.format(side=side, dimensions=dimensions))
    weights = np.random.default_rng(seed).normal(size=(2352, dimensions)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    return model.SerializeToString()
