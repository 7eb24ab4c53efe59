"""The optimisation of a landmark network."""

import torch
from torch import Tensor
from torch.nn import functional

from facespace.core.landmarks.layout import APERTURES, PUPILS, find_columns
from facespace.models.training.landmarks.network import LandmarkNetwork
from facespace.models.training.landmarks.samples import Batch
from facespace.models.training.muon import Muon, step_optimisers

_MUON_LEARNING_RATE = 0.014
_ADAM_LEARNING_RATE = 0.004
_WEIGHT_DECAY = 0.04
_WARM_UP_FRACTION = 0.005
_DECAY_FRACTION = 0.85  # the learning rates fall linearly to 0 over this last part of the run
_HEATMAP_LOSS_WEIGHT = 0.01  # at the start; it falls with the learning rates
_HEATMAP_DEVIATION_CELLS = 0.8
_OCCLUSION_LOSS_WEIGHT = 0.08
# Openness and roll come from the vectors between these points, which need more precision than the points themselves.
_POINT_PAIRS = [*APERTURES[:, 1::2].tolist(), PUPILS]
_PAIR_LOSS_WEIGHT = 6  # of each pair, relative to one point


class Trainer:
    def __init__(self, network: LandmarkNetwork) -> None:
        self.network = network
        matrices = [parameter for parameter in network.body.parameters() if parameter.dim() > 1]
        vectors = [parameter for parameter in network.parameters() if parameter.dim() == 1]
        self.peak_rates = {
            Muon(matrices, weight_decay=_WEIGHT_DECAY): _MUON_LEARNING_RATE,
            torch.optim.Adam([*vectors, network.head.weight], fused=True): _ADAM_LEARNING_RATE,
        }

    def run_step(self, batch: Batch, progress: float) -> float:
        """Take one step at `progress`, from 0 to 1, through the run. Return the batch's normalised mean error."""
        rate_factor = min(1, progress / _WARM_UP_FRACTION, (1 - progress) / _DECAY_FRACTION)
        device = self.network.cell_centres.device
        inputs, points, error_weights, occlusions = (torch.from_numpy(array).to(device) for array in batch)
        prediction = self.network.train().predict(inputs)
        residuals = prediction.points - points
        error = _compute_mean_length(residuals, error_weights)
        heatmap_losses = -(self._render_heatmaps(points) * prediction.log_weights).sum(1).mean(1)
        loss = error + _HEATMAP_LOSS_WEIGHT * rate_factor * (heatmap_losses * (error_weights > 0)).mean()
        spec = self.network.spec
        first_columns, second_columns = find_columns(spec.points, _POINT_PAIRS).T.tolist()
        pair_error = _compute_mean_length(residuals[..., first_columns] - residuals[..., second_columns], error_weights)
        loss = loss + _PAIR_LOSS_WEIGHT * len(_POINT_PAIRS) / len(spec.points) * pair_error
        if spec.attribute_count:
            loss = loss + _OCCLUSION_LOSS_WEIGHT * functional.binary_cross_entropy_with_logits(
                prediction.attributes, occlusions.nan_to_num(), occlusions.isfinite().float()
            )
        self.network.zero_grad()
        torch.autograd.backward(loss)
        step_optimisers(self.peak_rates, rate_factor)
        return error.item()

    def _render_heatmaps(self, points: Tensor) -> Tensor:
        """Return a normalised Gaussian (n, cells, points) around each of `points` (n, 2, points)."""
        centres = self.network.cell_centres
        logits = centres.T @ points - centres.square().sum(0)[:, None] / 2
        return (logits / _HEATMAP_DEVIATION_CELLS**2).softmax(1)


def _compute_mean_length(vectors: Tensor, weights: Tensor) -> Tensor:
    """Return the mean length of `vectors` (n, 2, k), each multiplied by its entry in `weights` (n,)."""
    return ((vectors.square().sum(1) + 1e-6).sqrt().mean(1) * weights).mean()
