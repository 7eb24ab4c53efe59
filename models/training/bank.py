"""Training of stage 1: learn a feature space, then design one correlation filter per angle in that space."""

from functools import partial
from pathlib import Path

import numpy as np

from facespace.core.locate.filter_bank import FILTER_COUNT, FilterBank
from facespace.core.sdf.names import Design
from facespace.models.training.bank_filters import (
    ANGLE_COUNT,
    DESIGN_BATCH_COUNT,
    FILTER_SIDE,
    build_bank,
    design_filters,
    mine_bank_negatives,
    sample_bank_examples,
)
from facespace.models.training.dataset import Dataset
from facespace.models.training.faces import Faces
from facespace.models.training.negatives import Negatives, sample_random_negatives
from facespace.models.training.trainer import Batch, Trainer, get_layer_specs

_LAYER_SPECS = ((4, 2, 16), (3, 2, 32), (3, 1, 32), (2, 1, 48))  # kernel size, stride and output channels
_ARCHITECTURE = ((*_LAYER_SPECS, (FILTER_SIDE, 1, FILTER_COUNT)), ANGLE_COUNT, True)
_STEP_COUNT = 20_000
_MINING_ITERATIONS = 4
_IS_LOCATING_FILTER = np.arange(FILTER_COUNT) < ANGLE_COUNT
_OUTPUT_SCALES = np.where(_IS_LOCATING_FILTER, 4, 1).astype(np.float32)  # network output for a filter response of 1


def train_bank_network(
    dataset: Dataset,
    step_multiplier: float,
    rng: np.random.Generator,
    initial: FilterBank | None,
    checkpoint_path: Path,
) -> tuple[FilterBank, Negatives]:
    """Return a bank that uses the trained network's output layer as its filters, and the bank's hard negatives.

    Training starts from the weights of `initial` if it has the current architecture.
    """
    steps_per_iteration = int(np.ceil(step_multiplier * _STEP_COUNT / _MINING_ITERATIONS))
    total_steps = steps_per_iteration * _MINING_ITERATIONS
    trainer = Trainer(_LAYER_SPECS, FILTER_SIDE**2, FILTER_COUNT, total_steps, seed=int(rng.integers(2**31)))
    random_negatives = sample_random_negatives(dataset, 500_000, rng)
    negatives = random_negatives
    if initial and (get_layer_specs(initial.correlator), initial.angle_count, initial.log_intensity) == _ARCHITECTURE:
        negatives = mine_bank_negatives(initial, dataset, random_negatives, rng)
        initial_filters = initial.filters.weights.reshape(FILTER_COUNT, -1).T * _OUTPUT_SCALES
        patches = _sample_batch(dataset.faces, negatives, rng).patches
        trainer.load_weights(initial.network, initial_filters, initial.filters.biases * _OUTPUT_SCALES, patches)
    for _ in range(_MINING_ITERATIONS):
        sample_batch = partial(_sample_batch, dataset.faces, negatives)
        trainer.run_steps(steps_per_iteration, sample_batch, checkpoint_path, "stage 1, peaks")
        filters, offsets = (values / _OUTPUT_SCALES for values in trainer.export_head())
        bank = build_bank(trainer.export_network(), filters, offsets, dataset)
        negatives = mine_bank_negatives(bank, dataset, random_negatives, rng)
    return bank, negatives


def train_bank(
    dataset: Dataset,
    step_multiplier: float,
    rng: np.random.Generator,
    initial: FilterBank | None,
    checkpoint_path: Path,
    *,
    design: Design,
) -> FilterBank:
    """Train the bank's network on `dataset`, then replace its output layer with filters of the type `design`."""
    bank, negatives = train_bank_network(dataset, step_multiplier, rng, initial, checkpoint_path)
    batch_count = max(4, int(step_multiplier * DESIGN_BATCH_COUNT))
    batches = (sample_bank_examples(dataset.faces, negatives, rng) for _ in range(batch_count))
    return build_bank(bank.network, *design_filters(design, bank, batches), dataset)


def _sample_batch(faces: Faces, negatives: Negatives, rng: np.random.Generator) -> Batch:
    examples = sample_bank_examples(faces, negatives, rng)
    return Batch(
        examples.patches,
        examples.targets,
        regression_weights=examples.weights * ~_IS_LOCATING_FILTER,
        classification_weights=examples.weights * _IS_LOCATING_FILTER,
    )
