"""The training of both landmark networks."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from facespace.core.landmarks.landmarker import Landmarker
from facespace.core.landmarks.patches import DENSE_SPEC, SPARSE_SPEC, PatchSpec
from facespace.core.landmarks.regressor import LandmarkRegressor
from facespace.models.training.checkpoints import Checkpoints
from facespace.models.training.embedding.conversion import export_network
from facespace.models.training.embedding.resnet import Architecture
from facespace.models.training.landmarks.network import LandmarkNetwork
from facespace.models.training.landmarks.samples import Samples, draw_batch
from facespace.models.training.landmarks.trainer import Trainer
from facespace.models.training.loop import iter_checkpointed_steps, select_device

_BATCH_SIZE = 64
_RANGE_SAMPLE_SIZE = 256  # faces on which the ranges of activations are measured


@dataclass(frozen=True)
class NetworkConfig:
    name: str
    spec: PatchSpec
    architecture: Architecture
    jitter: float  # see `draw_batch`
    step_count: int


# The networks take 4.4 and 31 million multiply-adds.
SPARSE = NetworkConfig("sparse", SPARSE_SPEC, Architecture(16, ((32, 0), (48, 2))), 0.6, 32_000)
DENSE = NetworkConfig("dense", DENSE_SPEC, Architecture(16, ((32, 1), (80, 3))), 1.1, 13_500)


def train_landmarker(samples: Samples, checkpoints: Checkpoints, *, step_multiplier: float, seed: int) -> Landmarker:
    """Train both networks from scratch on `samples`."""
    return Landmarker(
        *(_train_regressor(config, samples, checkpoints, step_multiplier, seed) for config in (SPARSE, DENSE))
    )


def export_regressor(network: LandmarkNetwork, samples: Samples) -> LandmarkRegressor:
    """Convert the trained `network` for the engine."""
    batch = draw_batch(samples, network.spec, _RANGE_SAMPLE_SIZE, 1, np.random.default_rng(0))
    engine_network = export_network(network.cpu(), torch.from_numpy(batch.inputs), normalise=torch.nn.Identity())
    return LandmarkRegressor(network.spec, engine_network)


def _train_regressor(
    config: NetworkConfig, samples: Samples, checkpoints: Checkpoints, step_multiplier: float, seed: int
) -> LandmarkRegressor:
    checkpoint_path = checkpoints.get_path(f"{config.name}.pt")
    torch.manual_seed(seed)
    network = LandmarkNetwork(config.spec, config.architecture)
    trainer = Trainer(network.to(select_device(), memory_format=torch.channels_last))  # type: ignore[call-overload]
    steps = range(1, 1 + math.ceil(step_multiplier * config.step_count))
    for step in iter_checkpointed_steps(steps, [network, *trainer.peak_rates], checkpoint_path, config.name):
        batch = draw_batch(samples, config.spec, _BATCH_SIZE, config.jitter, np.random.default_rng([seed, step]))
        trainer.run_step(batch, step / steps.stop)
    return export_regressor(network, samples)
