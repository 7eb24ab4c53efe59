"""`facespace.load` and `facespace.Client` accept the same inputs, and return the same results as the routes."""

import inspect
import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import facespace
from facespace.models.model_file import serialise_model
from tests.helpers import decode_image_response, encode_image, encode_with_orientation, post_image

EXPECTED_INFO = {"crop": {"padding": "0.0000"}, "thumbnail": {"faces": "1"}, "redact": {"faces": "1", "regions": "1"}}


def capture_error_code(function, *arguments, **options):
    """Return the `code` of the error that `function` raises. The error must be picklable, as process pools require."""
    with pytest.raises(facespace.FacespaceError) as error_info:
        function(*arguments, **options)
    assert str(pickle.loads(pickle.dumps(error_info.value))) == str(error_info.value)
    return error_info.value.code


def test_result_attributes_match_json_fields(api, client, head_crop):
    content = encode_image(head_crop.image, "JPEG")
    options = {"components": 5, "code_bytes": 40, "cluster": True}
    faces = api.encode(content, **options)
    expected = post_image(client, "encode", content, **options).json()
    assert faces.to_dict() == expected
    (face,) = faces
    (expected_face,) = expected["faces"]
    assert (faces.model, faces.image.width) == (expected["model"], 251)
    assert (face.angle, face.box.width) == (expected_face["angle"], expected_face["box"]["width"])
    assert face.landmarks.left_eye.x == expected_face["landmarks"]["left_eye"]["x"]
    assert isinstance(face.coefficients, np.ndarray)
    assert face.coefficients.tolist() == expected_face["coefficients"]
    assert api.locate(content, min_face=40).to_dict() == post_image(client, "locate", content, min_face=40).json()
    assert api.describe().to_dict() == client.get("/v1/model").json()


def test_results_compare_by_value_and_are_picklable(local_api, remote_api, head_crop):
    faces = local_api.encode(head_crop.image)
    unpickled_faces = pickle.loads(pickle.dumps(faces))
    assert faces == remote_api.encode(head_crop.image) == unpickled_faces
    assert unpickled_faces != local_api.encode(head_crop.image, components=5)
    assert unpickled_faces.image == faces.image
    assert local_api.locate(Image.new("L", (40, 30))) == []


@pytest.mark.parametrize(
    ("operation", "options"),
    [
        ("align", {}),
        ("crop", {"width": 50, "margin": 0}),
        ("annotate", {}),
        ("thumbnail", {"width": 40}),
        ("redact", {"style": "blur"}),
    ],
)
def test_output_images_match_routes(api, client, model, head_crop, operation, options):
    output_image = getattr(api, operation)(head_crop.image, **options)
    expected = decode_image_response(post_image(client, operation, head_crop.image, format="png", **options))
    assert np.array_equal(output_image, expected)
    assert output_image.info == {"model": model.id} | EXPECTED_INFO.get(operation, {})


def test_decode_accepts_coefficients_cluster_coefficients_and_code(api, head_crop):
    (face,) = api.encode(head_crop.image, code_bytes=200, cluster=True)
    aligned_crop = np.asarray(api.align(head_crop.image), float)
    full_error, truncated_error, cluster_error, code_error = (
        np.linalg.norm(reconstruction - aligned_crop)
        for reconstruction in (
            api.decode(face.coefficients),
            api.decode(face.coefficients[:4].tolist()),
            api.decode(face.cluster_coefficients, cluster=face.cluster),
            api.decode(face.code),
        )
    )
    assert full_error == pytest.approx(face.residual, rel=0.05) == cluster_error
    assert code_error < full_error < truncated_error


def test_verify_matches_only_same_person(api, head_crop, hopper):
    assert api.verify(head_crop.image, head_crop.rotate(100).image).same_person
    assert not api.verify(head_crop.image, hopper, false_match_rate=0.01).same_person
    assert capture_error_code(api.verify, head_crop.image, hopper, other_face=3) == "no_such_face"


@pytest.mark.slow
def test_every_input_type_returns_same_face(api, head_crop, tmp_path):
    content = encode_image(head_crop.image)
    path = tmp_path / "image"
    path.write_bytes(content)
    rgb = np.asarray(head_crop.image)
    grey, rgba = (np.asarray(head_crop.image.convert(mode)) for mode in ("L", "RGBA"))
    (expected,) = api.locate(content)
    head_crop.assert_face(expected.to_dict())
    with Image.open(path) as unloaded_image:
        rgba_image = head_crop.image.convert("RGBA")
        for image in (str(path), path, bytearray(content), io.BytesIO(content), unloaded_image, rgba_image):
            assert api.locate(image) == [expected]
    for array in (grey, grey[..., None], rgb, rgba, np.asfortranarray(rgb), rgb[..., ::-1].copy()[..., ::-1]):
        uint16_array = array.astype(np.uint16) * 257
        for converted_array in (
            array,
            uint16_array,
            uint16_array.astype(">u2"),
            array / 255,
            np.float32(array / 255),
            array.astype(int),
        ):
            assert api.locate(converted_array) == [expected]


