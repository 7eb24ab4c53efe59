"""Thesis 8.4: whether clusters of faces need fewer eigenfaces than the complete set."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.thesis.faces import load_face_crops
from benchmarks.thesis.plotting import save_figure
from facespace.core.arrays import Float64Array, IndexArray
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.eigen.kmeans import InitMethod, fit_kmeans

_CLUSTER_COUNT = 3
_KMEANS_COMPONENT_COUNT = 200
_KMEANS_RESTART_COUNT = 20
_TARGET_ERROR = 2  # grey levels
_PLOTTED_COMPONENT_COUNTS = np.arange(5, 81, 5)
_PRINTED_COMPONENT_COUNT = 30
_THESIS_COMPONENT_COUNTS = {"whole set": "75", "k-means": "38 26 37", "random split": "not tried"}


def run_experiment(data_directory: Path, output_directory: Path) -> None:
    training_crops = load_face_crops(data_directory / "train/lfw", 351)
    test_crops = load_face_crops(data_directory / "dev/lfw", 200)
    points = Eigenfaces.fit(training_crops, len(training_crops)).project(training_crops, _KMEANS_COMPONENT_COUNT)[0]
    rng = np.random.default_rng(0)

    def run_kmeans(cluster_count: int, init: InitMethod) -> IndexArray:
        return fit_kmeans(points, cluster_count, min_size=1, init=init, rng=rng)

    def compute_ssd(labels: IndexArray) -> float:
        """Return the within-cluster sum of squared distances."""
        return sum(points[labels == label].var(axis=0).sum() * size for label, size in enumerate(np.bincount(labels)))

    def find_best_labels(cluster_count: int) -> IndexArray:
        return min((run_kmeans(cluster_count, "best") for _ in range(_KMEANS_RESTART_COUNT)), key=compute_ssd)

    labels = find_best_labels(_CLUSTER_COUNT)
    four_cluster_labels = find_best_labels(4)
    labels = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]  # renumber by descending size
    mean_levels = [training_crops[labels == label].mean() for label in range(_CLUSTER_COUNT)]
    best_ssd = compute_ssd(labels)
    print("sizes of three clusters:", *np.bincount(labels), "(thesis: 183 120 48)")
    print("  their mean grey levels:", *(f"{level:.0f}" for level in mean_levels))
    print(f"SSD from leaders over the best: {compute_ssd(run_kmeans(_CLUSTER_COUNT, 'leader')) / best_ssd:.3f} (1.047)")
    print(f"SSD of four clusters over three: {compute_ssd(four_cluster_labels) / best_ssd:.3f} (0.857)")

    partitions = {
        "whole set": np.zeros(len(training_crops), int),
        "k-means": labels,
        "random split": rng.permutation(labels),
    }
    print(
        f"eigenfaces for a mean training error under {_TARGET_ERROR};"
        f" training and test error with {_PRINTED_COMPONENT_COUNT}"
    )
    curves = {}
    for name, partition in partitions.items():
        groups = [training_crops[partition == label] for label in range(partition.max() + 1)]
        models = [Eigenfaces.fit(group, len(group)) for group in groups]
        training_errors = [_compute_errors(model, group) for model, group in zip(models, groups, strict=True)]
        test_errors = [_compute_errors(model, test_crops, _PLOTTED_COMPONENT_COUNTS[-1]) for model in models]
        required_counts = [int(np.argmax(errors.mean(axis=0) < _TARGET_ERROR)) + 1 for errors in training_errors]
        training_curve = np.concatenate([_select_plotted_columns(errors) for errors in training_errors]).mean(axis=0)
        test_curve = np.min([_select_plotted_columns(errors) for errors in test_errors], axis=0).mean(axis=0)
        curves[name] = training_curve, test_curve
        is_printed = _PLOTTED_COMPONENT_COUNTS == _PRINTED_COMPONENT_COUNT
        error_cells = (f"{curve[is_printed].item():5.1f}" for curve in curves[name])
        thesis_cell = f"({_THESIS_COMPONENT_COUNTS[name]})"
        print(f"  {name:13}{' '.join(map(str, required_counts)):>12} {thesis_cell:12}", *error_cells)
    save_figure(_plot_error_curves(curves), output_directory / "clustering.svg")


def _compute_errors(eigenfaces: Eigenfaces, crops: Float64Array, max_components: int = 1000) -> Float64Array:
    """Return the mean absolute reconstruction errors (n, components) of `crops` (thesis 8.4.2).

    Column k uses the first k + 1 eigenfaces.
    """
    coefficients = eigenfaces.project(crops, min(max_components, eigenfaces.component_count))[0].astype(np.float32)
    basis = eigenfaces.basis.astype(np.float32)
    errors = np.empty(coefficients.shape)
    for crop, crop_coefficients, crop_errors in zip(crops, coefficients, errors, strict=True):
        residual = (crop - eigenfaces.mean).ravel().astype(np.float32)
        for index, coefficient in enumerate(crop_coefficients):
            residual -= coefficient * basis[index]
            crop_errors[index] = abs(residual).mean()
    return errors


def _select_plotted_columns(errors: Float64Array) -> Float64Array:
    """Return the columns of `errors` at `_PLOTTED_COMPONENT_COUNTS`, clamped to the number of columns."""
    return errors[:, np.minimum(_PLOTTED_COMPONENT_COUNTS, errors.shape[1]) - 1]


def _plot_error_curves(curves: dict[str, tuple[Float64Array, Float64Array]]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="tight")
    panels = figure.subplots(1, 2, sharey=True)
    for index, title in enumerate(("the faces that were fitted", "other people")):
        for name, curve_pair in curves.items():
            line_style = "--" if name == "random split" else "-"
            panels[index].plot(_PLOTTED_COMPONENT_COUNTS, curve_pair[index], line_style, label=name)
        panels[index].set(title=title, xlabel="eigenfaces")
    panels[0].set(ylabel="mean error, grey levels", ylim=0)
    panels[1].legend(loc="lower left")
    return figure
