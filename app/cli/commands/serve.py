"""The `facespace serve` command."""

import logging
from contextlib import closing

import click

from facespace.app.api.auth import Keys
from facespace.app.cli.options import (
    DATA_DIR_OPTION,
    DATABASE_URL_OPTION,
    describe_database,
    load_settings,
    make_click_options,
)
from facespace.app.gallery.startup import load_configured_sface, read_configured_model
from facespace.app.runtime import logs
from facespace.app.runtime.warmup import set_fallback_cache_directory
from facespace.app.server import processes
from facespace.app.settings import Settings
from facespace.app.storage.database import Database, StorageError
from facespace.core.errors import FacespaceError

_logger = logging.getLogger("facespace")


@click.command("serve")
@make_click_options(Settings, exclude=("data_dir", "database_url", "api_key", "admin_key", "metrics_key"))
@DATA_DIR_OPTION
@DATABASE_URL_OPTION
def run_server(**options: object) -> None:
    """Run the HTTP service. Each option is also an environment variable, such as FACESPACE_DATA_DIR."""
    settings = load_settings(options)
    # Load the keys, the model and the matcher here, so that an error is reported once instead of by every worker.
    Keys.from_settings(settings)
    startup_model = read_configured_model(settings)
    load_configured_sface(settings.matcher)
    with closing(Database.from_settings(settings)) as database:
        try:
            database.migrate()
        except StorageError as error:
            # Only corruption is fatal. Workers retry while the database is unreachable or the disk is full.
            if error.is_corrupt:
                raise FacespaceError(
                    f"{settings.sqlite_file} is damaged ({error.cause}); move it elsewhere and restore a backup"
                ) from None
    set_fallback_cache_directory(settings.data_dir)
    logs.configure_logging(settings)
    _logger.info("using the database %s", describe_database(settings))
    processes.run_service(settings, startup_model)
