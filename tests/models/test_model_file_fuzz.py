"""Fuzz tests of model files: a file is either rejected, or supports storage, detection, encoding and updates."""

import contextlib
import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facespace.app.gallery.results import ModelVersion
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.app.library.operations import describe_model
from facespace.app.storage import versions
from facespace.app.storage.database import Database
from facespace.core.eigen.clusters import Clustering
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidModelError
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.matcher import compute_similarities
from facespace.models.model import Source
from facespace.models.model_file import serialise_model
from facespace.models.version import GalleryTrainingError, TrainingBatches, Version
from tests.helpers import encode_image
from tests.support.matchers import make_eigenfeatures_matcher, make_network_matcher
from tests.support.mutation import ZIP_SIGNATURE_PATTERN, mutate_bytes

CROPS = np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8)
BOUNDARY_INTEGERS = [0, 1, -1, 2, 10**9, 2**31, 2**63, 10**400]
BOUNDARY_FLOATS = [0.5, 1e-30, 1e-300, 1e14, 1e39, 1e300, -1e300, float("nan")]
NON_NUMERIC_VALUES = [None, True, "", "auto", "\0", "\ud800", "é", [], {}]
JSON_VALUES = st.sampled_from(BOUNDARY_INTEGERS + BOUNDARY_FLOATS) | st.sampled_from(NON_NUMERIC_VALUES)
ARRAY_TRANSFORMS = st.one_of(
    st.sampled_from([0, -1, 1e-30, 1e-6, 0.5, 30, 1e6, 1e11]).map(lambda gain: lambda values: values * gain),
    st.sampled_from([-1e11, -300, 1e-3, 300, 1e11]).map(lambda offset: lambda values: values + offset),
    st.sampled_from([">f4", "g", "i2", "U2"]).map(lambda dtype: lambda values: values.astype(dtype)),
    st.sampled_from([np.asfortranarray, np.transpose, np.ravel, np.sum, np.flip]),
    st.sampled_from([np.s_[:1], np.s_[..., :1], np.s_[..., 1:]]).map(lambda index: lambda values: values[index]),
)


@pytest.fixture(scope="module", params=[make_eigenfeatures_matcher, make_network_matcher])
def content(request, model):
    """A small model file that has a matcher, a cohort, clusters and a lineage."""
    matcher = request.param()
    sources = [Source("images", "encoding", 12)]
    base = Version.parse(serialise_model(model.locator, Eigenfaces.fit(CROPS, 5), sources, matcher=matcher))
    training_data = TrainingBatches("remote", 12, [CROPS])
    version = base.retrain_eigenfaces(training_data, includes_base=True, components=5, clustering=Clustering(2, 2))
    return version.archive.to_bytes()


@pytest.fixture(scope="module")
def entries(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def check_model(tmp_path_factory, astronaut):
    """A function that returns whether a model file is accepted, and asserts that an accepted model works."""
    image_bytes = encode_image(astronaut.crop((130, 20, 320, 210)).resize((64, 64)))
    database = Database.from_sqlite_file(tmp_path_factory.mktemp("models") / "db")
    database.migrate()

    def check_model(content):
        try:
            version = Version.parse(content)
        except InvalidModelError:
            return False
        model = version.model
        describe_model(model)
        with database.begin_write() as connection:
            versions.add_external_version(connection, version, "import")
            assert versions.load_version(connection, model.id).id == model.id
            assert np.isfinite(ModelVersion.model_validate(versions.get_record(connection, model.id)._asdict()).drift)
            connection.rollback()
        result = DetectionResult.from_image(SourceImage(image_bytes), model.locator, SearchParameters(min_confidence=0))
        for face in result.faces:
            assert np.isfinite([face.pose.scale_rotation, face.confidence, *face.landmarks]).all()
        if model.matcher and result.faces:
            templates = model.matcher.compute_templates(result.extract_matcher_crops(result.faces))
            assert np.isfinite(compute_similarities(templates, templates)).all()
            assert np.isfinite(model.matcher.compute_threshold(0.001, templates[[0, 0]]))
        assert all(np.isfinite(values).all() for values in model.eigenfaces.project(CROPS, 1))
        assert model.codec.decode(model.codec.encode(CROPS[0], 32)).shape == (8, 8)
        with contextlib.suppress(GalleryTrainingError):
            version.update_eigenfaces(TrainingBatches("local", 12, [CROPS]), base_id=model.id)
        return True

    with contextlib.closing(database):
        yield check_model


def replace_entry(entries, name, entry):
    """Return a zip file of `entries` in which the entry `name` has the content `entry`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for entry_name, entry_content in (entries | {name: entry}).items():
            archive.writestr(entry_name, entry_content)
    return buffer.getvalue()


def transform_array(entries, name, transform):
    """Return a zip file of `entries` with `transform` applied to the array `name`."""
    buffer = io.BytesIO()
    np.save(buffer, transform(np.load(io.BytesIO(entries[name])).astype(float)))
    return replace_entry(entries, name, buffer.getvalue())


def iter_json_locations(node):
    """Yield (container, key) for every value that is nested in the JSON value `node`."""
    if not isinstance(node, dict | list):
        return
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        yield from iter_json_locations(node[key])


def test_valid_model_is_accepted(check_model, content):
    assert check_model(content)


@pytest.mark.parametrize(
    "name", ["coarse/filters", "coarse/offsets", "fine/filters", "fine/offsets", "likelihood/mean"]
)
def test_values_that_overflow_poses_are_rejected(check_model, entries, name):
    assert not check_model(transform_array(entries, f"{name}.npy", lambda values: values + 300))


@pytest.mark.slow
@given(st.data())
def test_corrupt_zip_is_rejected_or_usable(check_model, content, data):
    check_model(data.draw(mutate_bytes(content, ZIP_SIGNATURE_PATTERN)))


@pytest.mark.slow
@given(st.data())
def test_corrupt_entry_with_valid_checksum_is_rejected_or_usable(check_model, entries, data):
    name = data.draw(st.sampled_from(list(entries)))
    check_model(replace_entry(entries, name, data.draw(mutate_bytes(entries[name], rb"\A", 200))))


@pytest.mark.slow
@given(st.data())
def test_modified_manifest_value_is_rejected_or_usable(check_model, entries, data):
    manifest = json.loads(entries["manifest.json"])
    locations = list(iter_json_locations(manifest))
    container, key = locations[data.draw(st.integers(0, len(locations) - 1))]
    container[key] = data.draw(JSON_VALUES)
    check_model(replace_entry(entries, "manifest.json", json.dumps(manifest)))


@pytest.mark.slow
@given(st.data())
def test_modified_array_is_rejected_or_usable(check_model, entries, data):
    name = data.draw(st.sampled_from([name for name in entries if name.endswith(".npy")]))
    check_model(transform_array(entries, name, data.draw(ARRAY_TRANSFORMS)))
