"""A per-worker LRU cache of model versions, which lets client routes run without the database."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from facespace.app.errors import RequestError
from facespace.app.gallery.startup import StartupModel, load_configured_sface
from facespace.app.storage import matchers, schema, versions
from facespace.app.storage.database import Database, StorageError, acquire_lock, read_state_row
from facespace.models.version import Version

MAX_CACHED_BYTES = 32 << 20  # Capacity for inactive versions. It fits five of the default model's size.


class ModelCache:
    """Reads are lock-free: the active version and the mapping of cached versions are replaced, never mutated.

    `startup` is served until the first successful `refresh`. Unless its `origin` is None, that refresh also migrates
    the database and registers the startup model and matcher.
    """

    def __init__(self, database: Database, startup: StartupModel) -> None:
        startup_version = startup.version
        self._database = database
        self._unregistered_startup = startup if startup.origin else None
        self._startup_sface = load_configured_sface(startup.matcher)
        self._is_initialised = False
        # One tuple, so that the version and matcher change atomically.
        self._active = (startup_version, self._startup_sface)
        self._cached_versions = {startup_version.id: startup_version}
        self._access_times: dict[str, float] = {}
        self._pending_versions: dict[str, Version] = {}
        self._pinned_ids = {startup_version.id}
        self._unsaved_pin_ids: set[str] = set()
        self._update_lock = threading.Lock()
        self._load_lock = threading.Lock()

    @property
    def active_version(self) -> Version:
        return self._active[0]

    def get_serving_version(self, version: Version | None = None) -> Version:
        """Return `version`, by default the active one, combined with the service's active matcher."""
        active_version, sface = self._active
        return (version or active_version).replace_matcher(sface)

    def require_initialised(self) -> None:
        """Raise `StorageError` unless `refresh` has succeeded at least once."""
        if not self._is_initialised:
            raise StorageError  # The periodic task that retries `refresh` has already logged the cause.

    def get_cached_version(self, model_id: str) -> Version | None:
        if version := self._cached_versions.get(model_id):
            self._access_times[model_id] = time.monotonic()
        return version

    def find_cached_ids(self, prefix: str) -> list[str]:
        """Return the IDs of the cached models that decode the codes of a model whose ID starts with `prefix`."""
        return [model_id for model_id, version in self._cached_versions.items() if version.model.find_codec(prefix)]

    def find_stored_ids(self, prefix: str) -> Sequence[str]:
        with self._database.begin_read() as connection:
            return versions.list_version_ids(connection, schema.versions.c.id.startswith(prefix))

    def load_version(self, model_id: str) -> Version:
        """Return `model_id`, loading it on a cache miss. Loads are serialised to bound memory use."""
        with acquire_lock(self._load_lock, "load a model"):
            version = self.get_cached_version(model_id)
            if not version:
                with self._database.begin_read() as connection:
                    version = versions.load_version(connection, model_id, self._cached_versions.values())
                with self._update_lock:
                    self._rebuild_cache(self._cached_versions, version)
            return version

    def load_public_version(self, version: Version) -> Version:
        """Return `version` or, if it was trained on a gallery, its nearest base version that was not."""
        while version.model.is_private:
            base_id = version.model.lineage.base_id if version.model.lineage else ""
            try:
                version = self.get_serving_version(self.get_cached_version(base_id) or self.load_version(base_id))
            except RequestError as error:
                if error.code != "unknown_model":
                    raise
                detail = "the model was trained on a gallery, and its base is not stored; ask the admin to import it"
                raise RequestError(error.code, detail) from None
        return version

    def refresh(self) -> None:
        """Switch to the database's active version and matcher, and evict versions that have been deleted."""
        with self._update_lock:
            if self._unregistered_startup:
                self._unregistered_startup.register(self._database)
                self._unregistered_startup = None
            with self._database.begin_read() as connection:
                rows = versions.list_version_statuses(connection, list(self._cached_versions))
                active_id = next(row.id for row in rows if row.active)
                version = self.get_cached_version(active_id) or self._pending_versions.get(active_id)
                cached_sface = self._active[1] or self._startup_sface
                sface = matchers.load_weights(connection, read_state_row(connection).matcher, cached_sface)
                if not version:
                    version = versions.load_version(connection, active_id, self._cached_versions.values())
                self._active = (version, sface)
            stored_ids = {row.id for row in rows}
            retained_versions = {
                model_id: cached_version
                for model_id, cached_version in self._cached_versions.items()
                if model_id in stored_ids
            }
            self._rebuild_cache(retained_versions, self.active_version)
            self._pinned_ids = {row.id for row in rows if row.kept}
            self._is_initialised = True

    @contextmanager
    def begin_switch(self, version: Version) -> Iterator[None]:
        """Wrap a write that may activate `version`, and then refresh without loading it back from the database."""
        self._pending_versions[version.id] = version
        try:
            yield
            self.refresh()
        finally:
            self._pending_versions.pop(version.id, None)

    def mark_pinned(self, model_id: str) -> bool:
        """Pin `model_id`, which has encoded a face. Return True if the pin is new and `flush_pins` must store it."""
        if model_id in self._pinned_ids or model_id in self._unsaved_pin_ids:
            return False
        self._unsaved_pin_ids.add(model_id)
        return True

    def flush_pins(self) -> None:
        model_ids = self._unsaved_pin_ids.copy()
        if model_ids:
            with self._database.begin_write() as connection:
                versions.pin_versions(connection, model_ids)
            self._pinned_ids |= model_ids
            self._unsaved_pin_ids -= model_ids

    def _rebuild_cache(self, retained_versions: dict[str, Version], new_version: Version) -> None:
        """Cache `new_version` and `retained_versions`, evicting the least recently used to fit `MAX_CACHED_BYTES`."""
        active_version = self.active_version
        entries = {model_id: version for model_id, version in retained_versions.items() if model_id != new_version.id}
        access_times = {model_id: self._access_times.get(model_id, 0) for model_id in entries}
        evictable_ids = sorted(entries.keys() - {active_version.id}, key=lambda model_id: access_times[model_id])
        capacity_bytes = MAX_CACHED_BYTES
        if new_version is not active_version:
            capacity_bytes -= _estimate_size_bytes(new_version, active_version)
        used_bytes = sum(_estimate_size_bytes(entries[model_id], active_version) for model_id in evictable_ids)
        while evictable_ids and used_bytes > capacity_bytes:
            used_bytes -= _estimate_size_bytes(entries.pop(evictable_ids.pop(0)), active_version)
        self._access_times = {model_id: access_times[model_id] for model_id in entries}
        self._access_times[new_version.id] = time.monotonic()
        self._cached_versions = entries | {new_version.id: new_version}


def _estimate_size_bytes(version: Version, active_version: Version) -> int:
    """Estimate the memory that `version` uses in addition to `active_version`.

    A locator that is not shared is in memory twice: in its stored form, and converted for the engine.
    """
    if version.locator_id == active_version.locator_id:
        return version.model.eigenfaces.basis.nbytes
    return 3 * sum(array.nbytes for array in version.archive.arrays.values())
