"""The `facespace gallery` command group."""

from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import click
import pydantic_core

from facespace.app.cli.commands.collections import manage_collections
from facespace.app.cli.commands.erasure import ERASURE_POLICY_OPTION, confirm_erasure, report_erasure
from facespace.app.cli.commands.groups import manage_groups
from facespace.app.cli.commands.jobs import (
    NO_WAIT_OPTION,
    check_no_wait_has_url,
    iterate_job_results,
    manage_jobs,
    wait_for_job_or_cancel,
)
from facespace.app.cli.errors import serialise_file_error
from facespace.app.cli.files.batch import FailureTracker, map_concurrently
from facespace.app.cli.files.columns import build_image_row
from facespace.app.cli.files.inputs import InputFile, collect_inputs
from facespace.app.cli.files.outputs import (
    FORMAT_OPTION,
    CsvTable,
    FileWriter,
    JsonObject,
    format_count,
    print_message,
    write_records,
)
from facespace.app.cli.files.uploads import DirectoryZipStream, FileStream
from facespace.app.cli.options import (
    JOBS_OPTION,
    OUTPUT_FILE,
    OVERWRITE_OPTION,
    PATHS_ARGUMENT,
    SEARCH_OPTIONS,
    YES_OPTION,
    make_click_options,
    validate_text,
)
from facespace.app.cli.records import parse_query, write_results
from facespace.app.cli.target import Target, add_collection_options
from facespace.app.errors import make_too_large_error
from facespace.app.gallery.options import (
    EnrolQuery,
    FacesQuery,
    ImageQuery,
    ImportQuery,
    NearestQuery,
    PeopleQuery,
    PersonQuery,
    Reassignment,
    Renaming,
    VerifyQuery,
)
from facespace.app.gallery.pagination import iterate_items
from facespace.app.gallery.results import EnrolledFaces, FileResult
from facespace.app.jobs.zip_names import NamingOptions, infer_person_names
from facespace.app.library.options import PairOptions
from facespace.app.limits import IMAGE_SUFFIXES, MAX_CLIENT_FALSE_MATCH_RATE, MAX_IMAGE_BYTES
from facespace.app.storage.literals import ErasurePolicy
from facespace.core.errors import FacespaceError

_ENROLMENT_TABLE = CsvTable(
    ("file", "error", "detail", "outcome", "id", "person"),
    lambda record: [build_image_row(record) | face for face in record.get("items") or [{}]],
)
_ALL_FACES_OPTION = click.option(
    "--all-faces", is_flag=True, default=None, help="Store every usable face of each image, unlabelled."
)
_FACE_ID_ARGUMENT = click.argument("face_id", metavar="ID", type=validate_text)


@click.group("gallery", commands=[manage_groups, manage_collections, manage_jobs])
def manage_gallery() -> None:
    """Enrol, list, rename and erase people and their faces."""


@manage_gallery.command("add")
@PATHS_ARGUMENT
@click.option("--person", type=validate_text, metavar="NAME", help="The person in the images.  [default: unlabelled]")
@click.option(
    "--face", type=int, metavar="INDEX", help="The face's index in `locate`'s output.  [default: the dominant face]"
)
@click.option("--image-id", type=validate_text, metavar="ID", help="Your own id of the image, if PATHS is one image.")
@_ALL_FACES_OPTION
@FORMAT_OPTION
@JOBS_OPTION
@SEARCH_OPTIONS
@add_collection_options
def add_faces(
    target: Target,
    paths: tuple[str, ...],
    person: str | None,
    output_format: str | None,
    thread_count: int | None,
    **query: object,
) -> None:
    """Enrol one face, or all, from each image. PATHS are files and directories, or - for standard input."""
    options = parse_query(EnrolQuery, person=person, **query)
    inputs = collect_inputs(paths)
    if options.image_id and len(inputs) > 1:
        raise click.UsageError("--image-id identifies one image; `gallery import` uses each image's path as its id")
    failures = FailureTracker()

    def enrol_face(input_file: InputFile) -> JsonObject:
        try:
            stored = gallery.enrol_faces(input_file.read_bytes(), options)
        except FacespaceError as error:
            return {"file": input_file.path, "error": serialise_file_error(error)}
        outcome = "enrolled" if stored.is_new else "duplicate"
        if isinstance(stored.result, EnrolledFaces) and not stored.result.items:
            outcome = "skipped"
        return {"file": input_file.path, "outcome": outcome, **stored.result.model_dump(mode="json")}

    with (
        target.open_gallery("create") as gallery,
        closing(map_concurrently(enrol_face, inputs, thread_count)) as records,
    ):
        write_records(failures.track_records(records), output_format, _ENROLMENT_TABLE)
    failures.exit_if_failed()


