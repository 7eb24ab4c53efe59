"""Fixtures for the CLI tests: one service per test module, and small images with known faces."""

from functools import partial

import pytest

from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS, AnnotatedImage
from tests.support.command_line import run_command, serve_behind_proxy
from tests.support.service import create_test_app


@pytest.fixture(scope="module")
def service_data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def module_proxy(service_data_dir, astronaut):
    # Loading `astronaut` imports `scipy.linalg`, which can deadlock with the same import in the warm-up thread.
    with serve_behind_proxy(create_test_app(data_dir=service_data_dir)) as proxy:
        yield proxy


@pytest.fixture
def proxy(module_proxy):
    """The proxy of the module's service, with its scripted responses and request log cleared."""
    module_proxy.scripted_responses.clear()
    module_proxy.requests.clear()
    return module_proxy


@pytest.fixture(autouse=True)
def _chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_local(tmp_path):
    """A function that runs a command without a service, on the data directory `data`."""
    return partial(run_command, tmp_path / "data")


@pytest.fixture
def run_remote(proxy, service_data_dir):
    """A function that runs a command against the module's service."""
    return partial(run_command, service_data_dir, FACESPACE_URL=proxy.url)


@pytest.fixture(scope="session")
def ann_face(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head()


@pytest.fixture(scope="session")
def grace_face(hopper):
    return AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head().rescale(0.4)
