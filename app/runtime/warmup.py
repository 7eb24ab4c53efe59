"""Compiles or loads the Numba kernels before the first request."""

import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np
from numba.core import config, event
from numba.core.compiler_lock import global_compiler_lock

from facespace.core.arrays import ComplexArray
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.geometry.warp import compile_warp_kernel
from facespace.core.kernels import cache
from facespace.core.limits import MIN_CODE_BYTES
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.index import compile_scan_kernel
from facespace.core.match.network_matcher import NetworkMatcher
from facespace.core.redact.heads import compile_redaction_kernels
from facespace.models.model import Model

# A forked process skips the imports and shares its parent's memory.
PROCESS_CONTEXT = (
    multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
)


def set_fallback_cache_directory(data_dir: Path) -> None:
    """Put the Numba cache in `data_dir` if no default directory is writable, as under systemd without a home.

    Worker and job processes inherit the setting.
    """
    if not cache.has_writable_cache_directory():
        os.environ["NUMBA_CACHE_DIR"] = str(data_dir.absolute() / "numba")
        config.reload_config()


def compile_engine(model: Model, compilers: Sequence[BaseProcess] = ()) -> None:
    """Compile the kernels that `model` uses, or load them from the cache after the `compilers` have exited.

    Requests that need a kernel block until this returns.
    """
    with global_compiler_lock:
        for compiler in compilers:
            compiler.join()
        for compile_kernels in _COMPILATION_TASKS:
            compile_kernels(model)


def _compile_cascade(model: Model) -> None:
    pyramid, poses = _create_blank_face()
    model.locator.estimate_candidates(pyramid, (poses, np.ones(1)), SearchParameters())


def _compile_other_kernels(model: Model) -> None:
    """Start with the kernels that share no callee with the cascade. By then, its process has cached the shared ones."""
    compile_scan_kernel()
    compile_warp_kernel()
    model.codec.encode(np.zeros(model.eigenfaces.mean.shape, np.uint8), MIN_CODE_BYTES)
    locator = model.locator
    pyramid, poses = _create_blank_face()
    locator.likelihood.refine(pyramid, poses)
    estimates = locator.fine.estimate(pyramid, poses)
    locator.compute_confidences(pyramid, estimates)
    locator.build_faces(pyramid, estimates, [0.0], refine=True)
    compile_redaction_kernels(locator, pyramid)  # includes the filter bank
    if isinstance(model.matcher, NetworkMatcher):
        model.matcher.warm_up()


_COMPILATION_TASKS = (_compile_cascade, _compile_other_kernels)


def _create_blank_face() -> tuple[Pyramid, ComplexArray]:
    return Pyramid.from_images([np.zeros((32, 32), np.uint8)]), np.array([[16 + 16j, 24]])


def load_engine(model: Model) -> bool:
    """Load the kernels that `model` uses without compiling, and return whether all of them were cached."""
    try:
        with event.install_listener("numba:compile", _CompilationBlocker()):
            compile_engine(model)
    except _CacheMissError:
        return False
    return True


class _CacheMissError(Exception):
    pass


class _CompilationBlocker(event.Listener):
    def on_start(self, start_event: event.Event) -> None:
        raise _CacheMissError

    def on_end(self, end_event: event.Event) -> None:
        pass


def start_compilers(model: Model, listener: socket.socket) -> list[BaseProcess]:
    """Start processes that populate the kernel cache in parallel and exit. Call this before starting any thread.

    Numba compiles on one thread per process, and allocates over 100 MB that is never released.
    """
    compilers: list[BaseProcess] = [
        PROCESS_CONTEXT.Process(target=_run_compiler, args=(task, model, listener), daemon=True)
        for task in _COMPILATION_TASKS
    ]
    for compiler in compilers:
        compiler.start()
    return compilers


def _run_compiler(compile_kernels: Callable[[Model], None], model: Model, listener: socket.socket) -> None:
    listener.close()  # Otherwise this process could keep the port bound after the service is killed.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
    compile_kernels(model)
