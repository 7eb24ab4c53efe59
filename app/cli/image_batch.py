"""Shared code of the commands that process a batch of images and write one record per image."""

from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, get_args

import click

from facespace.app.cli.errors import serialise_file_error
from facespace.app.cli.files.batch import FailureTracker, map_concurrently
from facespace.app.cli.files.inputs import STDIN_PATH, collect_inputs
from facespace.app.cli.files.originals import OriginalsGuard
from facespace.app.cli.files.outputs import FORMAT_OPTION, CsvTable, FileWriter, JsonObject, write_records
from facespace.app.cli.files.processes import choose_process_count, map_in_processes
from facespace.app.cli.options import (
    JOBS_OPTION,
    OUTPUT_FILE,
    OVERWRITE_OPTION,
    PATHS_ARGUMENT,
    CommandDecorator,
    CommandFunction,
    combine_decorators,
    make_click_options,
    validate_options,
)
from facespace.app.cli.target import add_target_options
from facespace.app.cli.termination import exit_on_sigterm
from facespace.app.library.options import Options, OutputFormat
from facespace.app.limits import IMAGE_SUFFIXES
from facespace.core.errors import FacespaceError

OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)
IMAGE_FORMAT_OPTION = click.option(
    "--picture-format", "image_format", type=click.Choice(get_args(OutputFormat)), default="jpeg", show_default=True
)


def make_batch_command(
    name: str, schema: type[Options], *extra_options: CommandDecorator
) -> Callable[[CommandFunction], Any]:
    """Return a decorator that creates the command `name`, with the batch options and an option per `schema` field."""
    return combine_decorators(
        click.command(name, epilog="PATHS are files and directories, or - for standard input."),
        PATHS_ARGUMENT,
        FORMAT_OPTION,
        click.option(
            "--output", "-o", type=OUTPUT_FILE, help="Write the records to this file instead of standard output."
        ),
        *extra_options,
        OVERWRITE_OPTION,
        JOBS_OPTION,
        make_click_options(schema, exclude=("model",)),
        add_target_options,
    )


class ImageBatch:
    """The validated inputs and options of a batch command.

    Create it before loading the model or connecting to the service, so that an invalid path or option fails fast.
    """

    def __init__(self, schema: type[Options], options: dict[str, Any], output_directories: Iterable[Path]) -> None:
        """Validate `options` against `schema` and collect the input files, skipping `output_directories`."""
        self._options = options
        self.query = validate_options(schema, options | {"model": None})
        self.inputs = collect_inputs(options["paths"], output_directories)
        input_paths = [input_file.path for input_file in self.inputs]
        model_paths = [options["model"]] if options.get("model") else []
        self.file_writer = FileWriter(options["overwrite"], input_paths + model_paths)
        self.originals_guard = OriginalsGuard(options["paths"], input_paths)
        if output_path := options["output"]:
            self.file_writer.check_writable(output_path)
            if output_path.name.lower().endswith(IMAGE_SUFFIXES):
                self.originals_guard.check_replaceable(output_path)

    def process_images(
        self, process_image: Callable[[int, bytes, JsonObject], None], table: CsvTable, *, allow_fork: bool
    ) -> None:
        """Call `process_image(index, content, record)` to fill in the record of each input, and write the records.

        Set `allow_fork` if `process_image` uses no service or database, and modifies no object except `record`.
        """

        def build_record(index: int) -> JsonObject:
            record: JsonObject = {"file": self.inputs[index].path}
            try:
                process_image(index, self.inputs[index].read_bytes(), record)
            except FacespaceError as error:
                record["error"] = serialise_file_error(error)
            return record

        failures = FailureTracker()
        options = self._options
        process_count = choose_process_count(len(self.inputs), options["thread_count"])
        if allow_fork and process_count > 1 and STDIN_PATH not in options["paths"]:
            records = map_in_processes(build_record, len(self.inputs), process_count)
        else:
            records = map_concurrently(build_record, range(len(self.inputs)), options["thread_count"])
        with exit_on_sigterm(), closing(records):
            write_records(failures.track_records(records), options["output_format"], table, options["output"])
        failures.exit_if_failed()
