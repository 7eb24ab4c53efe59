"""Fixtures for a per-test service on SQLite and, if FACESPACE_TEST_POSTGRESQL is set, also on PostgreSQL."""

import contextlib

import numpy as np
import pytest
from PIL import Image

from facespace.app.settings import Settings
from testbed.server import ADMIN_HEADERS, ADMIN_KEY, CLIENT_KEY, POSTGRESQL_URL, create_temp_database
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS, AnnotatedImage, encode_image
from tests.support.admin_client import AdminClient
from tests.support.service import create_test_client


@pytest.fixture(params=["sqlite", "postgresql"] if POSTGRESQL_URL else ["sqlite"])
def database_url(request):
    with create_temp_database() if request.param == "postgresql" else contextlib.nullcontext() as url:
        yield url


@pytest.fixture
def settings(tmp_path, database_url):
    return Settings(data_dir=tmp_path / "data", database_url=database_url, admin_key=ADMIN_KEY, api_key=CLIENT_KEY)


@pytest.fixture
def start_service(settings, make_image):
    """Return a context manager that starts a worker on the test's database. Its keywords override `settings`."""

    @contextlib.contextmanager
    def start_service(**overrides):
        with create_test_client(headers=ADMIN_HEADERS, **settings.model_dump() | overrides) as client:
            yield AdminClient(client, make_image)

    return start_service


@pytest.fixture
def admin(start_service):
    with start_service() as admin:
        yield admin


@pytest.fixture(scope="session")
def make_image(astronaut, hopper):
    """Return a function that maps `seed` to a 128x128 PNG of one of two people, with random lighting and noise."""
    source_images = (AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS), AnnotatedImage(hopper, HOPPER_LANDMARKS))
    head_crops = [
        np.asarray(source.crop_head().image.convert("L").resize((128, 128)), float) for source in source_images
    ]

    def make_image(seed):
        rng = np.random.default_rng(seed)
        illumination = np.asarray(Image.fromarray(rng.uniform(0.6, 1, (5, 5))).resize((128, 128)))
        pixels = head_crops[seed % 2] * illumination + rng.normal(0, 3, illumination.shape)
        return encode_image(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))

    return make_image
