"""The `collections` subgroup of `facespace gallery`."""

from functools import partial

import click

from facespace.app.cli.commands.erasure import ERASURE_POLICY_OPTION, confirm_erasure, report_erasure
from facespace.app.cli.files.outputs import FORMAT_OPTION, CsvTable
from facespace.app.cli.options import YES_OPTION, validate_text
from facespace.app.cli.records import write_results
from facespace.app.cli.target import Target, add_target_options, validate_collection_id
from facespace.app.gallery.options import KeyRequest
from facespace.app.gallery.pagination import PageQuery, iterate_items
from facespace.app.gallery.results import Collection, StoredKey
from facespace.app.storage.literals import ErasurePolicy, KeyRole

_COLLECTION_ARGUMENT = click.argument("name", metavar="COLLECTION", type=validate_collection_id)


@click.group("collections")
def manage_collections() -> None:
    """Create, list and erase collections, and issue and revoke their keys."""


@manage_collections.command("list")
@FORMAT_OPTION
@add_target_options
def list_collections(target: Target, output_format: str | None) -> None:
    """List the collections, with their counts."""
    with target.open_records() as records:
        collections = iterate_items(records.list_collections, PageQuery())
        write_results(collections, output_format, CsvTable(Collection.model_fields))


@manage_collections.command("create")
@_COLLECTION_ARGUMENT
@add_target_options
def create_collection(target: Target, name: str) -> None:
    """Create a collection, unless it exists."""
    with target.open_records("create") as records:
        write_results([records.create_collection(name).result])


@manage_collections.command("erase")
@_COLLECTION_ARGUMENT
@ERASURE_POLICY_OPTION
@YES_OPTION
@add_target_options
def erase_collection(target: Target, name: str, erasure_policy: ErasurePolicy | None, assume_yes: bool) -> None:
    """Erase a collection with its faces, people, jobs and keys."""
    with target.open_gallery(runs_jobs=erasure_policy == "purge") as gallery:
        confirm_erasure(target, f"collection {name}, with all its faces and keys,", erasure_policy, assume_yes)
        report_erasure(gallery, gallery.erase_collection(name, erasure_policy))


@manage_collections.command("keys")
@_COLLECTION_ARGUMENT
@FORMAT_OPTION
@add_target_options
def list_keys(target: Target, name: str, output_format: str | None) -> None:
    """List the ids and roles of a collection's keys."""
    with target.open_records() as records:
        keys = iterate_items(partial(records.list_keys, name), PageQuery())
        write_results(keys, output_format, CsvTable(StoredKey.model_fields))


@manage_collections.command("add-key")
@_COLLECTION_ARGUMENT
@click.option("--role", type=click.Choice(["client", "admin"]), required=True, help="Only an admin key can enrol.")
@add_target_options
def create_key(target: Target, name: str, role: KeyRole) -> None:
    """Generate a key for a collection, and print it. It cannot be shown again."""
    with target.open_records() as records:
        write_results([records.create_key(name, KeyRequest(role=role))])


@manage_collections.command("revoke-key")
@_COLLECTION_ARGUMENT
@click.argument("key_id", type=validate_text)
@add_target_options
def revoke_key(target: Target, name: str, key_id: str) -> None:
    """Revoke a collection's key."""
    with target.open_records() as records:
        records.revoke_key(name, key_id)
