"""The `facespace evaluate` command."""

from pathlib import Path

import click

from facespace.app.cli.files.batch import FailureTracker
from facespace.app.cli.files.outputs import JsonObject, escape_unprintable, print_message, write_records
from facespace.app.cli.options import DATASET_PATH, JOBS_OPTION, SEARCH_OPTIONS, validate_options
from facespace.app.cli.target import MODEL_OPTION, Target, add_target_options
from facespace.app.library.options import SearchOptions


@click.command("evaluate")
@click.argument("directories", nargs=-1, type=DATASET_PATH)
@click.option(
    "--backgrounds",
    "background_directories",
    type=DATASET_PATH,
    multiple=True,
    help="A directory of images without faces; may be repeated.",
)
@click.option(
    "--turned",
    "rotated",
    is_flag=True,
    help="Also evaluate rotated and scaled copies of each image, which takes several times longer.",
)
@click.option(
    "--misses",
    "list_errors",
    is_flag=True,
    help="List each image with a false negative or false positive on standard error.",
)
@click.option(
    "--format", "output_format", type=click.Choice(["text", "jsonl", "csv"]), default="text", show_default=True
)
@JOBS_OPTION
@SEARCH_OPTIONS
@MODEL_OPTION
@add_target_options
def evaluate_model(
    target: Target,
    directories: tuple[Path, ...],
    background_directories: tuple[Path, ...],
    rotated: bool,
    list_errors: bool,
    output_format: str,
    thread_count: int | None,
    model: str | None,
    **query: object,
) -> None:
    """Evaluate a model on DIRECTORIES of images, labelled as for `facespace train`."""
    if not (directories or background_directories):
        raise click.UsageError("pass a directory of labelled faces, or --backgrounds")
    from facespace.app.cli.evaluator import Evaluator
    from facespace.app.evaluation.detections import read_labels_by_image

    failures = FailureTracker()
    search_options = validate_options(SearchOptions, query)
    datasets = {directory: read_labels_by_image(directory) for directory in (*directories, *background_directories)}
    with target.open_model(model) as (api, model_id):
        model_id = model_id or api.describe().id
        evaluator = Evaluator(
            api,
            {**search_options, "model": model_id},
            thread_count,
            failures,
            print_message if list_errors else lambda message: None,
        )
        results = [
            (directory, list(evaluator.evaluate_faces(datasets[directory], rotated=rotated)))
            for directory in directories
        ]
        results += [
            (directory, list(evaluator.evaluate_backgrounds(datasets[directory])))
            for directory in background_directories
        ]
    if output_format == "text":
        for directory, metrics in results:
            heading = escape_unprintable(f"{directory}, with model {model_id}")
            click.echo("\n".join([heading, *map(_format_metric, metrics)]))
    else:
        records = (
            {"folder": str(directory), "model": model_id, **metric}
            for directory, metrics in results
            for metric in metrics
        )
        write_records(records, output_format)
    failures.exit_if_failed()


def _format_metric(metric: JsonObject) -> str:
    return f"  {escape_unprintable(metric['measure']):40} {metric['value']:10.4g}   of {metric['of']:,}"
