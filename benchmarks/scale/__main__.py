"""Measure the time and peak memory of every route and command, and print Markdown tables. Linux only.

    python -m benchmarks.scale [PART]...

The parts are photos, folders, training and galleries. A million faces need 13 GB of temporary disk space, and their
backup and restore need 37 GB more. --postgresql uses the server in FACESPACE_TEST_POSTGRESQL. The exit status is 1 if a
case fails, or if a route or command has no case.
"""

import contextlib
import tempfile
from pathlib import Path

import click
import httpx2
import numpy as np

from benchmarks.scale import directories, galleries, images, organisation
from benchmarks.scale.harness import Harness
from benchmarks.tables import format_number, print_row, start_table
from facespace.app.cli import main as facespace_cli
from facespace.core.eigen.eigenfaces import Eigenfaces
from testbed.coverage import find_uncovered_operations
from testbed.server import Server, create_temp_database

PARTS = ("photos", "folders", "training", "galleries")
OPERATION_CASES = (
    galleries.ROUTE_CASES + galleries.COMMAND_CASES + organisation.ROUTE_CASES + organisation.COMMAND_CASES
)
GALLERY_CASES = (galleries.STARTUP_CASE, *OPERATION_CASES, *galleries.BACKUP_CASES)
ALL_CASES = (*images.CASES, *directories.CASES, *directories.TRAINING_CASES, *GALLERY_CASES)
SMALL_GALLERY_SIZE = 100
_FAILED_CELL = "failed"


class BenchmarkRunner:
    """Runs the cases whose names contain `name_filter`, and prints their tables."""

    def __init__(self, open_harness, name_filter):
        self._open_harness = open_harness
        self._name_filter = name_filter
        self.failure_count = 0

    def run_image_cases(self, input_images):
        with self._open_harness() as harness:
            harness.grow_gallery(SMALL_GALLERY_SIZE)
            galleries.STARTUP_CASE.measure(harness)
            # This warm-up run compiles any kernels that only some cases use.
            self._measure_column(harness, images.CASES, input_images[0])
            columns = {image.title: self._measure_column(harness, images.CASES, image) for image in input_images}
            _print_table("By image", images.CASES, columns)
            start_table("What `encode` adds to `locate`", "Image", "Faces found", "ms per face")
            for image in input_images:
                print_row(image.title, *images.measure_encode_overhead(harness.server.client, image))

    def run_directory_cases(self, title, cases, image_counts):
        with self._open_harness() as harness:
            columns = {f"{count:,} images": self._measure_column(harness, cases, count) for count in image_counts}
            _print_table(title, cases, columns)

    def run_gallery_cases(self, gallery_sizes, max_backup_size):
        Eigenfaces.fit(np.zeros((99, 8, 8), np.uint8), 1)  # warms up the code that a large retrain uses
        columns = {}
        previous_size = 0
        with self._open_harness() as harness:
            for gallery_size in sorted(set(gallery_sizes)):
                harness.grow_gallery(gallery_size - previous_size)
                previous_size = gallery_size
                startup_cells = {galleries.STARTUP_CASE: _format_cell(*galleries.STARTUP_CASE.measure(harness))}
                cases = OPERATION_CASES
                if gallery_size <= max_backup_size:
                    cases += galleries.BACKUP_CASES
                columns[f"{gallery_size:,} faces"] = startup_cells | self._measure_column(harness, cases, gallery_size)
        _print_table("By gallery size", GALLERY_CASES, columns)

    def _measure_column(self, harness, cases, workload):
        harness.workload = workload
        cells = {}
        for case in cases:
            if self._name_filter not in case.name:
                continue
            try:
                cells[case] = _format_cell(*case.measure(harness))
            except (AssertionError, httpx2.TransportError) as error:  # continue with the remaining cases
                cells[case] = _FAILED_CELL
                self.failure_count += 1
                click.echo(error, err=True)
            click.echo(f"{case.title}: {cells[case]}", err=True)
        return cells


def _format_cell(duration_ms, memory_mb):
    duration = f"{format_number(duration_ms)} ms" if duration_ms < 1000 else f"{format_number(duration_ms / 1000)} s"
    return f"{duration}, {memory_mb:,.0f} MB"


def _print_table(title, cases, columns):
    start_table(title, "", *columns)
    for case in cases:
        cells = [column.get(case, "") for column in columns.values()]
        if any(cells):
            print_row(case.title, *cells)


def _make_size_option(flag, parameter_name, value_type, default, help_text):
    return click.option(
        flag, parameter_name, type=value_type, multiple=True, default=default, help=f"{help_text}; may be repeated."
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@_make_size_option("--megapixels", "megapixels", click.FloatRange(0.05), (0.1, 12, 48), "Size of a single-face image")
@_make_size_option("--photos", "image_counts", click.IntRange(20), (20, 200), "Number of images in a directory or zip")
@_make_size_option(
    "--faces", "gallery_sizes", click.IntRange(SMALL_GALLERY_SIZE), (100, 10_000, 1_000_000), "Faces in a gallery"
)
@click.option("--most-backed-up", "max_backup_size", default=100_000, help="Maximum gallery size for the backup cases.")
@click.option("--matching", "name_filter", default="", metavar="TEXT", help="Run only cases whose names contain TEXT.")
@click.option("--workers", default="", metavar="N", help="Number of workers.  [default: the service's default]")
@click.option("--postgresql", is_flag=True)
def main(parts, megapixels, image_counts, gallery_sizes, max_backup_size, name_filter, workers, postgresql):
    @contextlib.contextmanager
    def open_harness():
        with (
            tempfile.TemporaryDirectory() as directory,
            create_temp_database() if postgresql else contextlib.nullcontext() as database_url,
        ):
            server = Server(Path(directory), database_url)
            server.environment["FACESPACE_WORKERS"] = workers
            with server:
                yield Harness(server, Path(directory), database_url)

    with open_harness() as harness:  # this first start also compiles the kernels if they are not cached
        openapi_document = harness.server.client.get("/openapi.json").json()
        uncovered_names = find_uncovered_operations(openapi_document, facespace_cli, {case.name for case in ALL_CASES})
    runner = BenchmarkRunner(open_harness, name_filter)
    parts = parts or PARTS
    if "photos" in parts:
        runner.run_image_cases([*map(images.make_single_face_image, megapixels), images.make_multi_face_image()])
    if "folders" in parts:
        runner.run_directory_cases("By number of images", directories.CASES, image_counts)
    if "training" in parts:
        # One size is enough, since `--effort` determines the training time.
        runner.run_directory_cases("Training", directories.TRAINING_CASES, [min(image_counts)])
    if "galleries" in parts:
        runner.run_gallery_cases(gallery_sizes, max_backup_size)
    errors = [f"{name} has no case in benchmarks/scale" for name in uncovered_names]
    if runner.failure_count:
        errors.append(f"{runner.failure_count} cases failed")
    if errors:
        raise click.ClickException("\n".join(errors))


if __name__ == "__main__":
    main()
