"""A service in its first-run configuration: no keys, default settings and an empty home directory."""

import pytest

from testbed.server import Server


@pytest.fixture(scope="session")
def make_default_server(tmp_path_factory):
    """A factory that returns an unstarted `Server` without FACESPACE_* or XDG_* environment variables."""

    def make_server():
        home_directory = tmp_path_factory.mktemp("home")
        server = Server(home_directory, None, "--workers", "1")
        inherited_variables = {
            name: value for name, value in server.environment.items() if not name.startswith(("FACESPACE", "XDG"))
        }
        server.environment = inherited_variables | {"HOME": str(home_directory)}
        return server

    return make_server
