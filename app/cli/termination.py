"""Process termination: cleanup on SIGTERM, and a time limit for the threads of an aborted command."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SHUTDOWN_TIMEOUT_S = 2


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise `SystemExit` in the block, so that temporary files are deleted. The exit status is 143."""
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, frame: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def limit_shutdown_time(exit_status: int) -> None:
    """End the process with `exit_status` if it is still running after `_SHUTDOWN_TIMEOUT_S`.

    Python joins executor threads on exit. That lets them complete the files that they are writing, but a request to an
    unresponsive service would block the exit.
    """
    timer = threading.Timer(_SHUTDOWN_TIMEOUT_S, os._exit, [exit_status])
    timer.daemon = True
    timer.start()
