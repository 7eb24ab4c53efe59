"""The model ID and the manifest's JSON keys are the same as in release 0.3.0."""

import io
import json
import zipfile

import numpy as np
import pytest

from facespace import LocalModel
from facespace.core.eigen.clusters import Clustering
from facespace.models.archive import Archive, Manifest
from facespace.models.eigenfeatures_file import collect_eigenfeatures_arrays
from facespace.models.model_file import DEFAULT_MODEL_PATH, parse_model, serialise_model
from facespace.models.version import TrainingBatches, Version
from tests.support.matchers import make_eigenfeatures_matcher

# Release 0.3.0 computed these four values from the file of `released_content`.
RELEASED_MODEL_ID = "ff1e0a571d54b676"
RELEASED_LOCATOR_ID = "cfc898f72a351efe"
MODEL_ID_WITH_LINEAGE = "117fcddd2ffb61d5"
RELEASED_EMBEDDING = [0.251, 0.154, -0.13, -0.424, 0.094, 0.267, 0.01, -0.424]
RELEASED_CALIBRATION = (1.24891748753247, -4.273879498587708)
RELEASED_CUES = [1.0, 1.2, -1.5, 0.7]
MANIFEST_KEYS = [
    "format",
    "sources",
    "bank",
    "coarse",
    "fine",
    "detail",
    "calibration",
    "cues",
    "likelihood",
    "eigenfaces",
    "clusters",
    "matcher_spread",
]
ESTIMATOR_KEYS = ["strides", "face_px", "threshold", "logarithmic"]
LINEAGE = {
    "gallery": "example",
    "last_face": 12,
    "base": RELEASED_MODEL_ID,
    "on_base": True,
    "most_components": 384,
    "missed_when_fitted": 1.5,
    "clustering": {"count": 2, "least_size": 5, "start": "best"},
}


def read_manifest(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return json.loads(archive.read("manifest.json"))


def add_lineage(content):
    """Return the model file `content` with LINEAGE in its manifest."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as target:
        target.writestr("manifest.json", json.dumps(read_manifest(content) | {"lineage": LINEAGE}))
        for name in source.namelist():
            if name != "manifest.json":
                target.writestr(name, source.read(name))
    return output.getvalue()


@pytest.fixture(scope="module")
def released_content():
    """A file in the format of release 0.3.0: the default locator and eigenfaces, and a small matcher of that kind."""
    archive = Archive.from_bytes(DEFAULT_MODEL_PATH.read_bytes())
    later_fields = {"landmarks", "matcher", "predecessor_ids", "prefilter", "wide", "gate_thresholds"}
    fields = archive.manifest.model_dump(exclude_unset=True, exclude=later_fields)
    fields |= {"format": 3, "sources": fields["sources"][:1], "matcher_spread": 0.07}
    fields |= {"calibration": RELEASED_CALIBRATION, "cues": RELEASED_CUES}
    later_prefixes = ("calibration/", "landmarks/", "matcher/", "prefilter/", "wide/")
    arrays = {name: array for name, array in archive.arrays.items() if not name.startswith(later_prefixes)}
    arrays |= collect_eigenfeatures_arrays(make_eigenfeatures_matcher())
    return Archive(Manifest.model_validate(fields), arrays).to_bytes()


def test_default_model_decodes_the_codes_of_the_released_default_model(model):
    assert model.find_codec("fd35b9").model_id == "fd35b9221c0b3b61"


def test_released_model_keeps_its_ids(released_content):
    version = Version.parse(released_content)
    assert version.id == RELEASED_MODEL_ID
    assert version.locator_id == RELEASED_LOCATOR_ID


@pytest.mark.slow
def test_reserialised_released_model_keeps_its_faces_and_nested_keys(released_content, astronaut):
    model = parse_model(released_content)
    content = serialise_model(
        model.locator, model.eigenfaces, model.sources, matcher=model.matcher, clusters=model.clusters
    )
    assert list(LocalModel(parse_model(content)).embed(astronaut)) == list(LocalModel(model).embed(astronaut))
    manifest = read_manifest(content)
    assert list(manifest["sources"][0]) == ["name", "role", "photos"]
    assert list(manifest["bank"]) == [*ESTIMATOR_KEYS, "angles", "scale_step"]
    for name in ("coarse", "fine", "detail"):
        assert list(manifest[name]) == ESTIMATOR_KEYS
    for name in ("likelihood", "eigenfaces"):
        assert list(manifest[name]) == ["total_variance", "count"]


def test_lineage_is_read_hashed_and_written_with_its_stored_keys(released_content):
    version = Version.parse(add_lineage(released_content))
    assert version.id == MODEL_ID_WITH_LINEAGE
    assert version.locator_id == RELEASED_LOCATOR_ID
    assert read_manifest(version.serialise_encoding())["lineage"] == LINEAGE


def test_retrained_model_writes_the_stored_lineage_keys(released_content):
    base = Version.parse(released_content)
    crops = np.random.default_rng(0).integers(0, 256, (12, 64, 64), np.uint8)
    training_data = TrainingBatches("example", 12, [crops])
    version = base.retrain_eigenfaces(training_data, includes_base=False, components=4, clustering=Clustering(1))
    manifest = read_manifest(version.serialise_encoding())
    assert list(manifest) == [*MANIFEST_KEYS, "lineage"]
    assert list(manifest["lineage"]) == list(LINEAGE)
    assert list(manifest["lineage"]["clustering"]) == list(LINEAGE["clustering"])


@pytest.mark.slow
def test_released_model_returns_the_released_embedding(released_content, astronaut):
    (face,) = LocalModel(parse_model(released_content)).embed(astronaut.rotate(20))
    # This matcher's random weights amplify a landmark difference of 0.1 px.
    assert face.embedding[:8] == pytest.approx(RELEASED_EMBEDDING, abs=0.05)
