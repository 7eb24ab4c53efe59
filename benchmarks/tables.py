"""Prints Markdown tables and lines of metrics."""

from collections.abc import Mapping

from facespace.app.evaluation.statistics import Statistic


def print_metrics(title: str, metrics: Mapping[str, Statistic | float]) -> None:
    """Print one line with `title` and the name and value of each of `metrics`."""
    values = {name: metric.value if isinstance(metric, Statistic) else metric for name, metric in metrics.items()}
    print(f"{title:16}" + "   ".join(f"{name} {value:.3f}" for name, value in values.items()), flush=True)


def format_number(value):
    """Format `value` with three significant digits, or as an integer if its magnitude is at least 100."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def start_table(title, *columns):
    """Print the heading `title` and the header row of a table."""
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells):
    formatted_cells = (format_number(cell) if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(formatted_cells), "|", flush=True)
