"""The environment that docker-compose.yml gives the service. Compose resolves it, which needs no Docker engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from facespace.app.settings import ENV_PREFIX, Settings

pytestmark = pytest.mark.slow

CONTAINER_VARIABLES = {"FACESPACE_HOST": "0.0.0.0", "FACESPACE_PORT": "8000", "FACESPACE_DATA_DIR": "/data"}


@pytest.fixture(scope="module")
def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True).stdout
            if version and not version.startswith("1."):
                return command
    pytest.skip("this test requires Docker Compose 2.24 or newer")


def resolve_services(compose_command, directory):
    shutil.copy(Path(__file__).parents[2] / "docker-compose.yml", directory)
    command = [*compose_command, "--profile", "replicas", "config", "--format", "json"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ENV_PREFIX)}
    return json.loads(subprocess.check_output(command, cwd=directory, env=environment))["services"]


def test_every_setting_in_env_file_reaches_containers(compose_command, tmp_path):
    variables = {ENV_PREFIX + name.upper(): str(9000 + index) for index, name in enumerate(Settings.model_fields)}
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    services = resolve_services(compose_command, tmp_path)
    expected = variables | CONTAINER_VARIABLES
    assert services["facespace"]["environment"] == expected
    assert services["facespace"]["ports"][0]["published"] == variables["FACESPACE_PORT"]
    expected["FACESPACE_DATABASE_URL"] = "postgresql://facespace@postgresql/facespace"
    assert expected.items() <= services["replica"]["environment"].items()


def test_no_setting_has_a_default_without_env_file(compose_command, tmp_path):
    environment = resolve_services(compose_command, tmp_path)["facespace"]["environment"]
    assert {name: value for name, value in environment.items() if value} == CONTAINER_VARIABLES
