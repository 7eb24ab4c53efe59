"""Measurement of how linearly an estimator's filters interpolate (thesis 5.7.3), on validation faces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import Float64Array
from facespace.core.geometry.pose import apply_pose_deltas
from facespace.core.locate.estimators import Estimator
from facespace.core.network.normalise import apply_log_transform, normalise_patches
from facespace.core.sdf.interpolation import compute_interpolation_error, compute_self_correlation, equidistribute_nodes
from facespace.models.training.faces import Faces

_POSE_PARAMETERS = ("x", "y", "scale", "angle")
_MAX_FACES = 200
_SAMPLES_PER_FACE = 41
_INTERPOLATION_TOLERANCE = 0.02  # as a fraction of the range of the self-correlation
# Within these limits, each refinement iteration reduces the pose error by about half or more.
_MIN_GAIN = 0.5
_MAX_GAIN = 1.5
_MAX_NONLINEARITY = 0.1


@dataclass(frozen=True)
class Linearity:
    """The response of one filter as its pose parameter varies from -`half_range` to +`half_range`."""

    parameter: str
    half_range: float  # in face sides, log scale or radians
    node_count: int  # minimum number of equidistributed nodes that interpolate the self-correlation within tolerance
    gain: float  # slope of the line fitted to the mean output against the true value
    nonlinearity: float  # maximum deviation of the mean output from that line, as a fraction of the full range

    @property
    def is_linear(self) -> bool:
        return _MIN_GAIN <= self.gain <= _MAX_GAIN and self.nonlinearity <= _MAX_NONLINEARITY

    def __str__(self) -> str:
        return (
            f"{self.parameter:5} within {self.half_range:.2f}  nodes {self.node_count:2}  gain {self.gain:.2f}  "
            f"bend {self.nonlinearity:.1%}  {'linear' if self.is_linear else 'NOT LINEAR'}"
        )


def check_linearity(estimator: Estimator, faces: Faces, half_ranges: Sequence[float]) -> list[Linearity]:
    """Measure the x, y, scale and angle filters of `estimator` on `faces`, over the four `half_ranges`.

    A linear self-correlation is not sufficient under scaling, so the filter outputs are measured too.
    """
    faces = faces.take(np.arange(0, len(faces), 1 + len(faces) // _MAX_FACES))
    poses = np.repeat(faces.poses, _SAMPLES_PER_FACE, axis=0)
    image_indices = np.repeat(faces.image_indices, _SAMPLES_PER_FACE)
    side = estimator.network.receptive_field
    results = []
    for index, (parameter, half_range) in enumerate(zip(_POSE_PARAMETERS, half_ranges, strict=True)):
        true_values = np.linspace(-half_range, half_range, _SAMPLES_PER_FACE)
        # The filter predicts the correction, so the applied delta is the negative of the expected output.
        deltas = np.outer(np.tile(-true_values, len(faces)), np.eye(4)[index])
        patches = faces.pyramid.extract_patches(
            apply_pose_deltas(poses, deltas), (side, side), estimator.face_px, image_indices=image_indices
        )
        if estimator.log_intensity:
            apply_log_transform(patches)
        features = estimator.network.extract_features(normalise_patches(patches))
        features = features.reshape(len(faces), _SAMPLES_PER_FACE, -1)
        self_correlation = compute_self_correlation(features, features[:, _SAMPLES_PER_FACE // 2]).mean(axis=0)
        node_count = _count_required_nodes(true_values, self_correlation)
        mean_outputs = features.mean(axis=0) @ estimator.filters[:, index]
        line = np.polyfit(true_values, mean_outputs, 1)
        nonlinearity = abs(mean_outputs - np.polyval(line, true_values)).max() / (2 * half_range)
        results.append(Linearity(parameter, half_range, node_count, float(line[0]), float(nonlinearity)))
    return results


def _count_required_nodes(positions: Float64Array, curve: Float64Array) -> int:
    for node_count in range(2, len(positions)):
        nodes = equidistribute_nodes(positions, curve, node_count)
        if compute_interpolation_error(positions, curve, nodes) <= _INTERPOLATION_TOLERANCE * np.ptp(curve):
            return node_count
    return len(positions)
