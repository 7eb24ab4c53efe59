"""Times eigenface fitting, updating and projection against scikit-learn, at equal error on held-out faces.

    python -m benchmarks.eigenfaces DIRECTORY... [--fit N]... [--update N]...

Each directory has a labels.csv. Every face yields two aligned crops, the original and its horizontal flip. The times
are CPU times on one thread, as in the service.
"""

import copy
import functools
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.tables import print_row, start_table
from facespace.app.imaging.decode import read_grey_image
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.limits import DEFAULT_COMPONENTS
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.training.dataset import load_dataset

CROP_SIDE_PX = 64
MAX_HELD_OUT_COUNT = 2000
INITIAL_SAMPLE_COUNT = 800  # Small enough for both implementations to fit exactly, so updates start from equal error.
# A scikit-learn result qualifies if its error is at most this multiple of the larger of the facespace error and the
# exact solver's error.
MAX_ERROR_RATIO = 1.001
MIN_TOTAL_TIME_S = 1  # A trial is repeated until it has run this long, and its minimum time is reported.
MAX_REPEAT_COUNT = 5
MAX_POWER_ITERATIONS = 10
MAX_SVD_SAMPLE_COUNT = 2000  # Above this count, the `full` and `arpack` solvers are not competitive.
CACHE_FLUSH_BYTES = 128 << 20


@dataclass(frozen=True)
class Trial:
    name: str
    cpu_seconds: float
    mean_squared_error: float  # The reconstruction error on the held-out crops.


