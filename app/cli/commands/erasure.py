"""The option, confirmation and output that the erasing commands share."""

import click

from facespace.app.cli.commands.jobs import wait_for_job
from facespace.app.cli.options import require_confirmation
from facespace.app.cli.records import write_results
from facespace.app.cli.target import Gallery, Target
from facespace.app.gallery.results import Erased
from facespace.app.storage.literals import ErasurePolicy

ERASURE_POLICY_OPTION = click.option(
    "--models",
    "erasure_policy",
    type=click.Choice(["keep", "purge"]),
    help="Keep or delete the model versions that were trained on the erased faces. Required if there are any.",
)


def confirm_erasure(target: Target, description: str, policy: ErasurePolicy | None, assume_yes: bool) -> None:
    if policy == "purge":
        description += " and every model version that was trained on them,"
    require_confirmation(f"Erase {description} from {target.display_name}?", assume_yes)


def report_erasure(gallery: Gallery, result: Erased) -> None:
    write_results([result])
    if result.job:  # The erasure is already complete. This job only retrains the active model.
        wait_for_job(gallery, result.job)
