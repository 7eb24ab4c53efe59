"""Container limits, read from directory trees that reproduce the cgroup layouts of Linux and container engines."""

import math

import pytest

from facespace.app.runtime import cgroups
from facespace.app.server.processes import compute_default_worker_count

GB = 1 << 30
V1_MEMBERSHIP = "5:cpuset:/\n4:memory:{0}\n3:cpu,cpuacct:{0}\n1:name=systemd:{0}\n0::{0}\n"


def build_v1_files(directory, quota, memory_bytes):
    return {
        f"cpu/{directory}cpu.cfs_quota_us": quota,
        f"cpu/{directory}cpu.cfs_period_us": 100000,
        f"memory/{directory}memory.limit_in_bytes": memory_bytes,
    }


@pytest.mark.parametrize(
    ("membership", "files", "expected_limits"),
    [
        ("0::/\n", {"cpu.max": "150000 100000", "memory.max": GB}, (1.5, GB)),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, (math.inf, math.inf)),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "100000 50000", "a/b/memory.max": GB}, (2, GB)),
        (V1_MEMBERSHIP.format("/docker/abc"), build_v1_files("", 300000, GB), (3, GB)),
        (V1_MEMBERSHIP.format("/a"), build_v1_files("", -1, 1 << 62) | build_v1_files("a/", 50000, GB), (0.5, GB)),
        (None, {}, (math.inf, math.inf)),
    ],
    ids=["v2", "v2 without limits", "v2 with a limited parent", "v1 in a container", "v1 on the host", "not Linux"],
)
def test_cpu_and_memory_limits_are_read_from_cgroup_files(tmp_path, membership, files, expected_limits):
    contents = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (cgroups.read_cpu_limit(tmp_path), cgroups.read_memory_limit(tmp_path)) == expected_limits


@pytest.mark.parametrize(
    ("cpu_limit", "memory_bytes", "expected_worker_count"),
    [(math.inf, math.inf, 16), (2.5, math.inf, 3), (0.1, math.inf, 1), (64, 2 * GB, 5), (4, GB // 8, 1)],
)
def test_default_worker_count_respects_limits_on_16_cores(monkeypatch, cpu_limit, memory_bytes, expected_worker_count):
    monkeypatch.setattr("os.process_cpu_count", lambda: 16)
    monkeypatch.setattr(cgroups, "read_cpu_limit", lambda: cpu_limit)
    monkeypatch.setattr(cgroups, "read_memory_limit", lambda: memory_bytes)
    assert compute_default_worker_count() == expected_worker_count
