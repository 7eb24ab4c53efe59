"""The `facespace model` command group."""

from collections.abc import Callable
from pathlib import Path

import click

from facespace.app.cli.commands.jobs import NO_WAIT_OPTION, check_no_wait_has_url, manage_jobs, wait_for_job_or_cancel
from facespace.app.cli.files.outputs import FORMAT_OPTION, FileWriter, write_records
from facespace.app.cli.files.uploads import FileStream
from facespace.app.cli.options import OUTPUT_FILE, OVERWRITE_OPTION, YES_OPTION, require_confirmation, validate_text
from facespace.app.cli.records import parse_query, write_results
from facespace.app.cli.target import Gallery, Target, add_target_options
from facespace.app.gallery.options import (
    Retraining,
)
from facespace.app.gallery.pagination import PageQuery, iterate_items
from facespace.app.gallery.results import Activated, Chosen

_MODEL_ID_ARGUMENT = click.argument("model_id", metavar="ID", type=validate_text)
_MODEL_ID_OPTION = click.option(
    "--model", "model_id", type=validate_text, metavar="ID", help="[default: the active version]"
)
_OUTPUT_PATH_ARGUMENT = click.argument("output_path", metavar="FILE", type=OUTPUT_FILE)


def _parse_cluster_count(value: str) -> int | str:
    if value != "auto" and not value.isdecimal():
        raise ValueError(f"expected an integer or 'auto', got {value!r}")
    return value if value == "auto" else int(value)


@click.group("model", commands=[manage_jobs])
def manage_models() -> None:
    """Update, retrain, activate, export and import model versions."""


@manage_models.command("list")
@FORMAT_OPTION
@add_target_options
def list_versions(target: Target, output_format: str | None) -> None:
    """List the stored versions, newest first."""
    with target.open_records() as records:
        write_results(iterate_items(records.list_models, PageQuery()), output_format)


@manage_models.command("show")
@click.argument("model_id", metavar="[ID]", type=validate_text, required=False)
@add_target_options
def show_version(target: Target, model_id: str | None) -> None:
    """Show a stored version or, without ID, the public description of the active model."""
    if model_id:
        with target.open_records("optional") as records:
            write_results([records.get_model_record(model_id)])
    else:
        with target.open_model(None, matcher=None) as (api, _):
            write_results([api.describe()])


@manage_models.command("update")
@add_target_options
def update_model(target: Target) -> None:
    """Update the active model incrementally with the new faces, and activate the result."""
    with target.open_gallery() as gallery:
        write_results([gallery.update_model()])


@manage_models.command("retrain")
@click.option(
    "--source",
    type=click.Choice(["all", "gallery"]),
    help="Train on the base model and the gallery, or on the gallery only.  [default: all]",
)
@click.option(
    "--components", type=int, metavar="N", help="The maximum number of eigenfaces.  [default: as in the base model]"
)
@click.option(
    "--clusters",
    type=_parse_cluster_count,
    metavar="N|auto",
    help="The maximum number of clusters; 1 disables clustering.",
)
@click.option("--min-cluster-size", type=int, metavar="N", help="Reassign the faces of clusters smaller than N.")
@click.option(
    "--cluster-start", type=validate_text, metavar="START", help="The k-means initialisation.  [default: best]"
)
@NO_WAIT_OPTION
@add_target_options
def retrain_model(target: Target, no_wait: bool, **options: object) -> None:
    """Recompute the eigenfaces, and activate the result."""
    check_no_wait_has_url(target, no_wait)
    retraining = parse_query(Retraining, **options)
    with target.open_gallery(runs_jobs=True) as gallery:
        submission = gallery.retrain_model(retraining)
        write_results([submission if no_wait else wait_for_job_or_cancel(gallery, submission.job)])


@manage_models.command("activate")
@_MODEL_ID_ARGUMENT
@NO_WAIT_OPTION
@add_target_options
def activate_version(target: Target, model_id: str, no_wait: bool) -> None:
    """Roll back or forward to a stored version."""
    check_no_wait_has_url(target, no_wait)
    with target.open_gallery(runs_jobs=True) as gallery:
        write_results([_request_activation(gallery, model_id, no_wait=no_wait)])


@manage_models.command("delete")
@_MODEL_ID_ARGUMENT
@YES_OPTION
@add_target_options
def delete_version(target: Target, model_id: str, assume_yes: bool) -> None:
    """Delete a stored version. The codes that it produced can no longer be decoded."""
    with target.open_gallery() as gallery:
        record = gallery.get_model_record(model_id)
        prompt = f"Delete model {model_id} from {target.display_name}, which makes its codes undecodable?"
        require_confirmation(prompt, assume_yes)
        gallery.delete_model(model_id)
        write_results([Chosen(model=record.id)])


@manage_models.command("export")
@_OUTPUT_PATH_ARGUMENT
@_MODEL_ID_OPTION
@OVERWRITE_OPTION
@add_target_options
def export_version(target: Target, output_path: Path, model_id: str | None, overwrite: bool) -> None:
    """Write a version to FILE, readable only by its owner.

    A version that was trained on the gallery can reconstruct the gallery's faces.
    """
    _write_model_file(target, model_id, lambda gallery, id: gallery.export_model(id), output_path, overwrite)


@manage_models.command("draw")
@_OUTPUT_PATH_ARGUMENT
@click.option(
    "--eigenface",
    "eigenface_index",
    type=click.IntRange(0),
    metavar="INDEX",
    help="Draw the eigenface with this zero-based index instead of the mean face.",
)
@_MODEL_ID_OPTION
@OVERWRITE_OPTION
@add_target_options
def draw_eigenface(
    target: Target, output_path: Path, eigenface_index: int | None, model_id: str | None, overwrite: bool
) -> None:
    """Write a version's mean face, or one of its eigenfaces, to FILE as PNG."""
    _write_model_file(
        target, model_id, lambda gallery, id: gallery.draw_eigenface(id, eigenface_index), output_path, overwrite
    )


@manage_models.command("spectrum")
@_MODEL_ID_OPTION
@add_target_options
def show_spectrum(target: Target, model_id: str | None) -> None:
    """Show the variance along each of a version's eigenfaces."""
    with target.open_gallery("optional") as gallery:
        write_results([gallery.get_spectrum(model_id or gallery.get_active_model_id())])


@manage_models.command("import")
@click.argument("model_path", metavar="FILE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--activate", is_flag=True, help="Also make it the active model.")
@add_target_options
def import_version(target: Target, model_path: Path, activate: bool) -> None:
    """Validate a model file and store it."""
    with target.open_gallery("create", runs_jobs=activate) as gallery:
        result = gallery.import_model(FileStream(model_path)).result
        write_results([_request_activation(gallery, result.model, no_wait=False) if activate else result])


def _write_model_file(
    target: Target,
    model_id: str | None,
    read_content: Callable[[Gallery, str], bytes],
    output_path: Path,
    overwrite: bool,
) -> None:
    """Write the result of `read_content` for `model_id`, by default the active model, to `output_path`."""
    file_writer = FileWriter(overwrite)
    file_writer.check_writable(output_path)
    with target.open_gallery("optional") as gallery:
        model_id = model_id or gallery.get_active_model_id()
        file_writer.write_file(output_path, read_content(gallery, model_id), private=True)
        write_records([{"model": model_id, "file": str(output_path)}])


def _request_activation(gallery: Gallery, model_id: str, *, no_wait: bool) -> Activated:
    result = gallery.activate_model(model_id)
    if result.job and not no_wait:
        wait_for_job_or_cancel(gallery, result.job)
    return result
