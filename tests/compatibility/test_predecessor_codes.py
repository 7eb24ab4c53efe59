"""A model that retains another's eigenfaces decodes that model's codes and coefficients."""

import io

import numpy as np
import pytest
from PIL import Image

import facespace
from facespace.models.model_file import serialise_model
from facespace.models.version import TrainingBatches, Version
from tests.support.service import create_test_client

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def successor_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("successor") / "model.npz"
    path.write_bytes(
        serialise_model(model.locator, model.eigenfaces, (), clusters=model.clusters, predecessor_ids=[model.id])
    )
    return path


def test_successor_decodes_to_the_same_pixels(successor_path, astronaut, tmp_path):
    predecessor = facespace.load()
    successor = facespace.load(successor_path)
    reply = predecessor.encode(astronaut, code_bytes=120)
    face = reply.faces[0]
    assert successor.id != reply.model
    np.testing.assert_array_equal(successor.decode(face.code), predecessor.decode(face.code))
    reconstruction = successor.decode(face.coefficients, model=reply.model)
    np.testing.assert_array_equal(reconstruction, predecessor.decode(face.coefficients))

    with create_test_client(tmp_path, model=successor_path) as client:
        response = client.post("/v1/decode", json={"code": face.code})
    np.testing.assert_array_equal(Image.open(io.BytesIO(response.content)), predecessor.decode(face.code))


def test_updated_eigenfaces_have_no_predecessor(successor_path):
    base = Version.parse(successor_path.read_bytes())
    crops = np.random.default_rng(0).integers(0, 256, (4, 64, 64), np.uint8)
    updated = base.update_eigenfaces(TrainingBatches("example", 4, [crops]), base_id=base.id)
    assert base.model.find_codec(base.model.predecessor_ids[0])
    assert not updated.model.find_codec(base.model.predecessor_ids[0])
    assert Version.parse(updated.serialise_locator(), updated.serialise_encoding()).locator_id == base.locator_id
