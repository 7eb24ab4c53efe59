"""The CPU and memory limits that Linux cgroups (v1 or v2) impose on this process. Other systems have no limits."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def count_cores() -> int:
    """Return the number of cores that this process may use, capped by the cgroup CPU quota and rounded up."""
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_limit()))


def read_cpu_limit(root: Path = Path("/")) -> float:
    """Return the CPU quota in cores, or infinity if there is none. `root` is the file system root."""
    limits = [math.inf]
    for tokens in _read_cgroup_files(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]):
        if tokens[0].isdigit():  # The values "max" and "-1" mean that there is no limit.
            limits.append(int(tokens[0]) / int(tokens[1]))
    return min(limits)


def read_memory_limit(root: Path = Path("/")) -> float:
    """Return the memory limit in bytes. Without a limit, this is infinity, or a very large number in cgroup v1."""
    cgroup_values = _read_cgroup_files(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min((int(tokens[0]) for tokens in cgroup_values if tokens[0].isdigit()), default=math.inf)


def _read_cgroup_files(root: Path, controller: str, files_v1: list[str], files_v2: list[str]) -> Iterator[list[str]]:
    """Yield the whitespace-separated tokens of the `controller` files, for this process's cgroup and each ancestor.

    Unreadable directories are skipped, because a container may expose only the root cgroup.
    """
    membership_path = root / "proc/self/cgroup"
    for line in membership_path.read_text().splitlines() if membership_path.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = controller if controllers else ""
        file_names = files_v1 if controllers else files_v2
        cgroup_path = PurePosixPath(path.lstrip("/"))
        for directory in (cgroup_path, *cgroup_path.parents):
            with contextlib.suppress(OSError):
                yield " ".join(
                    (root / "sys/fs/cgroup" / mount / directory / name).read_text() for name in file_names
                ).split()