@manage_gallery.command("import")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--person-from",
    type=click.Choice(["folder", "filename", "none"]),
    help="Take the person's name from the image's directory (the default) or its file name, or leave it unlabelled.",
)
@click.option(
    "--person-depth",
    type=int,
    help="The depth of the directory that names the person: 2 in Team/Ann/Beach, or -1 for the innermost.",
)
@click.option("--name-encoding", help="The encoding of zip entry names that declare none, such as cp850 or cp932.")
@_ALL_FACES_OPTION
@NO_WAIT_OPTION
@FORMAT_OPTION
@SEARCH_OPTIONS
@add_collection_options
def import_images(target: Target, source: Path, no_wait: bool, output_format: str | None, **query: object) -> None:
    """Enrol every image in a zip file or a directory, and list the outcome for each."""
    check_no_wait_has_url(target, no_wait)
    options = parse_query(ImportQuery, **query)
    zip_stream = DirectoryZipStream(source) if source.is_dir() else None
    failures = FailureTracker()
    if zip_stream and not (options.person_depth or options.all_faces) and options.person_from == "folder":
        infer_person_names(zip_stream.entry_names, NamingOptions())  # Reject an ambiguous layout before uploading.

    def track_result(result: FileResult) -> FileResult:
        is_corrupt_image = result.code == "unsupported_format" and result.file.lower().endswith(IMAGE_SUFFIXES)
        if result.outcome == "refused" or is_corrupt_image:
            failures.report_failure(result.file, result.detail)
        return result

    with target.open_gallery("create", runs_jobs=True) as gallery:
        submission = gallery.import_zip(zip_stream or FileStream(source), options)
        read_errors = zip_stream.read_errors if zip_stream else {}
        unreadable_results = [
            track_result(
                FileResult(file=name, person=None, outcome="refused", face=None, code=error.code, detail=str(error))
            )
            for name, error in read_errors.items()
        ]
        if no_wait:
            write_results([submission], output_format)
        else:
            job = wait_for_job_or_cancel(gallery, submission.job)
            job_results = map(track_result, iterate_job_results(gallery, submission.job))
            columns = [name for name in FileResult.model_fields if name != "faces" or options.all_faces]
            write_results(chain(job_results, unreadable_results), output_format, CsvTable(columns))
            summary = ", ".join(f"{count:,} {outcome}" for outcome, count in (job.outcomes or {}).items())
            people_text = "1 new person" if job.people_created == 1 else f"{job.people_created or 0:,} new people"
            print_message(f"{summary}; {people_text}" if summary else "the archive contained no files")
    failures.exit_if_failed()


@manage_gallery.command("people")
@click.option(
    "--search",
    type=validate_text,
    metavar="WORDS",
    help="List only the names that contain every word, ignoring case and accents.",
)
@FORMAT_OPTION
@add_collection_options
def list_people(target: Target, search: str | None, output_format: str | None) -> None:
    """List the people, sorted by name."""
    query = parse_query(PeopleQuery, search=search)
    with target.open_records() as records:
        write_results(iterate_items(records.list_people, query), output_format, CsvTable(("person", "faces")))


@manage_gallery.command("faces")
@click.option("--person", type=validate_text, metavar="NAME", help="List only the faces of this person.")
@click.option("--unnamed", "only_unlabelled", is_flag=True, help="List only the faces without a person.")
@click.option("--image-id", type=validate_text, metavar="ID", help="List only the faces of this image.")
@click.option("--group", type=validate_text, metavar="ID", help="List only the faces of this group.")
@FORMAT_OPTION
@add_collection_options
def list_faces(target: Target, only_unlabelled: bool, output_format: str | None, **filters: object) -> None:
    """List the faces, oldest first."""
    query = parse_query(FacesQuery, unnamed=only_unlabelled, **filters)
    with target.open_records() as records:
        write_results(iterate_items(records.list_faces, query), output_format)


@manage_gallery.command("search")
@click.argument("image_file", metavar="IMAGE", type=click.File("rb"))
@click.option("--limit", type=int, help="The maximum number of faces to list.")
@FORMAT_OPTION
@make_click_options(PairOptions)
@add_collection_options
def search_faces(target: Target, image_file: BinaryIO, output_format: str | None, **query: object) -> None:
    """List the stored faces, labelled or not, that are most similar to the face in IMAGE."""
    options = parse_query(NearestQuery, **query)
    content = _read_image_file(image_file)
    with target.open_gallery() as gallery:
        write_results(gallery.search_faces(content, options).items, output_format)


@manage_gallery.command("verify")
@click.argument("person", type=validate_text)
@click.argument("image_file", metavar="IMAGE", type=click.File("rb"))
@make_click_options(PairOptions)
@add_collection_options
def verify_person(target: Target, person: str, image_file: BinaryIO, **query: object) -> None:
    """Decide whether IMAGE shows an enrolled person."""
    options = parse_query(VerifyQuery, person=person, **query)
    content = _read_image_file(image_file)
    with target.open_gallery(admin=options.false_match_rate > MAX_CLIENT_FALSE_MATCH_RATE) as gallery:
        write_results([gallery.verify_person(content, options)])


