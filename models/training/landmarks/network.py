"""The PyTorch twin of a landmark network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from facespace.core.landmarks.patches import ATTRIBUTE_GAIN, CELL_PX, LOGIT_GAIN, PatchSpec
from facespace.models.training.embedding.resnet import Architecture, ResNet

_MAX_OUTPUT = 3.95  # the engine saturates at 4
_INITIAL_OUTPUT_DEVIATION = 0.3


class Prediction(NamedTuple):
    points: Tensor  # (n, 2, points): x and y from the centre of the patch, in cells
    log_weights: Tensor  # (n, cells, points): the log softmax over cells
    attributes: Tensor  # (n, attributes)


class LandmarkNetwork(ResNet):
    """A `ResNet` with two stages, whose head is applied at every cell. See `LandmarkRegressor` for the outputs."""

    def __init__(self, spec: PatchSpec, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.spec = spec
        self.head = nn.Linear(architecture.stages[-1][0], spec.channel_count, bias=False)
        self.head_normalisation = nn.BatchNorm1d(spec.channel_count)
        nn.init.constant_(self.head_normalisation.weight, _INITIAL_OUTPUT_DEVIATION)
        cell_count = spec.side_px // CELL_PX
        axis = torch.arange(cell_count) - (cell_count - 1) / 2
        self.cell_centres = nn.Buffer(torch.cartesian_prod(axis, axis).flip(1).T, persistent=False)  # (2, cells)

    def predict(self, inputs: Tensor) -> Prediction:
        """Run the network on normalised patches (n, 1, side, side)."""
        features = self.body(inputs).permute(0, 2, 3, 1).flatten(0, 2)
        outputs = self.head_normalisation(self.head(features)).clamp(-_MAX_OUTPUT, _MAX_OUTPUT)
        point_count = len(self.spec.points)
        sizes = [point_count, point_count, point_count, self.spec.channel_count - 3 * point_count]
        logits, dx, dy, attributes = outputs.unflatten(0, (len(inputs), -1)).split(sizes, dim=2)
        log_weights = (LOGIT_GAIN * logits).log_softmax(1)
        weights = log_weights.exp()
        offsets = torch.stack([(weights * dx).sum(1), (weights * dy).sum(1)], dim=1)
        attributes = ATTRIBUTE_GAIN * attributes[..., : self.spec.attribute_count].mean(1)
        return Prediction(self.cell_centres @ weights + offsets, log_weights, attributes)
