"""Loads the model for a local `locate`, `encode`, `embed` or `evaluate`, which is the model that `serve` would use."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from threadpoolctl import threadpool_limits

from facespace.app.cli.data_directory import has_database
from facespace.app.cli.options import load_settings
from facespace.app.imaging.decode import configure_pillow
from facespace.app.library.local import LocalModel, load
from facespace.app.library.matchers import load_sface_weights
from facespace.app.limits import BUILTIN_MATCHER
from facespace.app.settings import Settings


@contextmanager
def open_local_model(
    data_dir: str | None, model_id: str | None, model_path: str | None, matcher: str | None, *, pin_version: bool
) -> Iterator[LocalModel]:
    """Yield the model in `model_path`, else the stored version `model_id`, else the active or configured model.

    With `pin_version`, a stored version is protected from eviction, so that its codes remain decodable.
    """
    settings = load_settings({"data_dir": data_dir})
    uses_database = not model_path and has_database(settings, required=bool(data_dir))
    model = _load_stored_model(settings, model_id, matcher, pin_version=pin_version) if uses_database else None
    model = model or load(model_path or settings.model, matcher=matcher or settings.matcher or BUILTIN_MATCHER)
    configure_pillow()
    with threadpool_limits(1):  # BLAS threads would compete with the command's thread pool.
        yield model


def _load_stored_model(
    settings: Settings, model_id: str | None, matcher: str | None, *, pin_version: bool
) -> LocalModel | None:
    """Return None if the database has no active version yet. Pinning the version is the only database write."""
    from facespace.app.storage import matchers, versions
    from facespace.app.storage.database import Database

    with closing(Database.from_settings(settings)) as database:
        with database.begin_read() as connection:
            model_id = model_id or versions.get_active_id(connection)
            if not model_id:
                return None
            version = versions.load_version(connection, model_id)
            is_pinned = versions.get_record(connection, model_id).kept
            stored_weights = None if matcher else matchers.load_active_weights(connection)
        if pin_version and not is_pinned:
            with database.begin_write() as connection:
                versions.pin_versions(connection, [model_id])
    matcher_weights = load_sface_weights(matcher) if matcher else stored_weights
    return LocalModel(version.replace_matcher(matcher_weights).model)
