"""The state that a worker's routes share."""

from concurrent.futures import Future, ThreadPoolExecutor

from facespace.app.api.auth import Keys
from facespace.app.gallery.service import GalleryService
from facespace.app.gallery.startup import StartupModel
from facespace.app.runtime.admission import Admission
from facespace.app.runtime.model_sync import ModelSync
from facespace.app.runtime.shared_memory import SharedMemory, allocate_slots
from facespace.app.settings import Settings
from facespace.app.storage.database import Database
from facespace.models.version import Version


class State:
    """The keys, database, caches and thread pools of one worker.

    `startup_model` is the configured model, if the caller has already read it. Without `memory`, this is the only
    worker.
    """

    warm_up_future: Future[None]  # `run_lifespan` sets this.

    def __init__(
        self, settings: Settings, startup_model: Version | None = None, memory: SharedMemory | None = None
    ) -> None:
        self.settings = settings
        self.keys = Keys.from_settings(settings)
        self.memory = memory or SharedMemory(allocate_slots(1))
        self.admission = Admission(settings, self.memory)
        self.database = Database.from_settings(settings)
        self.gallery = GalleryService(settings, self.database, StartupModel.from_settings(settings, startup_model))
        self.model_cache = self.gallery.model_cache
        self.template_cache = self.gallery.template_cache
        self.model_sync = ModelSync(self.memory, self.model_cache)
        # One thread is used, because concurrent updates would duplicate work.
        self.update_executor = ThreadPoolExecutor(1, "updater")
