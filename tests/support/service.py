"""Runs the service inside the test process."""

import functools

from fastapi.testclient import TestClient

from facespace.app.api.factory import create_app
from facespace.app.api.state import State
from facespace.app.settings import Settings
from facespace.models.model_file import DEFAULT_MODEL_PATH
from facespace.models.version import Version


@functools.cache
def _load_default_version():
    return Version.parse(DEFAULT_MODEL_PATH.read_bytes())


def create_test_app(**settings):
    """Create the application with `settings`. The default model is loaded once and shared by all tests."""
    return create_app(State(Settings(**settings), None if settings.get("model") else _load_default_version()))


def create_test_client(data_dir, headers=None, **settings):
    """Return a test client for a service in `data_dir`. Entering its context starts the service."""
    app = create_test_app(data_dir=data_dir, **settings)
    return TestClient(app, "http://localhost", headers=headers, follow_redirects=False)
