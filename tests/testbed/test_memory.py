"""The monitor of a process tree's peak memory."""

import subprocess
import sys

import pytest

from testbed.memory import PeakMemoryMonitor


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the monitor reads /proc")
def test_peak_memory_includes_memory_freed_by_descendant():
    child_code = "print(flush=True); input(); b'x' * (200 << 20); print(flush=True); input()"
    parent_code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child_code!r}])"
    with subprocess.Popen(
        [sys.executable, "-c", parent_code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        early_monitor = PeakMemoryMonitor(process.pid)
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
        early_monitor.sample_memory()
        late_monitor = PeakMemoryMonitor(process.pid)
        late_monitor.sample_memory()
        process.communicate(b"\n")
    assert late_monitor.peak_mb < 100 < 200 < early_monitor.peak_mb
