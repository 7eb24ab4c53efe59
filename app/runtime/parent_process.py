"""Lets a worker process react to the exit of its parent, so that it does not continue as an orphan."""

import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess


def call_on_parent_exit(callback: Callable[[], object]) -> None:
    """Call `callback` on a daemon thread when the parent process exits. In the main process, do nothing."""

    def wait_for_exit(parent: BaseProcess) -> None:
        parent.join()
        callback()

    if parent := multiprocessing.parent_process():
        threading.Thread(target=wait_for_exit, args=(parent,), daemon=True).start()
