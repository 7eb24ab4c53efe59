"""Thesis 3.5: an incremental update of the eigenfaces compared with a complete refit."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.thesis.faces import load_face_crops
from benchmarks.thesis.plotting import save_figure
from facespace.core.arrays import Float64Array
from facespace.core.eigen.eigenfaces import Eigenfaces

_INITIAL_FACE_COUNT = 50
_ADDED_FACE_COUNT = 10
_TRIAL_COUNT = 5
_RECONSTRUCTION_COMPONENT_COUNT = 30
_STORED_COMPONENT_COUNTS = (30, 35, 40, 45, 49, 59)  # 50 faces have 49 eigenfaces, and 60 have 59
_COLUMNS = ("new face, 1 update", "old faces, 1 update", "new faces, 10 updates", "old faces, 10 updates")


def run_experiment(data_directory: Path, output_directory: Path) -> None:
    all_crops = load_face_crops(data_directory / "train/lfw", 351)
    trials = np.split(all_crops[: _TRIAL_COUNT * (_INITIAL_FACE_COUNT + _ADDED_FACE_COUNT)], _TRIAL_COUNT)
    errors = np.array(
        [
            np.median([_compute_update_errors(crops, stored_count) for crops in trials], axis=0)
            for stored_count in _STORED_COMPONENT_COUNTS
        ]
    )
    print(
        f"Maximum pixel difference in grey levels, with {_RECONSTRUCTION_COMPONENT_COUNT} eigenfaces used:"
        " medians over faces, then over trials"
    )
    print(f"{'stored':8}", *(f"{column:>22}" for column in _COLUMNS))
    print(f"{'thesis':8}", *(f"{cell:>22}" for cell in ("1", "0.1", "none visible", "none visible")))
    for stored_count, row in zip(_STORED_COMPONENT_COUNTS, errors, strict=True):
        print(f"{stored_count:<8}", *(f"{error:22.2g}" for error in row))

    figure = Figure(figsize=(6, 3.2), layout="tight")
    axes = figure.subplots(subplot_kw={"xlabel": "eigenfaces stored", "ylabel": "worst pixel's gap, grey levels"})
    axes.plot(_STORED_COMPONENT_COUNTS, errors.round(6), marker="o", markersize=4, label=_COLUMNS)
    axes.axhline(1, color="grey", linestyle="--", label="thesis: new face, 1 update")
    axes.legend()
    save_figure(figure, output_directory / "update.svg")


def _compute_update_errors(crops: Float64Array, stored_count: int) -> list[float]:
    """Compare reconstructions by an updated model of `stored_count` eigenfaces with those by a refitted model.

    Return the median over faces of the maximum pixel difference, for each of `_COLUMNS`.
    """
    updated_model = Eigenfaces.fit(crops[:_INITIAL_FACE_COUNT], stored_count)
    errors = []
    for face_count in range(_INITIAL_FACE_COUNT + 1, len(crops) + 1):
        updated_model = updated_model.update([crops[face_count - 1 : face_count]], stored_count)
        if face_count in (_INITIAL_FACE_COUNT + 1, len(crops)):
            training_crops = crops[:face_count]
            refitted_model = Eigenfaces.fit(training_crops, _RECONSTRUCTION_COMPONENT_COUNT)
            updated_images = _reconstruct_crops(updated_model, training_crops)
            refitted_images = _reconstruct_crops(refitted_model, training_crops)
            max_errors = abs(updated_images - refitted_images).max(axis=(1, 2))
            errors += [np.median(max_errors[_INITIAL_FACE_COUNT:]), np.median(max_errors[:_INITIAL_FACE_COUNT])]
    return errors


def _reconstruct_crops(eigenfaces: Eigenfaces, crops: Float64Array) -> Float64Array:
    coefficients = eigenfaces.project(crops, _RECONSTRUCTION_COMPONENT_COUNT)[0]
    return np.array([eigenfaces.reconstruct(row) for row in coefficients])
