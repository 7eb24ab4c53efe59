"""Reproducible SVG output for Matplotlib figures."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` with no date and no random ids, and with text as text elements rather than paths."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "facespace"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
