"""Tests of the model file format: serialisation round trips, and invalid files are rejected."""

import dataclasses
import io
import json
import zipfile
import zlib

import numpy as np
import pytest

from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidModelError
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters
from facespace.models.model import Source
from facespace.models.model_file import DEFAULT_MODEL_PATH, parse_model, read_model, serialise_model
from tests.helpers import ASTRONAUT_LANDMARKS

SOURCES = (Source("Zoë's photos", "encoding", 12),)


@pytest.fixture(scope="module")
def eigenfaces():
    return Eigenfaces.fit(np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8), 5)


@pytest.fixture(scope="module")
def content(model, eigenfaces):
    return serialise_model(model.locator, eigenfaces, SOURCES)


def read_entries(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_zip(entries, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression, compresslevel=1) as archive:
        for name, entry in entries.items():
            archive.writestr(name, entry)
    return buffer.getvalue()


def transform_array(content, name, transform):
    """Return the model file `content` with `transform` applied to the array `name`."""
    entries = read_entries(content)
    buffer = io.BytesIO()
    np.save(buffer, transform(np.load(io.BytesIO(entries[f"{name}.npy"]))), allow_pickle=True)
    return build_zip(entries | {f"{name}.npy": buffer.getvalue()})


def set_manifest_field(content, path, value):
    """Return the model file `content` with the manifest field at the dotted `path` set to `value`."""
    entries = read_entries(content)
    manifest = json.loads(entries["manifest.json"])
    container = manifest
    *parents, name = path.split(".")
    for parent in parents:
        container = container[parent]
    container[name] = value
    return build_zip(entries | {"manifest.json": json.dumps(manifest)})


@pytest.mark.slow
def test_default_model_is_within_size_limit_and_has_full_basis(model):
    # The wheel contains the compressed file and must be smaller than 15 MB.
    assert len(zlib.compress(DEFAULT_MODEL_PATH.read_bytes(), 1)) < 14_000_000
    assert model.eigenfaces.component_count >= 256
    assert model.eigenfaces.side >= 64
    basis = model.eigenfaces.basis
    np.testing.assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-3)  # tolerance for float16


def test_round_trip_preserves_all_values(model, eigenfaces, content, astronaut):
    parsed_model = parse_model(content)
    assert parsed_model.sources == SOURCES
    np.testing.assert_equal(dataclasses.asdict(parsed_model.eigenfaces), dataclasses.asdict(eigenfaces))
    pyramid = Pyramid.from_images([np.asarray(astronaut.convert("L"))])
    expected_faces = model.locator.locate(pyramid, SearchParameters())
    assert parsed_model.locator.locate(pyramid, SearchParameters()) == expected_faces != []


def test_reserialising_preserves_id_and_bytes(model, content):
    full_content = serialise_model(
        model.locator,
        model.eigenfaces,
        model.sources,
        matcher=model.matcher,
        clusters=model.clusters,
        predecessor_ids=model.predecessor_ids,
    )
    assert parse_model(full_content).id == model.id
    parsed_model = parse_model(content)
    assert serialise_model(parsed_model.locator, parsed_model.eigenfaces, parsed_model.sources) == content


def test_format_1_uses_fine_estimator_for_landmarks(content, astronaut):
    entries = {name: entry for name, entry in read_entries(content).items() if not name.startswith("detail/")}
    manifest = json.loads(entries["manifest.json"]) | {"format": 1}
    del manifest["detail"]
    locator = parse_model(build_zip(entries | {"manifest.json": json.dumps(manifest)})).locator
    (face,) = locator.locate(Pyramid.from_images([np.asarray(astronaut.convert("L"))]), SearchParameters())
    assert abs(face.landmarks - ASTRONAUT_LANDMARKS).max() < 0.05 * face.pose.scale


def test_format_2_predicts_frontal_box_and_no_pitch(content, astronaut):
    for stage in ("coarse", "fine", "detail"):
        for name in ("filters", "offsets"):
            content = transform_array(content, f"{stage}/{name}", lambda values: values[..., :14])
    locator = parse_model(set_manifest_field(content, "format", 2)).locator
    (face,) = locator.locate(Pyramid.from_images([np.asarray(astronaut.convert("L"))]), SearchParameters())
    assert face.compute_bounding_box(512, 512) == pytest.approx((180, 60, 90, 120), abs=10)
    assert face.pitch is None
    assert max(face.occlusion) < 0.01


def test_id_depends_on_values_and_not_on_zip_layout(content):
    repacked = build_zip(dict(reversed(read_entries(content).items())), zipfile.ZIP_DEFLATED)
    assert parse_model(repacked).id == parse_model(content).id
    modified_files = [
        transform_array(content, "eigenfaces/mean", np.flipud),
        set_manifest_field(content, "fine.threshold", 0.123),
    ]
    assert len({parse_model(variant).id for variant in [content, *modified_files]}) == 3


