"""Checkpoints of completed stages, from which an interrupted training run resumes."""

import dataclasses
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from facespace import core
from facespace.core.locate.estimators import Estimator
from facespace.core.locate.filter_bank import FilterBank
from facespace.models.archive import Arrays, StageEntry
from facespace.models.atomic_write import open_atomically
from facespace.models.locator_file import serialise_stage
from facespace.models.paths import path_exists
from facespace.models.training.dataset import Dataset

_SOURCE_DIRECTORIES = (Path(__file__).parent, Path(core.__file__).parent)


@dataclass(frozen=True)
class Checkpoints:
    directory: Path
    run_id: str  # from `compute_run_id`; prevents loading the checkpoints of a run with other inputs

    def get_path(self, filename: str) -> Path:
        """Return the path of this run's checkpoint `filename`, and create its directory."""
        self.directory.mkdir(exist_ok=True)
        return self.directory / f"{self.run_id}-{filename}"

    def load_or_train[StageT: (FilterBank, Estimator)](
        self, name: str, read_stage: Callable[[Arrays, str, StageEntry], StageT], train_stage: Callable[[Path], StageT]
    ) -> StageT:
        """Load the stage `name` with `read_stage`. If it has no checkpoint, first call `train_stage` and save one.

        `train_stage` receives a path for its checkpoints within the stage. The result is always read from the file, so
        that resumed and uninterrupted runs produce identical models.
        """
        path = self.get_path(f"{name}.npz")
        if path_exists(path):
            tqdm.write(f"{name}: loaded from checkpoint {path}", sys.stderr)
        else:
            entry, arrays = serialise_stage(name, train_stage(self.get_path(f"{name}.pt")))
            with open_atomically(path) as file:
                np.savez(file, allow_pickle=False, stage=entry.model_dump_json(), **arrays)
        with np.load(path) as checkpoint:
            return read_stage(checkpoint, name, StageEntry.from_json(checkpoint["stage"].item()))


def compute_run_id(arrays: Iterable[NDArray[Any]], *options: object) -> str:
    """Hash the training data in `arrays`, the `options`, and the source code of the recipe and the engine."""
    digest = hashlib.sha256(repr(options).encode())
    for path in sorted(path for directory in _SOURCE_DIRECTORIES for path in directory.rglob("*.py")):
        digest.update(path.read_bytes())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def iter_dataset_arrays(dataset: Dataset) -> Iterator[NDArray[Any]]:
    """Yield the pixels and labels of `dataset`."""
    faces = dataset.faces
    for image_index in range(len(faces.pyramid.octaves)):
        yield faces.pyramid.get_octave(0, image_index)
    yield faces.pyramid.octaves
    yield dataset.annotated_indices
    for field in dataclasses.fields(faces)[1:]:
        yield getattr(faces, field.name)
