"""A matcher that runs SFace on ONNX Runtime. It is not stored in a model file and can be combined with any model.

The package includes no SFace output. The cohort is computed from images of mean faces when the ONNX file is loaded.
"""

import hashlib
import math
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np

from facespace.core.arrays import Float32Array, UInt8Array
from facespace.core.errors import MatcherUnavailableError
from facespace.core.match.cohort_matcher import CohortMatcher, ThresholdParameters
from facespace.core.match.matcher import normalise_rows
from facespace.core.match.sface import DIMENSIONS, SFace
from facespace.models.model import Model
from facespace.models.occlusion_file import load_occlusion_network

MEAN_FACES_PATH = Path(__file__).with_name("mean_faces.webp")  # aligned face crops, stacked vertically
_INFANT_INDICES = [6, 8, 16, 41]  # the mean faces that show infants (model-labelled)
_IMPOSTOR_STD = 0.09
_THRESHOLD_PARAMETERS = ThresholdParameters(
    cohort_offset=1.72, impostor_stds=(1.17, 0.705), high_cohort_score=math.inf, tail_scale=0.29, tail_nuisance_gain=1
)


class _OnnxNetwork:
    """Creates its session on first use, so that a process that matches no faces does not need ONNX Runtime."""

    def __init__(self, graph: bytes) -> None:
        self._graph = graph

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        """Pickle only the graph, because a session cannot be pickled."""
        return type(self), (self._graph,)

    def __call__(self, image: Float32Array) -> Float32Array:
        return np.asarray(self._session.run(None, {self._session.get_inputs()[0].name: image})[0])

    @cached_property
    def _session(self) -> Any:
        runtime = import_optional_module("onnxruntime")
        options = runtime.SessionOptions()
        # Requests already run on separate threads, and a process without extra threads can fork safely.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # log only fatal errors; other errors are raised as exceptions
        options.add_session_config_entry("session.disable_quant_qdq", "1")  # dequantise the weights only once
        return runtime.InferenceSession(self._graph, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class SFaceWeights:
    embedding_space_id: str  # derived from a hash of the ONNX file
    graph: bytes = field(repr=False)
    cohort: Float32Array = field(repr=False)

    @classmethod
    def parse(cls, content: bytes, mean_faces: UInt8Array) -> Self:
        """Parse the ONNX file `content`, and run it on the aligned crops `mean_faces` to compute the cohort."""
        onnx = import_optional_module("onnx")
        try:
            model = onnx.load_model_from_string(content)
            # The published files also list their weights as inputs, which makes ONNX Runtime slow or fail.
            del model.graph.input[1:]
            graph = model.SerializeToString()
            cohort = SFace(_OnnxNetwork(graph)).embed_aligned(mean_faces.astype(np.float32))
        except MatcherUnavailableError:
            raise
        except Exception as error:  # protobuf and ONNX Runtime errors have no narrower common base class
            raise _make_invalid_file_error() from error
        if cohort.shape != (len(mean_faces), DIMENSIONS) or not np.isfinite(cohort).all():
            raise _make_invalid_file_error()
        return cls(f"sface-{hashlib.sha256(content).hexdigest()[:16]}", graph, normalise_rows(cohort))

    @cached_property
    def matcher(self) -> CohortMatcher:
        # Subtract half of the cohort mean. Otherwise any underexposed face would be classified as an infant.
        infant_offset = self.cohort[None, _INFANT_INDICES].mean(axis=1) - self.cohort.mean(axis=0) / 2
        infant_direction = normalise_rows(np.asarray(infant_offset, np.float32))[0]
        return CohortMatcher(
            SFace(_OnnxNetwork(self.graph)),
            load_occlusion_network(),
            _IMPOSTOR_STD,
            self.cohort,
            self.embedding_space_id,
            _THRESHOLD_PARAMETERS,
            infant_direction,
            is_builtin=False,
        )


def replace_matcher(model: Model, sface: SFaceWeights | None) -> Model:
    """Return `model` with the matcher of `sface`, or unchanged if `sface` is None.

    The model ID is retained, because coefficients and codes do not depend on the matcher.
    """
    return replace(model, matcher=sface.matcher) if sface else model


def import_optional_module(name: str) -> Any:
    """Import the module `name` from the `sface` extra with telemetry disabled, or raise `MatcherUnavailableError`."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    try:
        return import_module(name)
    except ImportError as error:
        raise MatcherUnavailableError(f"SFace needs {name}; install facespace with its `sface` extra") from error


def _make_invalid_file_error() -> MatcherUnavailableError:
    return MatcherUnavailableError("the matcher file is corrupt or is not SFace in ONNX format; download it again")
