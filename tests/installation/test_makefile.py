"""The Makefile's checks of the Python version."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("make"), reason="these tests require make")]


def run_make_serve(directory, old_python_path, *arguments):
    """Run `make serve` in `directory`, with an interpreter at `old_python_path` that reports Python 3.11."""
    old_python_path.parent.mkdir(parents=True, exist_ok=True)
    old_python_path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; sys.version_info = (3, 11); $2"\n')
    old_python_path.chmod(0o755)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(Path(__file__).parents[2] / name, directory)
    return subprocess.run(["make", "serve", *arguments], cwd=directory, capture_output=True, text=True)


def test_old_virtual_environment_is_rejected(tmp_path):
    result = run_make_serve(tmp_path, tmp_path / ".venv" / "bin" / "python")
    assert result.returncode != 0
    assert "Delete .venv" in result.stderr
    assert "pip install" not in result.stdout


def test_old_python_creates_no_virtual_environment(tmp_path):
    result = run_make_serve(tmp_path, tmp_path / "python", "PYTHON=./python")
    assert "needs Python 3.14 or newer" in result.stderr
    assert not (tmp_path / ".venv").exists()
