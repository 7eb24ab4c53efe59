"""Detects whether the local settings refer to an existing gallery, without loading a database driver."""

from facespace.app.settings import Settings
from facespace.core.errors import FacespaceError
from facespace.models.paths import path_exists


def has_database(settings: Settings, *, required: bool) -> bool:
    """Return whether `settings` refer to an existing database. Raise if it is `required` but does not exist."""
    exists = bool(settings.database_url) or path_exists(settings.sqlite_file)
    if required and not exists:
        hint = "pass the service's --data-dir or --url, or create a gallery with `facespace gallery add`"
        raise FacespaceError(f"{settings.data_dir} contains no gallery; {hint}")
    return exists
