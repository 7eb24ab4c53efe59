"""Fixtures for the page: a server process, and a Chromium whose fake webcam shows rotations of the astronaut image."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from testbed.browser import CHROMIUM, launch_chromium
from testbed.server import Server
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS, AnnotatedImage
from tests.support.page_driver import WEBCAM_ANGLES, PageDriver, encode_y4m, reset_service

TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def astronaut_crop(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop(100, 20, 420, 260)


@pytest.fixture(scope="session")
def hopper_crop(hopper):
    return AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head().rescale(0.4)


@pytest.fixture(scope="session")
def group_faces(astronaut_crop, hopper_crop):
    """Two AnnotatedImage objects, for a large face and a small face, that share one image."""
    canvas = Image.new("RGB", (520, 240), "gray")
    return astronaut_crop.paste_onto(canvas, 0, 0), hopper_crop.rescale(0.7).paste_onto(canvas, 360, 40)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server without FACESPACE_API_KEY, so that a local client needs no key, as in a default installation."""
    server = Server(tmp_path_factory.mktemp("page"))
    del server.environment["FACESPACE_API_KEY"]
    with server:
        yield server


@pytest.fixture
def api_client(server, model):
    """An HTTP client with the admin key. The gallery and the model versions are reset after the test."""
    yield server.client
    reset_service(server.client, model.id)


@pytest.fixture(scope="module")  # Not session-scoped, because Playwright keeps an event loop running in this thread.
def browser(tmp_path_factory, astronaut_crop):
    if not CHROMIUM:
        pytest.skip("`chromium` is not on PATH")
    video_path = tmp_path_factory.mktemp("webcam") / "rotations.y4m"
    video_path.write_bytes(encode_y4m([astronaut_crop.image.rotate(degrees) for degrees in WEBCAM_ANGLES]))
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={video_path}"]
    with launch_chromium(*flags) as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_context(browser):
    """A browser context that tests share, because creating one is slow. The page stores no state in it."""
    context = browser.new_context()
    context.new_page()  # This page keeps the browser window open between tests.
    return context


@pytest.fixture
def open_page(browser, shared_context, api_client):
    """A function that opens the page. The test fails on a script error, a CSP violation or an external request."""
    drivers = []

    def open_page(prefix="", **context_options):
        context = browser.new_context(**context_options) if context_options else shared_context
        context.set_default_timeout(TIMEOUT_MS)
        driver = PageDriver(context.new_page(), str(api_client.base_url).rstrip("/"), prefix)
        drivers.append(driver)
        return driver

    yield open_page
    for driver in drivers:
        if driver.page.context is shared_context:
            driver.page.close()
        else:
            driver.page.context.close()
    assert [error for driver in drivers for error in driver.errors] == []


@pytest.fixture
def driver(open_page):
    return open_page()
