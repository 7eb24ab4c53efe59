"""The `embed` method, and SFace: its file and, if FACESPACE_TEST_SFACE is set, its accuracy."""

import pickle
import sys

import numpy as np
import pytest
from PIL import Image

import facespace
from facespace.app.evaluation.identification import IdentificationMetrics, evaluate_gallery, evaluate_random_galleries
from facespace.app.evaluation.templates import compute_dataset_templates
from facespace.app.library.matchers import load_sface_weights
from facespace.core.match.face_crops import CROP_PX, CROP_SCALE, FaceCrops
from facespace.core.match.sface import align_faces, normalise_illumination
from tests.support.sface import build_stub_sface, require_sface_extra


def test_embedding_dot_product_equals_verify_similarity(api, head_crop, hopper):
    results = [api.embed(image) for image in (head_crop.image, head_crop.rotate(130).image, hopper)]
    reference, rotated, impostor = (faces[0].embedding for faces in results)
    assert np.linalg.norm([reference, rotated, impostor], axis=1) == pytest.approx(1, abs=1e-5)
    assert reference @ rotated > 0.8
    assert reference @ impostor < 0.4
    assert reference @ impostor == pytest.approx(api.verify(head_crop.image, hopper).similarity, abs=1e-4)
    description = api.describe()
    assert (description.space, description.dimensions, description.matcher) == (
        results[0].space,
        len(reference),
        "eigen",
    )
    empty_result = api.embed(Image.new("L", (99, 99)))
    assert (empty_result, empty_result.space) == ([], description.space)


def test_local_and_remote_embeddings_are_equal(local_api, remote_api, head_crop):
    assert local_api.embed(head_crop.image).to_dict() == remote_api.embed(head_crop.image).to_dict()


@pytest.mark.slow
def test_each_sface_file_has_distinct_embedding_space(local_api, stub_sface_file, tmp_path, head_crop):
    other_sface_path = tmp_path / "other.onnx"
    other_sface_path.write_bytes(build_stub_sface(seed=1))
    models = [local_api, *(facespace.load(matcher=path) for path in (stub_sface_file, other_sface_path))]
    assert len({model.embed(head_crop.image).space for model in models}) == 3
    assert {model.id for model in models} == {local_api.id}


def test_align_faces_maps_landmarks_to_sface_template():
    # In these coordinates, pixel centres are integers.
    expected_landmarks = np.array([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 56.14 + 92.28j])
    crop_landmarks = 30 + 17j + 1.2 * np.exp(0.15j) * expected_landmarks
    rows, columns = np.indices((CROP_PX, CROP_PX))
    crops = np.uint8([255 * np.exp(-(abs(columns + 1j * rows - point) ** 2) / 18) for point in crop_landmarks])
    normalised_landmarks = (crop_landmarks + (0.5 - CROP_PX / 2) * (1 + 1j)) * CROP_SCALE / CROP_PX
    aligned_images = align_faces(FaceCrops(crops, np.tile(normalised_landmarks, (4, 1)), np.zeros(4)))
    rows, columns = np.indices((112, 112))
    centroids = [np.average(columns + 1j * rows, weights=image) for image in aligned_images]
    assert centroids == pytest.approx(expected_landmarks, abs=0.05)


def test_normalise_illumination_reduces_shadow_and_preserves_local_contrast():
    stripes = np.tile([90, 110], (1, 112, 56)) * np.repeat([1, 0.125], 56)
    normalised_row = normalise_illumination(stripes.astype(np.float32))[0, 56]
    assert normalised_row[20] / normalised_row[90] < 3.5
    assert normalised_row[[21, 91]] / normalised_row[[20, 90]] == pytest.approx(110 / 90, abs=0.01)


def test_missing_sface_file_is_rejected(tmp_path):
    with pytest.raises(facespace.FacespaceError, match="cannot be read"):
        facespace.load(matcher=tmp_path / "sface.onnx")


@pytest.mark.parametrize(
    "build_content",
    [
        lambda: b"",
        lambda: b"version https://git-lfs.github.com/spec/v1\n",
        lambda: build_stub_sface()[:5000],
        lambda: build_stub_sface(side=113),
        lambda: build_stub_sface(dimensions=64),
    ],
    ids=["empty", "LFS pointer", "truncated", "wrong input shape", "wrong output shape"],
)
def test_invalid_sface_file_is_rejected(tmp_path, build_content):
    require_sface_extra()
    (tmp_path / "sface.onnx").write_bytes(build_content())
    with pytest.raises(facespace.FacespaceError, match="not SFace"):
        facespace.load(matcher=tmp_path / "sface.onnx")


@pytest.mark.parametrize("missing_module", ["huggingface_hub", "onnx", "onnxruntime"])
def test_missing_dependency_error_names_sface_extra(monkeypatch, stub_sface_file, missing_module):
    monkeypatch.setitem(sys.modules, missing_module, None)
    with pytest.raises(facespace.FacespaceError, match="`sface` extra"):
        load_sface_weights("sface" if missing_module == "huggingface_hub" else stub_sface_file)


def test_used_sface_model_is_picklable(stub_sface_file, head_crop):
    model = facespace.load(matcher=stub_sface_file)
    expected = model.embed(head_crop.image).to_dict()
    assert pickle.loads(pickle.dumps(model)).embed(head_crop.image).to_dict() == expected


@pytest.mark.slow
def test_sface_matches_rotated_face_and_rejects_impostor(sface_file, head_crop, hopper):
    model = facespace.load(matcher=sface_file)
    for angle in (37, 90, 200):
        assert model.verify(head_crop.image, head_crop.rotate(angle).image).similarity > 0.9
    assert model.verify(head_crop.image, hopper).similarity < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(("dataset_name", "min_identification_rate"), [("light", 0.8), ("infants", None)])
def test_sface_false_match_rate_is_low_on_hard_datasets(
    sface_file, datasets, model, dataset_name, min_identification_rate
):
    matcher = load_sface_weights(sface_file).matcher
    templates, people = compute_dataset_templates(model.locator, matcher, datasets / "dev" / dataset_name)
    # One gallery is too small a sample, and two of the infants' photos show the same child.
    for enrolled_count in (8, len(people) // 2):
        galleries = evaluate_random_galleries(
            matcher, templates, people, enrolled_count=enrolled_count, gallery_count=60
        )
        assert IdentificationMetrics.from_galleries(galleries).false_match_rate.value <= 0.01
    if min_identification_rate:
        metrics = evaluate_gallery(matcher, templates, people[::2], people[1::2])
        assert metrics.identification_rate.value >= min_identification_rate
