"""Processes many files in forked workers. Threads do not scale on small images, which mostly hold the GIL."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Generator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import chain
from typing import Any

from facespace.app.cli.files.outputs import track_progress
from facespace.app.runtime import cgroups
from facespace.app.runtime.parent_process import call_on_parent_exit
from facespace.core.errors import FacespaceError

_MIN_ITEMS_PER_PROCESS = 16  # Fewer do not repay the cost of a fork.
_CHUNK_SIZE = 4  # Items per message to a worker.
_MAX_PENDING_PER_PROCESS = 3  # Bounds the number of chunks that are buffered behind a slow one.

_worker_function: Callable[[int], Any]


def choose_process_count(item_count: int, max_count: int | None) -> int:
    """Return the number of workers for `item_count` items, at most one per core. A result below 2 means none.

    Only Linux can fork safely, and a spawned worker would take a second to load the model.
    """
    process_count = min(cgroups.count_cores(), item_count // _MIN_ITEMS_PER_PROCESS) if sys.platform == "linux" else 0
    return min(process_count, max_count or process_count)


def map_in_processes[Result](function: Callable[[int], Result], count: int, process_count: int) -> Generator[Result]:
    """Yield `function(index)` for each index below `count` in order, using `process_count` forked workers.

    `function` must not use connections or threads of this process. Its results must be picklable.
    """
    first_result = function(0)  # This loads the kernels once, for all workers.
    gc.freeze()  # Otherwise the garbage collector would trigger copy-on-write of every shared page.
    executor = ProcessPoolExecutor(process_count, multiprocessing.get_context("fork"), _start_worker, (function,))
    try:
        buffer_size = _MAX_PENDING_PER_PROCESS * process_count
        results = executor.map(_call_function, range(1, count), chunksize=_CHUNK_SIZE, buffersize=buffer_size)
        yield from track_progress(chain([first_result], results), count, "image")  # Its thread starts after the fork.
    except BrokenProcessPool as error:
        raise FacespaceError("a worker process was killed; if memory is short, lower --jobs") from error
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        gc.unfreeze()


def _start_worker(function: Callable[[int], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, a worker completes the files that it is writing.
    call_on_parent_exit(lambda: os._exit(1))


def _call_function(index: int) -> Any:
    return _worker_function(index)
