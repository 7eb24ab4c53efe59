"""Propagates model activations and deletions to all workers of a service before the admin response is sent.

Replicas on other machines rely on the database, which each worker also polls several times per second.
"""

import asyncio
import contextlib

from facespace.app.gallery.model_cache import ModelCache
from facespace.app.runtime.shared_memory import SharedMemory
from facespace.app.storage.database import StorageError

_REFRESH_TIMEOUT_S = 2  # Client routes must keep working while the database is unresponsive.


class ModelSync:
    """Publishes and applies model changes through shared memory. Use it only from the event loop."""

    def __init__(self, memory: SharedMemory, model_cache: ModelCache) -> None:
        self._memory = memory
        self._model_cache = model_cache
        self._seen_change_count = 0
        self._refresh_task: asyncio.Task[None] | None = None

    def publish_change(self, *, deleted: bool) -> None:
        """Notify the other workers after an admin request, if it `deleted` anything or the active model differs."""
        local_slot = self._memory.local_slot
        active_id = self._model_cache.active_version.id.encode()
        if deleted or any(slot.model_id != active_id for slot in self._memory.slots):
            local_slot.model_id = active_id
            local_slot.model_change_count += 1

    async def sync_models(self) -> None:
        """Refresh the model cache if another worker has published a change. Otherwise return without I/O."""
        change_count = sum([slot.model_change_count for slot in self._memory.other_slots])
        if change_count != self._seen_change_count:
            self._seen_change_count = change_count
            self._refresh_task = asyncio.create_task(self._refresh_model_cache())
        if self._refresh_task and not self._refresh_task.done():
            await asyncio.shield(self._refresh_task)

    async def _refresh_model_cache(self) -> None:
        with contextlib.suppress(TimeoutError, StorageError):  # A periodic task retries after these errors.
            await asyncio.wait_for(asyncio.to_thread(self._model_cache.refresh), _REFRESH_TIMEOUT_S)
            self._memory.local_slot.model_id = self._model_cache.active_version.id.encode()
