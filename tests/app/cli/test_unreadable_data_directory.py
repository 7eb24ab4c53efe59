"""Commands report a data directory that the user may not read, instead of treating it as empty."""

import os
import shutil
import subprocess
import sys

import pytest

from testbed.server import FACESPACE_EXECUTABLE

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="these tests use POSIX permissions")]


@pytest.fixture
def unprivileged_prefix():
    """A command prefix under which file permissions apply even to root."""
    if os.geteuid() != 0:
        return []
    if not shutil.which("setpriv"):
        pytest.skip("as root, this test requires setpriv")
    return ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]


@pytest.mark.parametrize("command", ["encode photo.jpg", "gallery people", "backup gallery.backup", "serve --port 0"])
def test_unreadable_data_directory_is_a_permission_error(unprivileged_prefix, astronaut, tmp_path, command):
    astronaut.save(tmp_path / "photo.jpg")
    data_dir = tmp_path / "data"
    data_dir.mkdir(mode=0)
    result = subprocess.run(
        [*unprivileged_prefix, FACESPACE_EXECUTABLE, *command.split()],
        cwd=tmp_path,
        env=os.environ | {"FACESPACE_DATA_DIR": str(data_dir), "FACESPACE_URL": ""},
        capture_output=True,
        text=True,
        timeout=120,
    )
    data_dir.chmod(0o700)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"Error: [Errno 13] Permission denied: '{data_dir}"), result.stderr