@manage_gallery.command("show")
@_FACE_ID_ARGUMENT
@click.option("--image", "image_path", type=OUTPUT_FILE, help="Also write the stored crop to this file, as PNG.")
@OVERWRITE_OPTION
@add_collection_options
def show_face(target: Target, face_id: str, image_path: Path | None, overwrite: bool) -> None:
    """Show one face."""
    with target.open_records() as records:
        face = records.get_face(face_id)
        if image_path:
            FileWriter(overwrite).write_file(image_path, records.get_face_image(face_id), private=True)
        write_results([face])


@manage_gallery.command("assign")
@_FACE_ID_ARGUMENT
@click.argument("person", type=validate_text, required=False)
@click.option("--no-one", "unassign", is_flag=True, help="Make the face unlabelled, instead of passing PERSON.")
@add_collection_options
def assign_face(target: Target, face_id: str, person: str | None, unassign: bool) -> None:
    """Assign a face to another person."""
    if unassign == (person is not None):
        raise click.UsageError("pass exactly one of PERSON and --no-one")
    reassignment = Reassignment.from_keywords({"person": person})
    with target.open_records() as records:
        write_results([records.reassign_face(face_id, reassignment)])


@manage_gallery.command("rename")
@click.argument("person", type=validate_text)
@click.argument("new_name", type=validate_text)
@click.option("--merge", is_flag=True, help="Merge the two people if NEW_NAME already exists.")
@add_collection_options
def rename_person(target: Target, person: str, new_name: str, merge: bool) -> None:
    """Rename a person."""
    person = parse_query(PersonQuery, person=person).person
    renaming = Renaming.from_keywords({"person": new_name, "merge": merge})
    with target.open_records() as records:
        write_results([records.update_person(person, renaming)])


@manage_gallery.command("set-metadata")
@click.argument("person", type=validate_text)
@click.argument("metadata", metavar="JSON", type=pydantic_core.from_json)
@add_collection_options
def set_metadata(target: Target, person: str, metadata: object) -> None:
    """Replace a person's metadata with a JSON object, or delete it with null."""
    person = parse_query(PersonQuery, person=person).person
    renaming = Renaming.from_keywords({"metadata": metadata})
    with target.open_records() as records:
        write_results([records.update_person(person, renaming)])


@manage_gallery.command("erase-face")
@_FACE_ID_ARGUMENT
@ERASURE_POLICY_OPTION
@YES_OPTION
@add_collection_options
def erase_face(target: Target, face_id: str, erasure_policy: ErasurePolicy | None, assume_yes: bool) -> None:
    """Erase one face and its records."""
    with target.open_gallery(runs_jobs=erasure_policy == "purge") as gallery:
        person = gallery.get_face(face_id).person
        description = f"unlabelled face {face_id}," if person is None else f"face {face_id}, of {person!r},"
        confirm_erasure(target, description, erasure_policy, assume_yes)
        report_erasure(gallery, gallery.erase_face(face_id, erasure_policy))


@manage_gallery.command("erase-image")
@click.argument("image_id", type=validate_text)
@ERASURE_POLICY_OPTION
@YES_OPTION
@add_collection_options
def erase_image(target: Target, image_id: str, erasure_policy: ErasurePolicy | None, assume_yes: bool) -> None:
    """Erase the faces and the records of one image."""
    parse_query(ImageQuery, image_id=image_id)
    with target.open_gallery(runs_jobs=erasure_policy == "purge") as gallery:
        face_count = gallery.list_faces(FacesQuery(image_id=image_id, limit=1)).total or 0
        confirm_erasure(target, f"{image_id!r}, with {format_count(face_count, 'face')},", erasure_policy, assume_yes)
        report_erasure(gallery, gallery.erase_image(image_id, erasure_policy))


@manage_gallery.command("erase-person")
@click.argument("person", type=validate_text)
@ERASURE_POLICY_OPTION
@YES_OPTION
@add_collection_options
def erase_person(target: Target, person: str, erasure_policy: ErasurePolicy | None, assume_yes: bool) -> None:
    """Erase a person, their faces and their records."""
    person = parse_query(PersonQuery, person=person).person
    with target.open_gallery(runs_jobs=erasure_policy == "purge") as gallery:
        face_count = gallery.list_faces(FacesQuery(person=person, limit=1)).total or 0
        confirm_erasure(target, f"{person!r}, with {format_count(face_count, 'face')},", erasure_policy, assume_yes)
        report_erasure(gallery, gallery.erase_person(person, erasure_policy))


def _read_image_file(image_file: BinaryIO) -> bytes:
    content = image_file.read(MAX_IMAGE_BYTES + 1)
    if len(content) > MAX_IMAGE_BYTES:
        raise make_too_large_error()
    return content
