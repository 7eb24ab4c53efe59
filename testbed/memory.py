"""The peak memory of a process and its descendants. Linux only."""

import contextlib
from pathlib import Path

from testbed.server import read_memory_mb

_RESET_PEAK_RSS = "5"  # see clear_refs in proc(5)


class PeakMemoryMonitor:
    """Tracks the sum of the peak resident set sizes in a process tree, since the monitor was created.

    Shared pages are counted once per process.
    """

    def __init__(self, root_pid):
        self._root_pid = root_pid
        self.peak_mb = 0.0
        for pid in list_process_tree(root_pid):
            with contextlib.suppress(OSError):
                Path(f"/proc/{pid}/clear_refs").write_text(_RESET_PEAK_RSS)

    def sample_memory(self):
        """Update `peak_mb`. An exited process has no statistics, so sample short-lived processes frequently."""
        total_mb = 0.0
        for pid in list_process_tree(self._root_pid):
            with contextlib.suppress(OSError, TypeError):  # the process has just exited
                total_mb += read_memory_mb(pid, "VmHWM")
        self.peak_mb = max(self.peak_mb, total_mb)


def list_process_tree(root_pid):
    """Return `root_pid` and the pids of all its descendants."""
    pids = [root_pid]
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread_directory in Path(f"/proc/{pid}/task").iterdir():
                with contextlib.suppress(OSError):
                    pids += map(int, (thread_directory / "children").read_text().split())
    return pids
