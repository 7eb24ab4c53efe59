"""Opens the `GalleryService` for a local command that needs a model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from threadpoolctl import threadpool_limits

from facespace.app.cli.local_records import open_local_database
from facespace.app.cli.options import StorageMode
from facespace.app.gallery.service import GalleryService
from facespace.app.gallery.startup import StartupModel
from facespace.app.imaging.decode import configure_pillow
from facespace.app.jobs.supervisor import Supervisor
from facespace.app.runtime.decode_budget import DecodeBudget
from facespace.app.runtime.periodic import run_periodically
from facespace.app.runtime.shared_memory import SharedMemory, allocate_slots
from facespace.app.runtime.warmup import set_fallback_cache_directory
from facespace.app.storage import versions


@contextmanager
def open_local_service(data_dir: str | None, storage_mode: StorageMode, *, runs_jobs: bool) -> Iterator[GalleryService]:
    """Yield the service for `data_dir`. With `runs_jobs`, also run the queued jobs until the block exits."""
    with open_local_database(data_dir, storage_mode) as (settings, database):
        set_fallback_cache_directory(settings.data_dir)
        configure_pillow()
        with database.begin_read() as connection:
            active_version = versions.load_version(connection, versions.get_active_version(connection).id)
        service = GalleryService(settings, database, StartupModel(active_version))
        service.model_cache.refresh()
        supervisor = Supervisor(database, settings, DecodeBudget(SharedMemory(allocate_slots(1))))
        with (
            threadpool_limits(1),  # BLAS threads would compete with the command's thread pool.
            closing(supervisor),
            run_periodically({"supervising jobs": supervisor.poll} if runs_jobs else {}),
        ):
            yield service
