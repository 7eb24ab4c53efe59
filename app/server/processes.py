"""Runs the service in this process, or in supervised worker processes that share one listening socket."""

import contextlib
import functools
import gc
import logging
import multiprocessing
import multiprocessing.connection
import signal
import socket
import sys
import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess

import uvicorn

from facespace.app.api.factory import create_app
from facespace.app.api.state import State
from facespace.app.limits import SERVER_KEEP_ALIVE_S
from facespace.app.runtime import cgroups, logs
from facespace.app.runtime.parent_process import call_on_parent_exit
from facespace.app.runtime.shared_memory import SharedMemory, Slots, allocate_slots
from facespace.app.runtime.warmup import PROCESS_CONTEXT, load_engine, start_compilers
from facespace.app.server.protocol import HttpProtocol, raise_open_file_limit
from facespace.app.settings import Settings
from facespace.core.errors import FacespaceError
from facespace.models.version import Version

_BACKLOG = 4096
_MEMORY_BYTES_PER_WORKER = 400 << 20  # This covers a worker's baseline memory and the decoding of typical images.
_RESTART_DELAY_S = 0.5
_MAX_WINDOWS_SELECTOR_CONNECTIONS = 500  # select() fails on Windows with more than 512 sockets.
_logger = logging.getLogger("facespace")


def compute_default_worker_count() -> int:
    """Return one worker per core, because requests mostly hold the GIL, or fewer if the memory limit requires it."""
    return max(1, int(min(cgroups.count_cores(), cgroups.read_memory_limit() / _MEMORY_BYTES_PER_WORKER)))


def run_service(settings: Settings, startup_model: Version) -> None:
    """Serve `startup_model` until SIGTERM or SIGINT, then finish the in-flight requests and return."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    slots = allocate_slots(settings.workers or compute_default_worker_count())
    with uvicorn.Config("", settings.host, settings.port, log_config=None).bind_socket() as listener:
        listener.listen(_BACKLOG)
        if len(slots) == 1:
            _run_worker(settings, startup_model, listener, slots, 0, load_engine(startup_model.model))
        else:
            with contextlib.suppress(KeyboardInterrupt):
                _supervise_workers(settings, startup_model, listener, slots)


def _supervise_workers(settings: Settings, startup_model: Version, listener: socket.socket, slots: Slots) -> None:
    """Start one worker per slot, and restart any that exits.

    Forked workers share this process's libraries, model and kernels. This process starts no threads, so forking is
    safe.
    """
    workers: dict[int, BaseProcess] = {}
    is_engine_loaded = load_engine(startup_model.model)

    def start_worker(index: int) -> None:
        gc.freeze()  # Otherwise the garbage collector would trigger copy-on-write of every shared page.
        worker = PROCESS_CONTEXT.Process(
            target=_run_worker, args=(settings, startup_model, listener, slots, index, is_engine_loaded)
        )
        worker.start()
        workers[index] = worker

    def restart_exited_workers(timeout_s: float | None) -> None:
        ready_sentinels = multiprocessing.connection.wait([worker.sentinel for worker in workers.values()], timeout_s)
        for index, worker in list(workers.items()):
            if worker.sentinel in ready_sentinels:
                worker.join()
                slots[index].reset()
                if not slots[index].has_started:
                    raise FacespaceError(f"a worker exited with status {worker.exitcode} during startup")
                _logger.warning("worker %d exited with status %d; starting another", worker.pid, worker.exitcode)
                time.sleep(_RESTART_DELAY_S)
                start_worker(index)

    try:
        if not is_engine_loaded:
            # Start one worker first. It populates the kernel cache, and responds to probes in the meantime.
            start_worker(0)
            while not slots[0].has_started:
                restart_exited_workers(0.05)
            is_engine_loaded = load_engine(startup_model.model)
        for index in range(len(workers), len(slots)):
            start_worker(index)
        while True:
            restart_exited_workers(None)
    finally:
        listener.close()
        for worker in workers.values():
            worker.terminate()
        for worker in workers.values():
            worker.join()


def create_server(state: State, compilers: Sequence[BaseProcess] = ()) -> uvicorn.Server:
    """Build the Uvicorn server for `state`. `compilers` are processes that are populating the kernel cache."""
    worker_count = len(state.memory.slots)
    max_connections = raise_open_file_limit()
    if sys.platform == "win32" and worker_count > 1:
        max_connections = _MAX_WINDOWS_SELECTOR_CONNECTIONS
    config = uvicorn.Config(
        create_app(state, compilers),
        http=functools.partial(HttpProtocol, state.memory, state.settings.client_timeout, max_connections),  # type: ignore[arg-type]
        ws="none",
        workers=worker_count,  # On Windows, Uvicorn then shares the socket and uses the selector event loop.
        timeout_keep_alive=SERVER_KEEP_ALIVE_S,
        forwarded_allow_ips="*",  # Forwarded headers affect only the scheme of redirects sent to the same client.
        lifespan="on",
        backlog=_BACKLOG,
        timeout_lame_duck=1,  # This grace period serves requests that are in transit at SIGTERM.
        access_log=False,
        server_header=False,
        log_config=None,
    )
    return uvicorn.Server(config)


def _run_worker(
    settings: Settings,
    startup_model: Version,
    listener: socket.socket,
    slots: Slots,
    index: int,
    is_engine_loaded: bool,
) -> None:
    logs.configure_logging(settings)
    compilers = [] if is_engine_loaded else start_compilers(startup_model.model, listener)
    server = create_server(State(settings, startup_model, SharedMemory(slots, index)), compilers)

    def stop_server() -> None:
        server.should_exit = True

    call_on_parent_exit(stop_server)  # An orphaned worker would keep the port bound.
    with contextlib.suppress(KeyboardInterrupt):  # Uvicorn re-raises the signal after shutdown.
        server.run([listener])