@pytest.mark.parametrize("mode", ["CMYK", "LAB", "P", "LA", "F", "I"])
def test_locate_accepts_any_pillow_mode(api, head_crop, mode):
    (face,) = api.locate(head_crop.image.quantize() if mode == "P" else head_crop.image.convert(mode))
    head_crop.assert_face(face.to_dict())


def test_pillow_image_is_oriented_without_being_modified(api, head_crop):
    with Image.open(io.BytesIO(encode_with_orientation(head_crop.image, 6))) as image:
        head_crop.assert_face(api.locate(image)[0].to_dict())
        assert (image.size, image.mode) == ((203, 251), "RGB")
    input_image = head_crop.image.copy()
    input_image.info["note"] = "original"
    api.annotate(input_image)
    assert (input_image.tobytes(), input_image.info) == (head_crop.image.tobytes(), {"note": "original"})


@pytest.mark.parametrize(
    ("image", "expected_code"),
    [
        (b"", "missing_image"),
        (np.zeros((0, 5)), "missing_image"),
        (b"text", "unsupported_format"),
        (None, "unsupported_format"),
        (np.zeros(9), "unsupported_format"),
        (np.zeros((3, 40, 50)), "unsupported_format"),
        (np.zeros((2, 40, 50, 3)), "unsupported_format"),
        (np.zeros((40, 50), complex), "unsupported_format"),
        (["a.jpg", "b.jpg"], "unsupported_format"),
        (encode_image(Image.effect_noise((99, 99), 50))[:500], "unreadable_image"),
    ],
    ids=range(10),
)
def test_invalid_image_is_rejected(api, image, expected_code):
    assert capture_error_code(api.locate, image) == expected_code


def test_errors_have_service_error_codes(api, head_crop, tmp_path):
    image = head_crop.image
    assert capture_error_code(api.locate, image, min_face=1) == "invalid_request"
    assert capture_error_code(api.locate, image, minface=30) == "invalid_request"
    assert capture_error_code(api.locate, image, model="0" * 16) == "unknown_model"
    assert capture_error_code(api.decode, "AQAAAAEB") == "unknown_model"
    assert capture_error_code(api.encode, image, components=10**4) == "wrong_component_count"
    assert capture_error_code(api.decode, []) == "wrong_component_count"
    assert capture_error_code(api.decode, np.zeros((2, 4))) == "invalid_request"
    assert capture_error_code(api.decode, [np.nan]) == "invalid_request"
    assert capture_error_code(api.align, Image.new("L", (40, 30))) == "no_face"
    with pytest.raises(FileNotFoundError):
        api.locate(tmp_path / "missing.jpg")


def test_load_reads_model_file(model, head_crop, tmp_path):
    model_path = tmp_path / "custom.npz"
    model_path.write_bytes(serialise_model(model.locator, model.eigenfaces, ()))
    custom_model = facespace.load(str(model_path))
    assert custom_model.locate(head_crop.image).model == custom_model.id != model.id
    assert capture_error_code(custom_model.verify, head_crop.image, head_crop.image) == "model_cannot_match"
    assert capture_error_code(facespace.load, tmp_path / "missing.npz") == "invalid_model"


def test_signature_lists_options_and_exports_match_typed_imports(local_api):
    assert inspect.signature(local_api.redact).parameters["margin"].default == 0.08
    typed_names = re.findall(r"import (\w+) as", Path(facespace.__file__).read_text())
    assert sorted(getattr(facespace, name).__name__ for name in facespace.__all__) == sorted(typed_names)


@pytest.mark.slow
def test_library_imports_no_server_modules_and_preserves_pillow_settings(tmp_path):
    Image.new("L", (15_000, 13_000)).save(tmp_path / "large.jpg")  # This exceeds Pillow's default pixel limit.
    script = """
import sys, facespace
facespace.Client("localhost").close()
assert not {"numba", "numpy", "PIL"} & set(sys.modules)
from PIL import Image
pixel_limit = Image.MAX_IMAGE_PIXELS
assert facespace.load().encode("large.jpg").image.width == 15_000
assert not {"fastapi", "starlette", "sqlalchemy"} & set(sys.modules)
assert Image.MAX_IMAGE_PIXELS == pixel_limit
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, check=True)
