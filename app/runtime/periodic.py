"""Periodic background tasks of a worker."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from facespace.app.storage.database import StorageError

_PERIOD_S = 0.25
_PERIOD_AFTER_FAILURE_S = 0.5
_logger = logging.getLogger("facespace")


@contextmanager
def run_periodically(tasks: dict[str, Callable[[], object]]) -> Iterator[None]:
    """Run each of `tasks` repeatedly in its own thread until the block exits.

    An exception does not stop a task. Only the first of consecutive failures and the recovery are logged, under the
    task's key in `tasks`.
    """
    stop_event = threading.Event()

    def repeat_task(name: str, task: Callable[[], object]) -> None:
        is_failing = False
        while not stop_event.wait(_PERIOD_AFTER_FAILURE_S if is_failing else _PERIOD_S):
            try:
                task()
            except Exception as error:
                if not is_failing:
                    cause = getattr(error, "cause", type(error).__name__)
                    _logger.warning("%s failed: %s", name, cause, exc_info=not isinstance(error, StorageError))
                is_failing = True
            else:
                if is_failing:
                    _logger.info("%s recovered", name)
                is_failing = False

    threads = [
        threading.Thread(target=repeat_task, args=(name, task), name=name, daemon=True) for name, task in tasks.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()
