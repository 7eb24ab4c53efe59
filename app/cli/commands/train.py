"""The `facespace train` command. The training code is imported after option parsing, so that `--help` is fast."""

import contextlib
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import click

from facespace.app.cli.options import DATASET_PATH, EXISTING_DIRECTORY
from facespace.core.limits import MAX_CLUSTERS, MAX_COMPONENTS
from facespace.core.sdf.names import DEFAULT_DESIGN, DESIGNS, Design
from facespace.models.atomic_write import write_atomically
from facespace.models.paths import path_exists
from facespace.models.training.parts import PARTS, Part


# Click derives the FACESPACE_TRAIN_* environment variables from the parameter names, so each name matches its flag.
@click.command("train", context_settings={"auto_envvar_prefix": "FACESPACE_TRAIN", "show_default": True})
@click.option("--faces", type=DATASET_PATH, multiple=True, help="A directory of labelled faces; may be repeated.")
@click.option(
    "--scenes",
    type=DATASET_PATH,
    multiple=True,
    help="A directory of images in which every face is labelled; may be repeated.",
)
@click.option(
    "--backgrounds",
    type=DATASET_PATH,
    multiple=True,
    help="A directory of images without faces; may be repeated.",
)
@click.option(
    "--encoding",
    type=DATASET_PATH,
    multiple=True,
    help="A directory of faces to fit the eigenfaces to.  [default: --faces, else --scenes]",
)
@click.option(
    "--people",
    type=EXISTING_DIRECTORY,
    multiple=True,
    help="A directory of faces with a `person` column, to train the matcher for `identify` and `verify`.",
)
@click.option(
    "--landmarks",
    type=EXISTING_DIRECTORY,
    multiple=True,
    help="A directory of faces with 98 points or a `covered` column, to train the landmark networks; may be repeated.",
)
@click.option(
    "--init",
    metavar="FILE|shipped",
    help="A model whose locator and matcher are fine-tuned, and that supplies the parts that are not trained.",
)
@click.option(
    "--part",
    type=click.Choice(PARTS),
    multiple=True,
    help="Train only this part on --faces and --scenes, and retain the others from --init; may be repeated.",
)
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The model file to write."
)
@click.option("--overwrite", is_flag=True, help="Replace the output file if it exists.")
@click.option("--components", type=click.IntRange(1), default=384, help="The maximum number of eigenfaces.")
@click.option(
    "--clusters", type=click.IntRange(1), default=8, help="The maximum number of clusters; 1 disables clustering."
)
@click.option(
    "--effort",
    type=click.FloatRange(0, 100, min_open=True),
    default=1.0,
    help="A multiplier for the number of training steps, and hence for the training time.",
)
@click.option(
    "--filter",
    type=click.Choice(DESIGNS, case_sensitive=False),
    default=DEFAULT_DESIGN,
    help="The design of the correlation filters that scan an image.",
)
@click.option("--seed", type=click.IntRange(0), default=0)
def run_training(
    faces: tuple[Path, ...],
    scenes: tuple[Path, ...],
    backgrounds: tuple[Path, ...],
    encoding: tuple[Path, ...],
    people: tuple[Path, ...],
    landmarks: tuple[Path, ...],
    init: str | None,
    part: tuple[Part, ...],
    output: Path,
    overwrite: bool,
    components: int,
    clusters: int,
    effort: float,
    filter: Design,
    seed: int,
) -> None:
    """Train a model on directories of images, each with a labels.csv.

    The locator's directories may instead have COCO, Pascal VOC, WIDER FACE or YOLO labels. Where a directory has
    several COCO or WIDER FACE label files, pass one of those files.

    Progress is checkpointed in OUTPUT.stages until the model is written, so an interrupted run resumes.
    """
    from facespace.app.imaging.decode import read_grey_image
    from facespace.models.model_file import DEFAULT_MODEL_PATH, parse_model, read_model

    for flag, value, limit in (("--components", components, MAX_COMPONENTS), ("--clusters", clusters, MAX_CLUSTERS)):
        if value > limit:
            raise click.BadParameter(f"{value} is more than {limit}, the maximum for a model", param_hint=flag)
    retains_locator = init and (people or landmarks) and not (faces or backgrounds or encoding)
    if not (scenes or (faces and backgrounds) or retains_locator):
        raise click.UsageError(
            "pass --scenes, or both --faces and --backgrounds, or only --init with --people or --landmarks"
        )
    if part and not (init and (faces or scenes)):
        raise click.UsageError("--part requires --init, and --scenes or --faces")
    if path_exists(output) and not overwrite:
        raise click.ClickException(
            f"{output} exists, and is required to decode the coefficients that it produced; "
            "choose another path, or add --overwrite"
        )
    if not os.access(output.parent, os.W_OK):
        raise click.ClickException(f"{output.parent} is not a writable directory")
    if not find_spec("torch"):
        raise click.ClickException("training requires the `train` extra; in a clone, run: pip install '.[train]'")
    from facespace.models.training.recipe import TrainingDirectories, TrainingOptions, train_model

    initial_model = None
    if init:
        initial_model = read_model(DEFAULT_MODEL_PATH if init == "shipped" else Path(init))
    directories = TrainingDirectories(faces, scenes, backgrounds, encoding or faces or scenes, people, landmarks)
    options = TrainingOptions(components, clusters, effort, seed, filter, initial_model, part or PARTS)
    checkpoint_directory = output.with_name(f"{output.name}.stages")
    content = train_model(directories, read_grey_image, checkpoint_directory, options)
    write_atomically(output, content, overwrite=overwrite)
    with contextlib.suppress(FileNotFoundError):  # Some parts have no checkpoints.
        shutil.rmtree(checkpoint_directory)
    click.echo(f"wrote model {parse_model(content).id} to {output}")
