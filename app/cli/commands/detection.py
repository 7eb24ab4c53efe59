"""The `facespace locate`, `encode`, `embed` and `identify` commands."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import click

from facespace.app.cli.files.columns import make_face_table, make_indexed_columns
from facespace.app.cli.files.outputs import JsonObject
from facespace.app.cli.image_batch import IMAGE_FORMAT_OPTION, OUTPUT_DIRECTORY, ImageBatch, make_batch_command
from facespace.app.cli.options import CommandFunction
from facespace.app.cli.target import MODEL_OPTION, Target
from facespace.app.library.options import CropOptions, EncodeOptions, IdentifyOptions, LandmarkOptions, Options
from facespace.app.library.results import Faces, NamedFace
from facespace.app.limits import DEFAULT_MARGIN, MAX_CLIENT_FALSE_MATCH_RATE, MAX_CROP_PX, MAX_MARGIN
from facespace.core.limits import DEFAULT_COMPONENTS, DENSE_POINT_COLUMNS

_MAX_COEFFICIENT_COLUMNS = 1 << 16


def _make_detection_command(name: str, schema: type[Options]) -> Callable[[CommandFunction], Any]:
    return make_batch_command(
        name,
        schema,
        click.option(
            "--annotate",
            "annotation_directory",
            type=OUTPUT_DIRECTORY,
            metavar="DIR",
            help="Write a copy of each image with its faces annotated.",
        ),
        click.option(
            "--crops",
            "crop_directory",
            type=OUTPUT_DIRECTORY,
            metavar="DIR",
            help="Write an upright crop of each face.",
        ),
        click.option("--crop-size", type=click.IntRange(1, MAX_CROP_PX), help="[default: the size in the image]"),
        click.option("--crop-margin", type=click.FloatRange(0, MAX_MARGIN), default=DEFAULT_MARGIN, show_default=True),
        IMAGE_FORMAT_OPTION,
    )


@_make_detection_command("locate", LandmarkOptions)
@MODEL_OPTION
def locate_faces(target: Target, model: str | None, **options: Any) -> None:
    """Detect the faces in images."""
    batch = _DetectionBatch(LandmarkOptions, options | {"model": model})
    with target.open_model(model) as (api, model_id):
        batch.run_operation(api.locate, model_id, [], allow_fork=not target.url)


@_make_detection_command("encode", EncodeOptions)
@MODEL_OPTION
def encode_faces(target: Target, model: str | None, **options: Any) -> None:
    """Encode the faces in images as eigenface coefficients."""
    batch = _DetectionBatch(EncodeOptions, options | {"model": model})
    with target.open_model(model, pin_version=True) as (api, model_id):
        coefficient_count = min(options["components"] or DEFAULT_COMPONENTS, _MAX_COEFFICIENT_COLUMNS)
        columns = ["residual"]
        if options["code_bytes"]:
            columns.append("code")
        columns += make_indexed_columns("coefficients", coefficient_count)
        if options["cluster"]:
            columns += ["cluster", *make_indexed_columns("cluster_coefficients", coefficient_count)]
        # Send an explicit model id, so that the batch uses one model even if another is activated meanwhile.
        batch.run_operation(api.encode, model_id or api.describe().id, columns, allow_fork=not target.url)


@_make_detection_command("embed", LandmarkOptions)
@MODEL_OPTION
@click.option(
    "--matcher", metavar="eigen|sface|PATH", help="The matcher of a local run.  [default: the service's matcher]"
)
def embed_faces(target: Target, model: str | None, matcher: str | None, **options: Any) -> None:
    """Compute an identity embedding for each face in images."""
    if matcher and target.url:
        raise click.UsageError("--matcher cannot be used with --url, because the service selects the matcher")
    batch = _DetectionBatch(LandmarkOptions, options | {"model": model})
    with target.open_model(model, matcher=matcher) as (api, model_id):
        columns = ["space", *make_indexed_columns("embedding", api.describe().dimensions or 0)]
        batch.run_operation(api.embed, model_id, columns, allow_fork=not target.url)


@_make_detection_command("identify", IdentifyOptions)
@click.option(
    "--candidates",
    "include_candidates",
    is_flag=True,
    help="Include the most similar people. With --url, this requires the admin key.",
)
def identify_faces(target: Target, include_candidates: bool, **options: Any) -> None:
    """Identify the faces in images against the gallery."""
    batch = _DetectionBatch(IdentifyOptions, options)
    exceeds_client_rate = (options["false_match_rate"] or 0) > MAX_CLIENT_FALSE_MATCH_RATE
    columns = ["person", "similarity", "threshold"]
    if include_candidates:
        columns.append("candidates")
    is_admin = include_candidates or exceeds_client_rate

    def identify_image(content: bytes, **keywords: Any) -> Faces[NamedFace]:
        query = IdentifyOptions.from_keywords(keywords)
        return Faces(gallery.identify_faces(content, query, include_candidates=is_admin))

    with dataclasses.replace(target, collection=options["collection"]).open_gallery(admin=is_admin) as gallery:
        batch.run_operation(identify_image, None, columns, allow_fork=False)


class _DetectionBatch(ImageBatch):
    """A batch whose records list faces, and which optionally writes annotated images and face crops."""

    def __init__(self, schema: type[Options], options: dict[str, Any]) -> None:
        directories = {"annotated": options["annotation_directory"], "crop": options["crop_directory"]}
        self._directories_by_column = {column: directory for column, directory in directories.items() if directory}
        super().__init__(schema, options, self._directories_by_column.values())
        self._renderer = None
        if self._directories_by_column:
            from facespace.app.cli.files.output_images import FaceImageRenderer, OutputImageWriter

            self._renderer = FaceImageRenderer(
                OutputImageWriter(self.inputs, self.file_writer, self.originals_guard),
                annotation_directory=options["annotation_directory"],
                crop_directory=options["crop_directory"],
                image_format=options["image_format"],
                crop_options=CropOptions.from_keywords(
                    {"width": options["crop_size"], "margin": options["crop_margin"]}
                ),
            )

    def run_operation(
        self,
        operation: Callable[..., Faces[Any]],
        model_id: str | None,
        extra_columns: Iterable[str],
        *,
        allow_fork: bool,
    ) -> None:
        """Call `operation` on each input and write the records. `extra_columns` follow the common CSV columns."""

        def process_image(index: int, content: bytes, record: JsonObject) -> None:
            record |= operation(content, model=model_id, **self.query).to_dict()
            if self._renderer:
                self._renderer.write_images(index, content, record)

        point_columns = DENSE_POINT_COLUMNS if self.query.get("dense_landmarks") else ()
        table = make_face_table([*extra_columns, *self._directories_by_column, *point_columns])
        self.process_images(process_image, table, allow_fork=allow_fork)
