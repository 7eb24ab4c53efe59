"""Tests that a wheel, an sdist and a git URL each install a working service with only the declared dependencies."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import testbed.server
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage, request_faces

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGE_DIRECTORY = REPOSITORY_ROOT / "app" / "api" / "page"

pytestmark = pytest.mark.skipif(
    not os.environ.get("FACESPACE_TEST_INSTALL"), reason="these tests download packages; set FACESPACE_TEST_INSTALL=1"
)


@pytest.fixture(scope="module")
def virtualenv(tmp_path_factory):
    """A virtual environment that the tests share, so that the dependencies are installed only once."""
    directory = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    return directory


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git", "sdist"])
def test_installed_service_detects_face_and_serves_page(
    source, virtualenv, make_default_server, astronaut, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    package = f"git+{REPOSITORY_ROOT.as_uri()}"
    if source == "wheel":
        run_pip("wheel", "--no-deps", REPOSITORY_ROOT)
        (package,) = tmp_path.glob("*.whl")
        assert package.stat().st_size < 15_000_000
    elif source == "sdist":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path], cwd=REPOSITORY_ROOT, check=True
        )
        (package,) = tmp_path.glob("*.tar.gz")
    run_pip("--python", virtualenv, "uninstall", "--yes", "facespace")
    run_pip(
        "--python", virtualenv, "install", "--no-compile", "--constraint", REPOSITORY_ROOT / "constraints.txt", package
    )
    (tmp_path / "app.py").write_text("raise SystemExit('app.py in the working directory shadowed facespace.app')")
    import_script = "import facespace; facespace.load(); facespace.Client; open(facespace.__path__[0] + '/py.typed')"
    subprocess.run([virtualenv / "bin" / "python", "-c", import_script], check=True)
    monkeypatch.setattr(testbed.server, "FACESPACE_EXECUTABLE", str(virtualenv / "bin" / "facespace"))
    with make_default_server() as server:
        del server.client.headers["Authorization"]
        (face,) = request_faces(server.client, astronaut)
        AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).assert_face(face)
        page = server.client.get("/").raise_for_status()
        asset_url_prefix = re.search(r'<script[^>]* src="([^"]*/)', page.text)[1]
        for file in PAGE_DIRECTORY.iterdir():
            assert server.client.get(asset_url_prefix + file.name).content == file.read_bytes()
