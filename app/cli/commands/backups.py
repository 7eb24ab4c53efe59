"""The `facespace backup` and `facespace restore` commands."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import click

from facespace.app.cli.options import DATA_DIR_OPTION, DATABASE_URL_OPTION, describe_database, load_settings
from facespace.app.cli.termination import exit_on_sigterm
from facespace.app.gallery import backup
from facespace.app.settings import Settings
from facespace.app.storage.database import Database
from facespace.core.errors import FacespaceError
from facespace.models.paths import path_exists


@click.command("backup")
@click.argument("backup_path", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@DATA_DIR_OPTION
@DATABASE_URL_OPTION
def create_backup(backup_path: Path, overwrite: bool, **options: str | None) -> None:
    """Write the gallery and every model to FILE. This is safe while the service is running."""
    settings = _load_local_settings(options)
    database_path = settings.sqlite_file
    if not (settings.database_url or path_exists(database_path)):
        raise FacespaceError(f"{database_path} does not exist; pass the service's --data-dir")
    if backup_path.resolve() == database_path.resolve():
        raise FacespaceError(f"{backup_path} is the service's own database; choose another path")
    if path_exists(backup_path) and not overwrite:
        raise FacespaceError(f"{backup_path} exists; choose another path, or add --overwrite")
    with exit_on_sigterm(), closing(Database.from_settings(settings)) as database:
        summary = backup.create_backup(database, backup_path, settings.data_dir)
        click.echo(f"wrote {summary} to {backup_path}")


@click.command("restore")
@click.argument("backup_path", metavar="FILE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Erase the existing gallery and the models that were trained on it.")
@DATA_DIR_OPTION
@DATABASE_URL_OPTION
def restore_backup(backup_path: Path, replace: bool, **options: str | None) -> None:
    """Restore the backup FILE into SQLite or PostgreSQL. This is safe while the service is running."""
    settings = _load_local_settings(options)
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with exit_on_sigterm(), closing(Database.from_settings(settings)) as database:
        database.migrate()
        summary = backup.restore_backup(database, backup_path, settings.data_dir, replace=replace)
        click.echo(f"restored {summary} into {describe_database(settings)}")


def _load_local_settings(options: Mapping[str, str | None]) -> Settings:
    if os.environ.get("FACESPACE_URL") and not any(options.values()):
        raise click.UsageError(
            "FACESPACE_URL is set, but this command accesses the database directly; "
            "pass the service's --data-dir or --database-url, or unset FACESPACE_URL"
        )
    return load_settings(options)