def load_crop_split(directories):
    """Return shuffled training and held-out crops. Flipped copies are added after the split, to avoid leakage."""
    faces = load_dataset(directories, [], read_grey_image).faces
    crops = faces.pyramid.extract_aligned_crops(faces.poses, CROP_SIDE_PX, image_indices=faces.image_indices)
    crops = np.random.default_rng(0).permutation(crops)
    held_out_crops, training_crops = np.split(crops, [min(MAX_HELD_OUT_COUNT, len(crops) // 5)])
    return np.concatenate([training_crops, training_crops[:, :, ::-1]]), held_out_crops


def flatten_crops(crops):
    return crops.reshape(len(crops), -1).astype(np.float32)


def run_trial(name, prepare_fit, held_out_crops):
    """Time the function that `prepare_fit()` returns, which must return a mean and a basis. Setup is not timed."""
    durations_s = []
    while sum(durations_s) < MIN_TOTAL_TIME_S and len(durations_s) < MAX_REPEAT_COUNT:
        fit_basis = prepare_fit()
        start_time = time.process_time()
        mean, basis = fit_basis()
        durations_s.append(time.process_time() - start_time)
    centred_rows = flatten_crops(held_out_crops) - mean.ravel().astype(np.float32)
    residuals = centred_rows - centred_rows @ basis.T @ basis
    return Trial(name, min(durations_s), float(np.square(residuals).mean(dtype=np.float64)))


def time_facespace(eigenfaces, crops, component_count, held_out_crops):
    def fit_basis():
        updated = eigenfaces.update(np.split(crops, range(1024, len(crops), 1024)), component_count)
        return updated.mean, updated.basis

    return run_trial("facespace", lambda: fit_basis, held_out_crops)


def time_pca(crops, component_count, held_out_crops, solver, **options):
    def fit_basis(rows):
        pca = PCA(
            component_count, svd_solver=solver, copy=False, power_iteration_normalizer="LU", random_state=0, **options
        )
        return pca.fit(rows).mean_, pca.components_

    name = " ".join([f"`{solver}`", *(f"`{option}={value}`" for option, value in options.items())])
    return run_trial(name, lambda: functools.partial(fit_basis, flatten_crops(crops)), held_out_crops)


def find_fastest_pca(crops, component_count, held_out_crops, target_error):
    """Return the fastest trial that reaches `target_error`, among the exact solvers and a grid of `randomized` ones."""
    solvers = ("full", "arpack") if len(crops) <= MAX_SVD_SAMPLE_COUNT else ("covariance_eigh",)
    trials = [time_pca(crops, component_count, held_out_crops, solver) for solver in solvers]
    max_error = MAX_ERROR_RATIO * max(target_error, trials[0].mean_squared_error)
    for oversample_count in (component_count, 2 * component_count // 3, component_count // 3, 10):
        for iteration_count in range(1, MAX_POWER_ITERATIONS + 1):
            options = {"n_oversamples": max(oversample_count, 1), "iterated_power": iteration_count}
            trial = time_pca(crops, component_count, held_out_crops, "randomized", **options)
            trials.append(trial)
            if trial.cpu_seconds >= select_fastest_trial(trials, max_error).cpu_seconds:
                break
    return select_fastest_trial(trials, max_error)


def time_incremental_pca(initial_pca, crops, batch_size, held_out_crops):
    def fit_basis(pca, rows):
        for offset in range(0, len(rows), batch_size):
            pca.partial_fit(rows[offset : offset + batch_size], check_input=False)
        return pca.mean_, pca.components_

    def prepare_fit():
        return functools.partial(fit_basis, copy.deepcopy(initial_pca), flatten_crops(crops))

    return run_trial(f"{batch_size:,}", prepare_fit, held_out_crops)


def select_fastest_trial(trials, max_error):
    """Return the fastest of the `trials` within `max_error`, or the fastest overall if there are none."""
    accurate_trials = [trial for trial in trials if trial.mean_squared_error <= max_error]
    return min(accurate_trials or trials, key=lambda trial: trial.cpu_seconds)


def print_comparison(sample_count, facespace_trial, baseline_trial):
    print_row(
        f"{sample_count:,}",
        1000 * facespace_trial.cpu_seconds,
        1000 * baseline_trial.cpu_seconds,
        baseline_trial.cpu_seconds / facespace_trial.cpu_seconds,
        f"{facespace_trial.mean_squared_error:.2f}",
        f"{baseline_trial.mean_squared_error:.2f}",
        baseline_trial.name,
    )


def time_cold_projection(eigenfaces, crops):
    """Return the median time in microseconds to project one crop, with the CPU caches flushed before each call."""
    flush_buffer = np.zeros(CACHE_FLUSH_BYTES, np.uint8)
    durations_us = []
    for crop in crops[:50, None]:
        flush_buffer += 1
        start_time = time.perf_counter()
        eigenfaces.project(crop, DEFAULT_COMPONENTS)
        durations_us.append(1e6 * (time.perf_counter() - start_time))
    return statistics.median(durations_us)


@click.command(help=__doc__)
@click.argument("directories", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--fit", "fit_sizes", type=click.IntRange(3), multiple=True, default=(100, 1000, 2000, 3500, 10_000, 30_000)
)
@click.option("--update", "update_sizes", type=click.IntRange(1), multiple=True, default=(1, 100, 1000, 10_000))
@click.option("--components", "component_count", type=click.IntRange(1, INITIAL_SAMPLE_COUNT - 1), default=384)
@threadpool_limits.wrap(limits=1)
def main(directories, fit_sizes, update_sizes, component_count):
    crops, held_out_crops = load_crop_split(directories)
    required_count = max(*fit_sizes, INITIAL_SAMPLE_COUNT + max(update_sizes))
    if len(crops) < required_count:
        raise click.UsageError(
            f"--fit and --update require {required_count:,} crops, but the directories yield {len(crops):,}"
        )
    for warmup_crops in (crops[:9], crops[:99, :8, :8]):
        Eigenfaces.fit(warmup_crops, 3)  # Compile the kernels before timing.
    columns = ("ms", "Baseline ms", "Ratio", "Mean squared error", "Baseline error")

    start_table(f"Fitting {component_count} eigenfaces, compared with PCA", "Crops", *columns, "Fastest solver")
    for size in fit_sizes:
        max_components = min(component_count, size - 1)
        trial = time_facespace(Eigenfaces.create_empty(CROP_SIDE_PX), crops[:size], max_components, held_out_crops)
        baseline_trial = find_fastest_pca(crops[:size], max_components, held_out_crops, trial.mean_squared_error)
        print_comparison(size, trial, baseline_trial)

    start_table("Updating the eigenfaces, compared with IncrementalPCA", "New crops", *columns, "Fastest batch size")
    initial_crops, new_crops = np.split(crops, [INITIAL_SAMPLE_COUNT])
    initial_eigenfaces = Eigenfaces.fit(initial_crops, component_count)
    initial_pca = IncrementalPCA(component_count, copy=False).partial_fit(flatten_crops(initial_crops))
    for size in update_sizes:
        baseline_trials = [
            time_incremental_pca(initial_pca, new_crops[:size], batch_size, held_out_crops)
            for batch_size in {min(size, 500), min(size, 1000)}
        ]
        trial = time_facespace(initial_eigenfaces, new_crops[:size], component_count, held_out_crops)
        print_comparison(size, trial, select_fastest_trial(baseline_trials, MAX_ERROR_RATIO * trial.mean_squared_error))

    start_table(f"Projecting one crop onto {DEFAULT_COMPONENTS} eigenfaces, with cold caches", "Model", "µs")
    default_eigenfaces = read_model(DEFAULT_MODEL_PATH).eigenfaces
    updated_eigenfaces = default_eigenfaces.update([crops[:1]], default_eigenfaces.component_count)
    for name, eigenfaces in {"Default": default_eigenfaces, "Updated": updated_eigenfaces}.items():
        print_row(name, time_cold_projection(eigenfaces, held_out_crops))


if __name__ == "__main__":
    main()
