"""Per-worker indexes of the collections' templates. They contain person ids only; names stay in the database."""

import itertools
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from facespace.app.gallery import reencoding
from facespace.app.gallery.model_cache import ModelCache
from facespace.app.storage import templates
from facespace.app.storage.database import Database, Record, acquire_lock, read_state_row
from facespace.app.storage.scope import Access, Scope, open_scope
from facespace.core.errors import MatcherUnavailableError
from facespace.core.match.index import TemplateIndex
from facespace.core.match.person_ids import NO_PERSON
from facespace.models.version import Version


class TemplateCache:
    """One index per collection, each with its own lock, so a search neither scans nor waits for another collection."""

    def __init__(self, database: Database, model_cache: ModelCache) -> None:
        self._database = database
        self._model_cache = model_cache
        self._collections: dict[int, _CollectionIndex] = {}
        self._refreshed_state: tuple[str | None, int] | None = None  # (embedding space, sequence number)

    @property
    def is_loaded(self) -> bool:
        return self._refreshed_state is not None

    def get_current_index(self, access: Access) -> tuple[Version, TemplateIndex | None]:
        """Return the serving version, and the index of the collection that `access` selects, with all its changes.

        The index is None if the version has no matcher.
        """
        self._model_cache.require_initialised()
        with self._database.begin_read() as connection:
            collection_id = open_scope(connection, access).collection_id
            last_changes = templates.get_last_changes(connection, collection_id)
        return self._synchronise_index(collection_id, last_changes[collection_id])

    def refresh(self) -> None:
        """Load or update the index of every collection, and drop those of erased collections.

        A periodic task calls this, so that erased templates are removed from workers that receive no requests.
        """
        self._model_cache.require_initialised()
        with self._database.begin_read() as connection:
            embedding_space = _get_embedding_space(self._model_cache.get_serving_version())
            current_state = (embedding_space, read_state_row(connection).sequence_number)
            if current_state == self._refreshed_state:
                return
            last_changes = templates.get_last_changes(connection)
        for collection_id in self._collections.copy().keys() - last_changes.keys():
            self._collections.pop(collection_id, None)
        matcher_error = None
        for collection_id, last_change in last_changes.items():
            try:
                self._synchronise_index(collection_id, last_change)
            except MatcherUnavailableError as error:  # The other collections' erased templates must still be dropped.
                matcher_error = error
        if matcher_error:
            raise matcher_error
        self._refreshed_state = current_state

    def drop_erased_templates(self, collection_id: int) -> None:
        """Remove the erased faces of `collection_id` from memory. An index that is not loaded stays unloaded."""
        if collection_id in self._collections:
            with suppress(MatcherUnavailableError):  # The erased templates are dropped before this error is raised.
                self._synchronise_index(collection_id, None)

    def _synchronise_index(
        self, collection_id: int, last_change: tuple[int, int] | None
    ) -> tuple[Version, TemplateIndex | None]:
        """Update the index of `collection_id`, unless it includes `last_change`, a value from `get_last_changes`."""
        collection = self._collections.setdefault(collection_id, _CollectionIndex(collection_id))
        with acquire_lock(collection.lock, "load the gallery's templates"):
            version = self._model_cache.get_serving_version()
            is_current = last_change and collection.last_change == last_change
            if not is_current or collection.embedding_space != _get_embedding_space(version):
                collection.apply_changes(self._database, version)
            return version, collection.index


@dataclass
class _CollectionIndex:
    """The index of one collection. The caller must hold `lock`."""

    collection_id: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    index: TemplateIndex | None = None
    embedding_space: str | None = None
    # The sequence numbers of the last restore and of the last change that `index` includes. None until it is loaded.
    last_change: tuple[int, int] | None = None

    def apply_changes(self, database: Database, version: Version) -> None:
        """Update `index`. It is rebuilt after a restore, a change of embedding space or the collection's erasure."""
        matcher = version.model.matcher
        embedding_space = _get_embedding_space(version)
        rows_without_template: list[Record] = []
        with database.begin_read() as connection:
            last_change = templates.get_last_changes(connection, self.collection_id).get(self.collection_id)
            is_same_gallery = last_change and self.last_change and last_change[0] == self.last_change[0]
            if not is_same_gallery or self.embedding_space != embedding_space:
                self.index = TemplateIndex(matcher) if matcher else None
                self.embedding_space = embedding_space
                self.last_change = None
            if matcher:
                scope = Scope(connection, self.collection_id)
                after_sequence = self.last_change[1] if self.last_change else None
                for rows in templates.stream_changed_templates(scope, matcher.space_name, after_sequence):
                    rows_without_template += (row for row in rows if row.person_id != NO_PERSON and not row.template)
                    entries = [(*row,) for row in rows if row.template or row.person_id == NO_PERSON]
                    self._upsert_entries(entries, matcher.template_length)
        # A template is missing if a worker enrolled the face before it saw a model switch, or if a purge forced one.
        for batch in itertools.batched(rows_without_template, reencoding.BATCH_SIZE, strict=False):
            assert matcher
            person_ids = {row.face_id: row.person_id for row in batch}
            templates_by_id = reencoding.reencode_faces(database, version, list(person_ids))
            self._upsert_entries(
                [(face_id, person_ids[face_id], template) for face_id, template in templates_by_id.items()],
                matcher.template_length,
            )
        self.last_change = last_change

    def _upsert_entries(self, entries: Sequence[tuple[int, int, bytes | None]], template_length: int) -> None:
        """Write `entries` of (face_id, person_id, template) to the index. An erased face has no template."""
        assert self.index
        face_ids = np.array([face_id for face_id, _, _ in entries], np.int64)
        person_ids = np.array([person_id for _, person_id, _ in entries], np.int64)
        template_bytes = b"".join(template or bytes(template_length) for _, _, template in entries)
        self.index.upsert(face_ids, person_ids, np.frombuffer(template_bytes, np.int8).reshape(-1, template_length))


def _get_embedding_space(version: Version) -> str | None:
    return version.model.matcher.space_name if version.model.matcher else None
