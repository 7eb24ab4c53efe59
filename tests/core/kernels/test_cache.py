"""Invalidation and fault tolerance of the disk cache for compiled kernels."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

KERNEL_SOURCE = """
from facespace.core.kernels.jit import kernel
from sample.inner.middle import FACTOR

@kernel
def apply_factor(value):
    return FACTOR * value
"""


def test_change_to_transitive_import_invalidates_cache(tmp_path):
    package_directory = tmp_path / "sample" / "inner"
    package_directory.mkdir(parents=True)
    (package_directory / "top.py").write_text(KERNEL_SOURCE)
    (package_directory / "middle.py").write_text("from sample.inner.bottom import FACTOR\n")

    def run_with_factor(factor):
        """Return the result of the kernel and the number of cache hits, as strings."""
        (package_directory / "bottom.py").write_text(f"FACTOR = {factor}\n")
        program = (
            "from sample.inner.top import apply_factor; print(apply_factor(7), len(apply_factor.stats.cache_hits))"
        )
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).split()

    assert run_with_factor(2) == ["14", "0"]
    assert run_with_factor(2) == ["14", "1"]
    assert run_with_factor(3) == ["21", "0"]


@pytest.fixture
def run_kernel(tmp_path):
    """A function that runs `setup_code` and a kernel in a new process, and returns the number of cache hits."""
    (tmp_path / "sample.py").write_text(KERNEL_SOURCE.replace("from sample.inner.middle import FACTOR", "FACTOR = 2"))

    def run_in_subprocess(setup_code="", **variables):
        program = (
            "from sample import apply_factor\n"
            f"{setup_code}\n"
            "assert apply_factor(7) == 14\n"
            "print(len(apply_factor.stats.cache_hits))"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        return int(subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, env=environment))

    return run_in_subprocess


def test_truncated_cache_files_are_replaced(run_kernel, tmp_path):
    assert run_kernel() == 0
    for suffix in ("nbc", "nbi"):
        (cache_path,) = tmp_path.glob(f"__pycache__/*.{suffix}")
        cache_path.write_bytes(b"")
        assert run_kernel() == 0
    assert run_kernel() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_FSIZE")
def test_kernel_runs_when_cache_writes_fail(run_kernel, tmp_path):
    assert run_kernel("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))") == 0
    assert not list(tmp_path.glob("__pycache__/*.nb[ci]*"))


@pytest.mark.skipif(sys.platform != "linux", reason="requires XDG_CACHE_HOME")
def test_unwritable_cache_directories_fall_back_to_data_directory_or_no_cache(run_kernel, tmp_path):
    (tmp_path / "__pycache__").touch()  # a regular file cannot be used as a directory, even by root
    variables = {"XDG_CACHE_HOME": str(tmp_path / "__pycache__")}
    assert run_kernel(**variables) == 0
    # `facespace serve` makes the same call at startup.
    setup_code = (
        "import pathlib\n"
        "from facespace.app.runtime import warmup\n"
        "warmup.cache.has_writable_cache_directory = lambda: False\n"
        "warmup.set_fallback_cache_directory(pathlib.Path('data'))"
    )
    assert run_kernel(setup_code, **variables) == 0
    assert list(tmp_path.glob("data/numba/*/*.nbc"))