def make_value_injector(value):
    """Return an array transform that sets the last element to `value`."""

    def transform(values):
        values = values.astype(np.float64)
        values.flat[-1] = value
        return values

    return transform


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda values: values[:-1], id="short"),
        pytest.param(lambda values: values[:0], id="empty"),
        pytest.param(lambda values: values[None], id="extra axis"),
        pytest.param(lambda values: values.astype(np.complex64), id="complex"),
        pytest.param(make_value_injector(np.nan), id="NaN"),
        pytest.param(make_value_injector(-np.inf), id="infinite"),
        pytest.param(make_value_injector(1e300), id="buffer of range"),
    ],
)
def test_parse_validates_every_array(content, transform):
    names = [name.removesuffix(".npy") for name in read_entries(content) if name.endswith(".npy")]
    assert len(names) > 10
    for name in names:
        with pytest.raises(InvalidModelError):
            parse_model(transform_array(content, name, transform))


@pytest.mark.slow
def test_parse_requires_every_entry(content):
    entries = read_entries(content)
    for missing_name in entries:
        with pytest.raises(InvalidModelError):
            parse_model(build_zip({name: entry for name, entry in entries.items() if name != missing_name}))


@pytest.mark.parametrize(
    ("name", "transform", "expected_message"),
    [
        ("eigenfaces/basis", lambda basis: 2 * basis, "orthonormal"),
        ("eigenfaces/variances", np.negative, "variances"),
        ("likelihood/variances", lambda variances: 100 * variances, "variances"),
        ("bank/0/weights", make_value_injector(5000), "too large"),
    ],
)
def test_out_of_range_values_raise_specific_error(content, name, transform, expected_message):
    with pytest.raises(InvalidModelError, match=expected_message):
        parse_model(transform_array(content, name, transform))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("format", None),
        ("bank.strides", []),
        ("bank.strides", [0]),
        ("fine.strides", [1] * 15),
        ("coarse.face_px", 0),
        ("fine.threshold", float("nan")),
        ("calibration", [-1, 0]),
        ("gate_thresholds", [0, 0]),
        ("eigenfaces.total_variance", 0),
        ("sources", "many"),
        ("unknown_field", 1),
    ],
)
def test_parse_rejects_invalid_manifest(content, path, value):
    with pytest.raises(InvalidModelError):
        parse_model(set_manifest_field(content, path, value))


def test_newer_format_error_recommends_upgrade(content):
    with pytest.raises(InvalidModelError, match=r"format 99.*upgrade"):
        parse_model(set_manifest_field(content, "format", 99))


def test_parse_never_unpickles(content, tmp_path):
    class TouchOnUnpickle:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    with pytest.raises(InvalidModelError):
        parse_model(transform_array(content, "eigenfaces/mean", lambda _: np.array([TouchOnUnpickle()])))
    assert not (tmp_path / "unpickled").exists()


def test_parse_rejects_oversized_array_header(content):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(InvalidModelError):
        parse_model(build_zip(read_entries(content) | {"eigenfaces/mean.npy": header.getvalue()}))


def test_parse_rejects_oversized_zip_entry(content):
    size_offset = content.rindex(b"PK\x01\x02") + 24  # uncompressed size field of the last entry
    with pytest.raises(InvalidModelError, match="expands"):
        parse_model(content[:size_offset] + (3 << 30).to_bytes(4, "little") + content[size_offset + 4 :])


def test_parse_rejects_truncated_and_non_model_files(content):
    non_model_files = [b"{}", build_zip({}), build_zip({"manifest.json": "[]"}), build_zip({"manifest.json": b"\xff"})]
    truncated_files = [content[:length] for length in (0, 3, 1000, len(content) // 2, -1)]
    for invalid_content in truncated_files + non_model_files:
        with pytest.raises(InvalidModelError, match="not a valid facespace model"):
            parse_model(invalid_content)


@pytest.mark.slow
def test_corrupted_byte_is_rejected_or_has_no_effect(content):
    def parse_corrupted_id(offset):
        corrupted = bytearray(content)
        corrupted[offset] ^= 0x55
        try:
            return parse_model(bytes(corrupted)).id
        except InvalidModelError:
            return None

    rng = np.random.default_rng(0)
    # Most offsets are near the start or the end of the file, where the zip headers and central directory are.
    offsets = [*rng.integers(len(content), size=20), *rng.integers(-3000, 1000, 80)]
    assert set(map(parse_corrupted_id, offsets)) - {parse_model(content).id} == {None}


@pytest.mark.parametrize("name", ["missing.npz", "notes.txt", "."])
def test_read_error_includes_path(tmp_path, name):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(InvalidModelError) as exc_info:
        read_model(tmp_path / name)
    assert str(tmp_path / name) in str(exc_info.value)


@pytest.mark.parametrize(("field", "factor"), [("axes", 2), ("variances", 0)])
def test_parse_rejects_invalid_cluster(model, field, factor):
    cluster = model.clusters[0]
    invalid_cluster = dataclasses.replace(cluster, **{field: factor * getattr(cluster, field)})
    with pytest.raises(InvalidModelError, match=field):
        parse_model(serialise_model(model.locator, model.eigenfaces, (), clusters=[invalid_cluster]))
