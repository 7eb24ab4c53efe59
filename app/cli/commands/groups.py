"""The `facespace gallery groups` command group."""

import click

from facespace.app.cli.commands.jobs import NO_WAIT_OPTION, check_no_wait_has_url, wait_for_job_or_cancel
from facespace.app.cli.files.outputs import FORMAT_OPTION, CsvTable
from facespace.app.cli.options import validate_text
from facespace.app.cli.records import write_results
from facespace.app.cli.target import Records, Target, add_collection_options
from facespace.app.gallery.options import GroupsQuery, Reassignment
from facespace.app.gallery.pagination import iterate_items
from facespace.app.gallery.results import FaceGroup

_GROUP_ID_ARGUMENT = click.argument("group_id", metavar="GROUP", type=validate_text)


@click.group("groups")
def manage_groups() -> None:
    """Group the unlabelled faces by person, and name or correct the groups."""


@manage_groups.command("update")
@NO_WAIT_OPTION
@FORMAT_OPTION
@add_collection_options
def group_faces(target: Target, no_wait: bool, output_format: str | None) -> None:
    """Add the unlabelled faces to existing or new groups, and list the groups."""
    check_no_wait_has_url(target, no_wait)
    with target.open_gallery(runs_jobs=True) as gallery:
        submission = gallery.start_grouping()
        if no_wait:
            write_results([submission], output_format)
        else:
            wait_for_job_or_cancel(gallery, submission.job)
            _write_groups(gallery, GroupsQuery(), output_format)


@manage_groups.command("list")
@click.option("--unnamed", "only_unlabelled", is_flag=True, help="List only the groups with an unlabelled face.")
@FORMAT_OPTION
@add_collection_options
def list_groups(target: Target, only_unlabelled: bool, output_format: str | None) -> None:
    """List the groups, largest first."""
    with target.open_records() as records:
        _write_groups(records, GroupsQuery(unnamed=only_unlabelled), output_format)


@manage_groups.command("name")
@_GROUP_ID_ARGUMENT
@click.argument("person", type=validate_text)
@add_collection_options
def name_group(target: Target, group_id: str, person: str) -> None:
    """Assign every face of a group to PERSON."""
    reassignment = Reassignment.from_keywords({"person": person})
    with target.open_records() as records:
        write_results([records.reassign_group(group_id, reassignment)])


@manage_groups.command("merge")
@_GROUP_ID_ARGUMENT
@click.argument("target_group_id", metavar="INTO", type=validate_text)
@add_collection_options
def merge_groups(target: Target, group_id: str, target_group_id: str) -> None:
    """Move every face of a group to the group INTO."""
    with target.open_records() as records:
        write_results([records.reassign_group(group_id, Reassignment(group=target_group_id))])


@manage_groups.command("move-face")
@click.argument("face_id", metavar="ID", type=validate_text)
@click.argument("group_id", metavar="[GROUP]", type=validate_text, required=False)
@add_collection_options
def move_face(target: Target, face_id: str, group_id: str | None) -> None:
    """Move a face to GROUP. Without GROUP, keep it out of every group."""
    with target.open_records() as records:
        records.reassign_face(face_id, Reassignment(group=group_id))
        write_results([records.get_face(face_id)])


def _write_groups(records: Records, query: GroupsQuery, output_format: str | None) -> None:
    write_results(iterate_items(records.list_groups, query), output_format, CsvTable(FaceGroup.model_fields))
