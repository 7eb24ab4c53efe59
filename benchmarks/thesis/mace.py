"""Thesis 5.8.3.1: a MACE filter satisfies unequal targets at lag 0, but its responses then peak at other lags."""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from benchmarks.thesis.plotting import save_figure
from testbed.thesis.mace import LAGS, compute_responses

_THESIS_RESPONSES = np.array([[1.20, 1, 5.59], [8.97, 1, 2.20], [7.91, 10, 3.29]])  # at lags -1, 0 and +1
_UNEQUAL_TARGETS = (1, 1, 10)
_EQUAL_TARGETS = (1, 1, 1)


def run_experiment(data_directory: Path, output_directory: Path) -> None:
    unequal_responses = compute_responses(_UNEQUAL_TARGETS)
    equal_responses = compute_responses(_EQUAL_TARGETS)
    click.echo(f"{'signal':8}{'lags -1, 0, +1':>21}{'thesis':>21}{'peak at lag':>14}{'with equal targets':>21}")
    for index, thesis_responses in enumerate(_THESIS_RESPONSES):
        measured_cells = "".join(f"{value:7.3f}" for value in unequal_responses[index, abs(LAGS) <= 1])
        thesis_cells = "".join(f"{value:7.2f}" for value in thesis_responses)
        unequal_peak_lag = LAGS[unequal_responses[index].argmax()]
        equal_peak_lag = LAGS[equal_responses[index].argmax()]
        click.echo(f"{index + 1:<8}{measured_cells}{thesis_cells}{unequal_peak_lag:14}{equal_peak_lag:21}")

    figure = Figure(figsize=(8, 3), layout="constrained")
    unequal_axes, equal_axes = figure.subplots(1, 2)
    for axes, responses, targets in (
        (unequal_axes, unequal_responses, _UNEQUAL_TARGETS),
        (equal_axes, equal_responses, _EQUAL_TARGETS),
    ):
        axes.plot(LAGS, responses.T, label=["signal 1", "signal 2", "signal 3"])
        axes.set(title=f"Targets {targets}", xlabel="lag", ylabel="response", xticks=LAGS)
    unequal_axes.plot(np.tile([-1, 0, 1], 3), _THESIS_RESPONSES.ravel(), "ko", fillstyle="none", label="thesis")
    figure.legend(*unequal_axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    save_figure(figure, output_directory / "mace.svg")
