"""Tests a client that openapi-python-client generates from the OpenAPI document."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from testbed.server import ADMIN_KEY, Server
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage

# The generator has its own virtual environment, because it requires an older httpx than this project.
GENERATOR_BIN = Path(sys.prefix, "generator", "bin")
GENERATOR_CONFIG = Path(__file__).parents[2] / "deploy" / "openapi-python-client.yml"
CLIENT_SCRIPT = """
import json, sys
from generated_client import AuthenticatedClient
from generated_client.api.default import crop, encode, identify, locate
from generated_client.api.gallery import enrol, erase_person_by_query, face_image, list_people
from generated_client.models import EncodeFilesBody, EnrolFilesBody, LocateJsonJsonPhoto
from generated_client.types import File

client = AuthenticatedClient(*sys.argv[1:], raise_on_unexpected_status=True)
open_image = lambda: File(open("image.png", "rb"), "image.png")
responses = {
    "locate": locate.sync(client=client, body=open_image(), max_angle=30),
    "encode": encode.sync(client=client, body=EncodeFilesBody(image=open_image()), components=4),
    "error": locate.sync(client=client, body=LocateJsonJsonPhoto(image="aGVsbG8=")),
    "enrol": enrol.sync(client=client, body=EnrolFilesBody(image=open_image(), person="Ann/é")),
    "identify": identify.sync(client=client, body=open_image()),
    "people": list_people.sync(client=client),
}
open("crop", "wb").write(crop.sync(client=client, body=open_image(), width=192).payload.read())
open("stored", "wb").write(face_image.sync(responses["enrol"].id, client=client).payload.read())
responses["erase"] = erase_person_by_query.sync(client=client, person="Ann/é")
print(json.dumps({name: response.to_dict() for name, response in responses.items()}))
"""


@pytest.mark.slow
@pytest.mark.skipif(not GENERATOR_BIN.exists(), reason="`make .venv/generator` installs openapi-python-client")
def test_generated_client_calls_image_and_gallery_routes(tmp_path, astronaut):
    astronaut.save(tmp_path / "image.png")
    with Server(tmp_path, None, "--workers", "1") as server:
        url = str(server.client.base_url).rstrip("/")
        generate_command = [
            GENERATOR_BIN / "openapi-python-client",
            "generate",
            f"--url={url}/openapi.json",
            f"--config={GENERATOR_CONFIG}",
        ]
        subprocess.run(
            [*generate_command, "--meta=none", "--output-path=generated_client", "--fail-on-warning"],
            cwd=tmp_path,
            check=True,
        )
        output = subprocess.check_output([GENERATOR_BIN / "python", "-c", CLIENT_SCRIPT, url, ADMIN_KEY], cwd=tmp_path)
    responses = json.loads(output)
    for name in ("crop", "stored"):
        with Image.open(tmp_path / name) as image:
            assert image.size == (192, 192)
    AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).assert_face(responses["locate"]["faces"][0])
    assert len(responses["encode"]["faces"][0]["coefficients"]) == 4
    assert (responses["error"]["status"], responses["error"]["code"]) == (415, "unsupported_format")
    assert responses["identify"]["faces"][0]["person"] == responses["enrol"]["person"] == "Ann/é"
    assert responses["people"]["items"] == [{"person": "Ann/é", "faces": 1}]
    assert responses["erase"]["faces"] == 1
