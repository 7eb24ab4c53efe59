"""The start-up, background tasks and shutdown of one worker."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from multiprocessing.process import BaseProcess

# SciPy bundles a separate BLAS, which must be loaded before `threadpool_limits`. Importing it here also prevents an
# import deadlock between the warm-up thread and a request.
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_limits

from facespace.app.api.state import State
from facespace.app.imaging.decode import configure_pillow
from facespace.app.jobs.supervisor import Supervisor
from facespace.app.runtime.periodic import run_periodically
from facespace.app.runtime.warmup import compile_engine
from facespace.app.storage.database import StorageError
from facespace.app.storage.scratch import remove_abandoned_copies
from facespace.core.errors import MatcherUnavailableError

_logger = logging.getLogger("facespace")


@asynccontextmanager
async def run_lifespan(state: State, compilers: Sequence[BaseProcess] = ()) -> AsyncIterator[dict[str, State]]:
    """Run the background tasks of `state`, and yield the ASGI lifespan state.

    `compilers` are processes that are populating the kernel cache.
    """
    configure_pillow()
    supervisor = Supervisor(state.database, state.settings, state.admission.decode_budget)
    tasks: dict[str, Callable[[], object]] = {
        "refreshing the active model": state.model_cache.refresh,
        "refreshing the template cache": state.template_cache.refresh,
        "saving pinned models": state.model_cache.flush_pins,
        "truncating the write-ahead log": state.database.retry_wal_truncation,
        "removing abandoned copies": lambda: remove_abandoned_copies(state.settings.data_dir),
        "supervising jobs": supervisor.poll,
    }
    # If the database is unavailable or full, the periodic refresh initialises it later.
    with suppress(StorageError):
        state.model_cache.refresh()
    with (
        threadpool_limits(1),  # BLAS threads would compete with the engine threads for cores.
        closing(state.database),
        closing(state.admission),
        closing(supervisor),
        ThreadPoolExecutor(1, "warm-up") as warm_up_executor,
        state.update_executor,
        run_periodically(tasks),
    ):
        state.warm_up_future = warm_up_executor.submit(_warm_up_worker, state, compilers)
        state.warm_up_future.add_done_callback(Future.result)  # `Future` logs an exception raised by a callback.
        # If another worker is already serving, accept no connections until warm-up is complete.
        if state.memory.sum_field("is_serving"):
            await asyncio.wrap_future(state.warm_up_future)
        yield {"service": state}


def _warm_up_worker(state: State, compilers: Sequence[BaseProcess]) -> None:
    compile_engine(state.model_cache.active_version.model, compilers)
    with suppress(StorageError, MatcherUnavailableError):  # A periodic task retries after these errors.
        state.template_cache.refresh()
    state.memory.local_slot.is_serving = True
    state.memory.local_slot.has_started = True
    _logger.info("ready, with model %s", state.model_cache.active_version.id)
