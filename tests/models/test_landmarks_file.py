"""The landmark networks in a model file."""

import numpy as np
import pytest

from facespace.core.errors import InvalidModelError
from facespace.models.archive import Archive
from facespace.models.model_file import build_model
from tests.support.landmarks import make_constant_landmarker, make_shape, write_model


@pytest.fixture(scope="module")
def archive(model, tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("model") / "model.npz", model, make_constant_landmarker(make_shape()))
    return Archive.from_bytes(path.read_bytes())


def test_networks_are_stored_in_format_4(archive):
    expected_biases = make_constant_landmarker(make_shape()).dense.network.head.biases
    assert archive.manifest.format == 4
    assert build_model(archive).locator.landmarker.dense.network.head.biases == pytest.approx(expected_biases, abs=2e-3)


@pytest.mark.parametrize(
    ("layer", "corrupt"),
    [("dense/3", lambda values: values[16:]), ("sparse/1", lambda values: values + 200), ("sparse/0", np.ravel)],
)
def test_invalid_layer_is_rejected(archive, layer, corrupt):
    arrays = {name: corrupt(values) if layer in name else values for name, values in archive.arrays.items()}
    with pytest.raises(InvalidModelError, match=f"landmarks/{layer}"):
        build_model(Archive(archive.manifest, arrays))
