"""Fixtures for both implementations of `FaceAPI`: a loaded model, and a client of an in-process service."""

import httpx
import pytest

import facespace
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage


@pytest.fixture(scope="session")
def local_api():
    return facespace.load()


@pytest.fixture(scope="session")
def remote_api(client):
    def forward_request(request):
        response = client.request(request.method, str(request.url), headers=request.headers.raw, content=request.read())
        return httpx.Response(response.status_code, headers=response.headers.raw, content=response.content)

    with facespace.Client("localhost", transport=httpx.MockTransport(forward_request)) as remote_api:
        yield remote_api


@pytest.fixture(params=["local_api", "remote_api"])
def api(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def head_crop(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop(120, 20, 371, 223)
