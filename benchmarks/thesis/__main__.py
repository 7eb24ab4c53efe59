"""Run the thesis's experiments, or only the named ones: python -m benchmarks.thesis DATA [NAME...]

Each experiment prints its results beside those of the thesis, and saves its plots for docs/thesis.md.
"""

import importlib
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

EXPERIMENTS = ("spectrum", "update", "mace", "bar", "designs", "search", "clustering")  # in the thesis's order
_DEFAULT_OUTPUT_DIRECTORY = Path(__file__).parents[2] / "docs" / "thesis"


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(EXPERIMENTS))
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=_DEFAULT_OUTPUT_DIRECTORY,
    help="Output directory for the plots.",
)
def main(data_directory: Path, names: tuple[str, ...], output_directory: Path) -> None:
    for name in names or EXPERIMENTS:
        experiment = importlib.import_module(f"benchmarks.thesis.{name}")
        click.echo(f"\n== {name}")
        with threadpool_limits(1):
            experiment.run_experiment(data_directory, output_directory)


if __name__ == "__main__":
    main()
