"""Thesis 6.4 and 7.1: an SDF estimates the angle of a bar, for several node placements and illuminations."""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from benchmarks.thesis.plotting import save_figure
from facespace.core.arrays import Float64Array
from facespace.core.sdf.design import solve_sdf
from facespace.core.sdf.interpolation import IlluminationInvariantFilters, compute_interpolation_error
from testbed.thesis.bar import (
    IS_NEAR_VERTICAL,
    TEST_ANGLES,
    build_node_sets,
    compute_angle_errors,
    compute_vertical_correlation,
    render_bars,
)

_THESIS_RESULTS = {
    "every 10°": "quite large errors near 90°",
    "every 5°": "better",
    "thesis's 25": "best, near 90° and in mean",
}
_ILLUMINATIONS = {"as trained": (1, 0), "halved": (0.5, 0), "20 levels added": (1, 20)}  # gain and offset


def run_experiment(data_directory: Path, output_directory: Path) -> None:
    curve = compute_vertical_correlation()
    node_sets = build_node_sets()
    errors = {name: abs(compute_angle_errors(nodes)) for name, nodes in node_sets.items()}
    click.echo(f"{'nodes':20}{'gap in c':>10}{'worst within 6° of 90°':>25}{'mean error':>13}   thesis")
    for name, nodes in node_sets.items():
        curve_error = compute_interpolation_error(TEST_ANGLES, curve, nodes)
        max_error = errors[name][IS_NEAR_VERTICAL].max()
        mean_error = errors[name].mean()
        click.echo(
            f"{name:20}{curve_error:10.4f}{max_error:24.2f}°{mean_error:12.2f}°   {_THESIS_RESULTS.get(name, '')}"
        )
    _print_illumination_errors(node_sets["every 5°"])

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    curve_axes, error_axes = figure.subplots(1, 2)
    curve_axes.plot(TEST_ANGLES, curve, "k")
    for row, (name, nodes) in enumerate(node_sets.items()):
        curve_axes.plot(nodes, np.full(len(nodes), -0.06 * row), "|", markersize=5)
        error_axes.plot(TEST_ANGLES, errors[name], linewidth=1, label=name)
    curve_axes.set(title="Self-correlation, and the nodes", xlabel="angle, degrees", ylabel="c", yticks=[0, 0.5, 1])
    error_axes.set(title="Error of the estimate", xlabel="angle, degrees", ylabel="degrees")
    figure.legend(loc="outside lower center", ncols=len(node_sets), frameon=False)
    save_figure(figure, output_directory / "bar.svg")


def _print_illumination_errors(nodes: Float64Array) -> None:
    thesis_filters = solve_sdf(render_bars(nodes), np.column_stack([nodes, np.ones(len(nodes))]))
    invariant_filters = IlluminationInvariantFilters.fit(render_bars(nodes), nodes[:, None])
    click.echo(f"\n{'mean error, light':20}{'p':>10}{'p/k (thesis)':>15}{'p/k, zero mean':>17}")
    for name, (gain, offset) in _ILLUMINATIONS.items():
        images = gain * render_bars(TEST_ANGLES) + offset
        responses, illumination = (images @ thesis_filters).T
        invariant_estimates = invariant_filters.estimate_distortions(images).distortions[:, 0]
        estimates = np.array([responses, responses / illumination, invariant_estimates])
        click.echo("{:20}{:9.2f}°{:14.2f}°{:16.2f}°".format(name, *abs(estimates - TEST_ANGLES).mean(axis=1)))
