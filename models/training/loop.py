"""The parts of a training loop that all networks share: the device, and checkpoints within a stage."""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from facespace.models.atomic_write import open_atomically
from facespace.models.paths import path_exists

_CHECKPOINT_INTERVAL_S = 60

type Stateful = torch.nn.Module | torch.optim.Optimizer


def select_device() -> torch.device:
    """Return the CUDA device if there is one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def iter_checkpointed_steps(
    step_indices: range, objects: Sequence[Stateful], checkpoint_path: Path, description: str
) -> Iterator[int]:
    """Yield `step_indices` under a progress bar, and save `objects` periodically and after the last step.

    If `checkpoint_path` exists, load `objects` from it and skip the completed steps. Random state is not saved, so the
    caller must seed each step from its index.
    """
    completed_count = 0
    if path_exists(checkpoint_path):
        completed_count, states = torch.load(checkpoint_path, "cpu")
        for item, state in zip(objects, states, strict=True):
            item.load_state_dict(state)
        tqdm.write(f"{description}: resuming after {completed_count} steps from {checkpoint_path}", sys.stderr)
    saved_time = time.monotonic()
    remaining_indices = step_indices[completed_count:]
    for step_index in tqdm(remaining_indices, description, len(step_indices), initial=completed_count, unit="step"):
        yield step_index
        completed_count += 1
        if completed_count == len(step_indices) or time.monotonic() - saved_time >= _CHECKPOINT_INTERVAL_S:
            with open_atomically(checkpoint_path) as file:
                torch.save((completed_count, [item.state_dict() for item in objects]), file)
            saved_time = time.monotonic()
