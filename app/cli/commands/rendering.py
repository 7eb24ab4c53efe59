"""The `facespace crop`, `thumbnail` and `upright` commands, which write one output image per input."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from facespace.app.cli.files.columns import build_image_row
from facespace.app.cli.files.inputs import STDIN_PATH
from facespace.app.cli.files.output_images import OutputImageWriter, get_format_suffix
from facespace.app.cli.files.outputs import CsvTable, JsonObject, format_count, print_message
from facespace.app.cli.image_batch import IMAGE_FORMAT_OPTION, OUTPUT_DIRECTORY, ImageBatch, make_batch_command
from facespace.app.cli.options import CommandFunction, combine_decorators
from facespace.app.cli.target import MODEL_OPTION, Target
from facespace.app.imaging.upright import rotate_file_upright
from facespace.app.library.options import CropOptions, LocateOptions, Options, ThumbnailOptions

_OUTPUT_DIRECTORY_OPTION = click.option(
    "--to", "output_directory", type=OUTPUT_DIRECTORY, required=True, metavar="DIR", help="The output directory."
)


def _make_rendering_command(name: str, schema: type[Options]) -> Callable[[CommandFunction], Any]:
    return combine_decorators(
        make_batch_command(name, schema, _OUTPUT_DIRECTORY_OPTION, IMAGE_FORMAT_OPTION), MODEL_OPTION
    )


@_make_rendering_command("crop", CropOptions)
def crop_faces(target: Target, **options: Any) -> None:
    """Write an upright crop of each image's main face, as for an ID photo."""
    _render_images("crop", CropOptions, target, options, "padding", float)


@_make_rendering_command("thumbnail", ThumbnailOptions)
def write_thumbnails(target: Target, **options: Any) -> None:
    """Write thumbnails that do not cut off heads."""
    _render_images("thumbnail", ThumbnailOptions, target, options, "faces", int)


@make_batch_command("upright", LocateOptions, _OUTPUT_DIRECTORY_OPTION)
@MODEL_OPTION
def rotate_images_upright(target: Target, **options: Any) -> None:
    """Write upright copies of images that are rotated by 90, 180 or 270 degrees.

    An upright image is copied unchanged. An image whose faces do not determine its rotation is skipped.
    """
    output_directory = options["output_directory"]
    batch = ImageBatch(LocateOptions, options, [output_directory])
    image_writer = OutputImageWriter(batch.inputs, batch.file_writer, batch.originals_guard)
    skipped_indices: list[int] = []
    with target.open_model(options["model"]) as (api, model_id):

        def rotate_image(index: int, content: bytes, record: JsonObject) -> None:
            rotation = api.locate(content, model=model_id, **batch.query).image.rotation
            record["rotation"] = rotation
            if rotation is None:
                skipped_indices.append(index)
            else:
                input_path = Path(batch.inputs[index].path)
                is_file = batch.inputs[index].path != STDIN_PATH and input_path.is_file()
                record["picture"] = image_writer.write_bytes(
                    index,
                    output_directory,
                    input_path.suffix,
                    rotate_file_upright(content, rotation),
                    input_path.stat() if is_file else None,
                )

        try:
            batch.process_images(rotate_image, _make_table("rotation"), allow_fork=False)
        finally:
            if skipped_indices:
                skipped_images = format_count(len(skipped_indices), "image")
                print_message(f"skipped {skipped_images} whose rotation could not be determined from a face")


def _render_images(
    operation: str,
    schema: type[LocateOptions],
    target: Target,
    options: dict[str, Any],
    metadata_key: str,
    metadata_type: type[float],
) -> None:
    """Write the output of `operation` for each input, and copy `metadata_key` from its metadata to the record."""
    output_directory = options["output_directory"]
    image_format = options["image_format"]
    batch = ImageBatch(schema, options, [output_directory])
    image_writer = OutputImageWriter(batch.inputs, batch.file_writer, batch.originals_guard)
    with target.open_model(options["model"]) as (api, model_id):
        render_options = schema.from_keywords(batch.query | {"model": model_id})

        def render_image(index: int, content: bytes, record: JsonObject) -> None:
            output_content, metadata = api.render_to_file(operation, content, render_options, image_format)
            record[metadata_key] = metadata_type(metadata[metadata_key])
            suffix = get_format_suffix(image_format)
            record["picture"] = image_writer.write_bytes(index, output_directory, suffix, output_content)

        batch.process_images(render_image, _make_table(metadata_key), allow_fork=not target.url)


def _make_table(metadata_key: str) -> CsvTable:
    return CsvTable(["file", "error", "detail", metadata_key, "picture"], lambda record: [build_image_row(record)])
