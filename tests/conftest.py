"""Fixtures shared by all tests. The images are the sample data of scikit-image and matplotlib."""

import os
from pathlib import Path

import pytest
import skimage.data
from hypothesis import settings
from matplotlib import cbook
from PIL import Image

from facespace.app.settings import ENV_PREFIX, Settings
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from tests.support.service import create_test_client
from tests.support.sface import build_stub_sface, require_sface_extra

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000)  # Select with --hypothesis-profile.
settings.load_profile("quick")

DATASETS_DIRECTORY = os.environ.get("FACESPACE_DATASETS")
# Clear the service's environment variables, so that no test modifies a developer's real data directory or database.
for field_name in Settings.model_fields:
    os.environ.pop(ENV_PREFIX + field_name.upper(), None)


@pytest.fixture(scope="session")
def datasets():
    """The directory in FACESPACE_DATASETS. The test is skipped if the variable is not set."""
    if not DATASETS_DIRECTORY:
        pytest.skip("FACESPACE_DATASETS is not set to a data set directory")
    return Path(DATASETS_DIRECTORY)


@pytest.fixture(scope="session")
def sface_file():
    require_sface_extra()
    path = os.environ.get("FACESPACE_TEST_SFACE")
    if not path:
        pytest.skip("FACESPACE_TEST_SFACE is not set to an SFace ONNX file")
    return path


@pytest.fixture(scope="session")
def stub_sface_file(tmp_path_factory):
    """The path of a small ONNX network with the same inputs and outputs as SFace."""
    path = tmp_path_factory.mktemp("sface") / "stub.onnx"
    path.write_bytes(build_stub_sface())
    return str(path)


@pytest.fixture(scope="session")
def model():
    return read_model(DEFAULT_MODEL_PATH)


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with create_test_client(tmp_path_factory.mktemp("data")) as client:
        yield client


@pytest.fixture(scope="session")
def astronaut():
    """A 512x512 RGB image. It is shared between tests, so copy it before modifying it."""
    return Image.fromarray(skimage.data.astronaut())


@pytest.fixture(scope="session")
def hopper():
    """A 512x600 RGB image. It is shared between tests, so copy it before modifying it."""
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        return image.convert("RGB")
