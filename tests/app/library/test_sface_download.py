"""The download of SFace, from a stub hub on loopback."""

import hashlib
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from facespace.app.library.sface_download import SFACE_FILENAME, SFACE_REPOSITORY, SFACE_REVISION
from testbed.server import FACESPACE_EXECUTABLE

pytestmark = pytest.mark.slow

# Expects the hash in argv[1], and prints the embedding space and the number of threads, native ones included.
LOAD_SCRIPT = """
import os, sys, threading
from facespace.app.library import matchers, sface_download
sface_download.SFACE_SHA256 = sys.argv[1]
print(matchers.load_sface_weights("sface").embedding_space_id)
print(len(os.listdir("/proc/self/task")) if sys.platform == "linux" else threading.active_count())
"""


class StubHubHandler(http.server.BaseHTTPRequestHandler):
    """Serve `server.content` at the pinned SFace path. Return 403 if it is empty or the path differs."""

    def do_HEAD(self):
        sface_path = f"/{SFACE_REPOSITORY}/resolve/{SFACE_REVISION}/{SFACE_FILENAME}"
        content = self.server.content if self.path == sface_path else b""
        self.send_response(200 if content else 403)
        self.send_header("X-Repo-Commit", SFACE_REVISION)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_request(self, code):
        self.server.requested_paths.append(self.path)


@pytest.fixture
def hub(stub_sface_file):
    with http.server.HTTPServer(("127.0.0.1", 0), StubHubHandler) as hub:
        hub.content = Path(stub_sface_file).read_bytes()
        hub.requested_paths = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def run_command(hub, tmp_path):
    """A function that runs a command with `hub` as the hub and a cache in `tmp_path`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}
    environment["OPENBLAS_NUM_THREADS"] = "1"  # OpenBLAS stops its own threads before a fork.
    return lambda *arguments: subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=300)


def test_download_leaves_no_thread_and_is_repeated_only_if_cache_is_corrupt(hub, run_command, tmp_path):
    digest = hashlib.sha256(hub.content).hexdigest()

    def count_load_requests():
        hub.requested_paths.clear()
        result = run_command(sys.executable, "-c", LOAD_SCRIPT, digest)
        assert result.stdout.split() == [f"sface-{digest[:16]}", "1"], result.stderr
        return len(hub.requested_paths)

    assert count_load_requests() > 0
    assert count_load_requests() == 0
    (cached_path,) = tmp_path.rglob(SFACE_FILENAME)
    cached_path.write_bytes(hub.content[:-1])
    assert count_load_requests() > 0


@pytest.mark.parametrize(("is_forbidden", "expected_cause"), [(True, "403"), (False, "SHA-256")])
def test_failed_download_or_wrong_hash_stops_service(hub, run_command, tmp_path, is_forbidden, expected_cause):
    if is_forbidden:
        hub.content = b""
    result = run_command(
        FACESPACE_EXECUTABLE, "serve", "--matcher", "sface", "--port", "0", "--data-dir", tmp_path / "data"
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "SFace could not be fetched" in result.stderr
    assert expected_cause in result.stderr
