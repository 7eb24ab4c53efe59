"""The `facespace redact` command."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from facespace.app.cli.files.columns import build_image_row
from facespace.app.cli.files.output_images import OutputImageWriter, get_format_suffix
from facespace.app.cli.files.outputs import CsvTable, JsonObject
from facespace.app.cli.image_batch import IMAGE_FORMAT_OPTION, OUTPUT_DIRECTORY, ImageBatch, make_batch_command
from facespace.app.cli.target import MODEL_OPTION, Target
from facespace.app.gallery.redaction_options import KeepPersonOptions
from facespace.app.library.interface import FaceAPI
from facespace.app.library.options import RedactOptions
from facespace.app.library.results import RedactedRegion

_FILE_COLUMNS = ("file", "error", "detail")


@make_batch_command(
    "redact",
    KeepPersonOptions,
    click.option("--to", "output_directory", type=OUTPUT_DIRECTORY, metavar="DIR", help="The output directory."),
    click.option("--list", "lists_regions", is_flag=True, help="List the regions instead of writing images."),
    IMAGE_FORMAT_OPTION,
)
@MODEL_OPTION
def redact_images(target: Target, output_directory: Path | None, lists_regions: bool, **options: Any) -> None:
    """Write copies of images with every head redacted."""
    if lists_regions == bool(output_directory):
        raise click.UsageError("specify either --to or --list")
    image_format = options["image_format"]
    batch = ImageBatch(KeepPersonOptions, options, [output_directory] if output_directory else [])
    image_writer = OutputImageWriter(batch.inputs, batch.file_writer, batch.originals_guard)
    with _open_redactor(target, options["model"], batch.query) as (api, resolve_options):

        def process_image(index: int, content: bytes, record: JsonObject) -> None:
            redact_options = resolve_options(content)
            if not output_directory:
                record |= api.describe_regions(content, redact_options).to_dict()
                return
            output_content, info = api.render_to_file("redact", content, redact_options, image_format)
            record |= {"faces": int(info["faces"]), "regions": int(info["regions"])}
            suffix = get_format_suffix(image_format)
            record["picture"] = image_writer.write_bytes(index, output_directory, suffix, output_content)

        if lists_regions:
            table = CsvTable([*_FILE_COLUMNS, *RedactedRegion.model_fields], _build_region_rows)
        else:
            table = CsvTable([*_FILE_COLUMNS, "faces", "picture", "regions"], lambda record: [build_image_row(record)])
        batch.process_images(process_image, table, allow_fork=not target.url and "keep_person" not in batch.query)


@contextmanager
def _open_redactor(
    target: Target, model: str | None, query: dict[str, Any]
) -> Iterator[tuple[FaceAPI, Callable[[bytes], RedactOptions]]]:
    """Yield the API of `target`, and a function that returns its options for an image file."""
    if target.url or "keep_person" not in query:
        with target.open_model(model) as (api, model_id):
            options = KeepPersonOptions.from_keywords(query | {"model": model_id})
            yield api, lambda content: options
        return

    from facespace.app.gallery.redaction import PersonKeeper
    from facespace.app.gallery.service import GalleryService
    from facespace.app.imaging.decode import SourceImage
    from facespace.app.library.local import LocalModel

    with dataclasses.replace(target, collection=query.get("collection")).open_gallery() as gallery:
        assert isinstance(gallery, GalleryService)
        search = gallery.open_search(model)
        keeper = PersonKeeper(search, KeepPersonOptions.from_keywords(query))
        yield LocalModel(search.model), lambda content: keeper.resolve_options(SourceImage(content))


def _build_region_rows(record: JsonObject) -> list[JsonObject]:
    image_row = build_image_row(record)
    return [image_row | region for region in record.get("regions", ())] or [image_row]
