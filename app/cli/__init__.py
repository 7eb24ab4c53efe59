"""The `facespace` command. Subcommand modules are imported lazily to keep the startup time short."""

from typing import Any

import click

from facespace.app.cli.errors import format_error
from facespace.app.cli.termination import limit_shutdown_time
from facespace.core.errors import FacespaceError

_EXIT_INTERRUPTED = 130  # 128 + SIGINT, the exit status that shells report

_COMMAND_SUMMARIES = {
    "serve": "Run the HTTP service.",
    "locate": "Detect the faces in images.",
    "encode": "Encode the faces in images as eigenface coefficients.",
    "embed": "Compute an identity embedding for each face in images.",
    "identify": "Identify the faces in images against the gallery.",
    "crop": "Write an upright crop of each image's main face.",
    "thumbnail": "Write thumbnails that do not cut off heads.",
    "redact": "Write copies of images with every head redacted.",
    "upright": "Write upright copies of rotated images.",
    "gallery": "Enrol, list, rename and erase people and their faces.",
    "model": "Update, retrain, activate, export and import models.",
    "evaluate": "Evaluate a model on your own labelled images.",
    "train": "Train a model on labelled images.",
    "backup": "Write the gallery and every model to a file.",
    "restore": "Restore a backup.",
}


def _import_command(name: str) -> click.Command:
    """Import only the module of the subcommand `name`, and return the subcommand."""
    command: click.Command
    match name:
        case "serve":
            from facespace.app.cli.commands.serve import run_server as command
        case "locate":
            from facespace.app.cli.commands.detection import locate_faces as command
        case "encode":
            from facespace.app.cli.commands.detection import encode_faces as command
        case "embed":
            from facespace.app.cli.commands.detection import embed_faces as command
        case "identify":
            from facespace.app.cli.commands.detection import identify_faces as command
        case "crop":
            from facespace.app.cli.commands.rendering import crop_faces as command
        case "thumbnail":
            from facespace.app.cli.commands.rendering import write_thumbnails as command
        case "redact":
            from facespace.app.cli.commands.redaction import redact_images as command
        case "upright":
            from facespace.app.cli.commands.rendering import rotate_images_upright as command
        case "gallery":
            from facespace.app.cli.commands.gallery import manage_gallery as command
        case "model":
            from facespace.app.cli.commands.model import manage_models as command
        case "evaluate":
            from facespace.app.cli.commands.evaluate import evaluate_model as command
        case "train":
            from facespace.app.cli.commands.train import run_training as command
        case "backup":
            from facespace.app.cli.commands.backups import create_backup as command
        case "restore":
            from facespace.app.cli.commands.backups import restore_backup as command
    return command


class _LazyGroup(click.Group):
    """A group that holds placeholder commands for the help text and imports the real command on invocation."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the command line as the main program of this process."""
        try:
            return super().__call__(*args, **kwargs)
        except SystemExit as system_exit:
            if system_exit.code and isinstance(system_exit.code, int):
                limit_shutdown_time(system_exit.code)
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, remaining_args = super().resolve_command(ctx, args)
        return name, _import_command(name) if name else None, remaining_args

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click handles this error by exiting silently.
            raise
        except (FacespaceError, OSError) as error:
            raise click.ClickException(format_error(error)) from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(_EXIT_INTERRUPTED)


@click.group(
    cls=_LazyGroup, commands=[click.Command(name, help=summary) for name, summary in _COMMAND_SUMMARIES.items()]
)
@click.version_option(package_name="facespace")
def main() -> None:
    """Detect faces at any angle and encode them as eigenface coefficients."""
