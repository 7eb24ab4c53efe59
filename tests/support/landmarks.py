"""Landmark networks with known outputs, and a symmetric set of 98 points."""

import dataclasses

import numpy as np

from facespace.core.landmarks.landmarker import Landmarker
from facespace.core.landmarks.patches import ATTRIBUTE_GAIN, CELL_PX, DENSE_SPEC, SPARSE_SPEC
from facespace.core.landmarks.regressor import LandmarkRegressor
from facespace.core.network.network import Layer
from facespace.core.network.residual import ResidualNetwork
from facespace.models.model_file import serialise_model


def make_shape(eye_openness=0.3, mouth_openness=0.2):
    """Return 98 points in face coordinates. Those that no test needs are on the line of symmetry."""
    points = 0.003j * np.ones(98)
    points[[0, 16, 32]] = [-0.45 - 0.15j, 0.55j, 0.45 - 0.15j]
    points[[54, 76, 82, 96, 97]] = [0.06j, -0.18 + 0.25j, 0.18 + 0.25j, -0.2 - 0.17j, 0.2 - 0.17j]
    for first_index, centre, radius, openness in (
        (60, points[96], 0.09, eye_openness),
        (68, points[97], 0.09, eye_openness),
        (88, 0.25j, 0.15, mouth_openness),
    ):
        points[first_index : first_index + 8 : 2] = centre + radius * np.array([-1, -1j * openness, 1, 1j * openness])
    return points


def make_constant_landmarker(points, occlusion_log_odds=(-8, -8)):
    """Return networks that ignore their input, and output `points` (98,) in the coordinates of each face."""

    def make_layer(biases, kernel_size, input_channels, stride, rectified=True):
        weights = np.zeros((len(biases), kernel_size, kernel_size, input_channels), np.float32)
        return Layer(weights, np.float32(biases), stride, rectified)

    def make_regressor(spec):
        offsets = (points[spec.points] - 1j * spec.centre_y) / spec.span * spec.side_px / CELL_PX
        attributes = np.divide(occlusion_log_odds, ATTRIBUTE_GAIN)[: spec.attribute_count]
        outputs = np.r_[np.zeros(len(offsets)), offsets.real, offsets.imag, attributes]
        body = (make_layer(np.zeros(16), 4, 1, 2), *[make_layer(np.zeros(16), 3, 16, 2)] * 2)
        head = make_layer(np.pad(outputs, (0, spec.channel_count - len(outputs))), 1, 16, 1, rectified=False)
        return LandmarkRegressor(spec, ResidualNetwork(body, head))

    return Landmarker(make_regressor(SPARSE_SPEC), make_regressor(DENSE_SPEC))


def write_model(path, model, landmarker):
    """Write `model` with `landmarker`, which may be None, to `path`, and return `path`."""
    locator = dataclasses.replace(model.locator, landmarker=landmarker)
    path.write_bytes(serialise_model(locator, model.eigenfaces, (), matcher=model.matcher))
    return path
