"""The names, keywords and result fields of the Python API of 0.3.0, on which users' programs depend.

A release may add to them, but must not rename or remove any.
"""

import inspect
import typing

import httpx
import pytest

import facespace

EXPORTED_NAMES = [
    "Client",
    "EmbeddedFace",
    "EncodedFace",
    "FaceAPI",
    "Faces",
    "FacespaceError",
    "LocalModel",
    "LocatedFace",
    "ModelReply",
    "NamedFace",
    "VerifyReply",
    "load",
]

SEARCH_KEYWORDS = {"min_face", "max_angle", "max_faces", "min_confidence", "search", "model"}
# Method name -> (positional parameters in order, keyword-only parameters).
METHOD_SIGNATURES = {
    "locate": (["image"], SEARCH_KEYWORDS),
    "encode": (["image"], SEARCH_KEYWORDS | {"components", "code_bytes", "cluster"}),
    "embed": (["image"], SEARCH_KEYWORDS),
    "align": (["image"], SEARCH_KEYWORDS | {"face"}),
    "crop": (["image"], SEARCH_KEYWORDS | {"face", "width", "height", "margin", "head_height", "eye_line"}),
    "thumbnail": (["image"], SEARCH_KEYWORDS | {"width", "height", "head_height"}),
    "redact": (["image"], SEARCH_KEYWORDS | {"style", "margin"}),
    "annotate": (["image"], SEARCH_KEYWORDS),
    "verify": (["image", "other"], set()),
    "decode": (["encoded"], {"model", "cluster"}),
    "describe": ([], set()),
}

LOCATED_FACE_FIELDS = {
    *("x", "y", "scale", "angle", "yaw", "pitch", "confidence"),
    *("box.x", "box.y", "box.width", "box.height"),
    *(f"landmarks.{name}.{axis}" for name in ("right_eye", "left_eye", "nose", "mouth") for axis in "xy"),
    *("quality.good", "quality.flaws", "quality.sharpness", "quality.brightness"),
}
RESULT_FIELDS = {
    "LocatedFace": LOCATED_FACE_FIELDS,
    "EncodedFace": LOCATED_FACE_FIELDS | {"coefficients", "residual", "code", "cluster", "cluster_coefficients"},
    "EmbeddedFace": LOCATED_FACE_FIELDS | {"embedding"},
    "NamedFace": LOCATED_FACE_FIELDS
    | {"person", "similarity", "threshold", "candidates.person", "candidates.similarity"},
    "VerifyReply": {"model", "same_person", "similarity", "threshold"},
    "ModelReply": {
        *("id", "window.width", "window.height", "components", "variance_explained", "clusters"),
        *("matches", "matcher", "space", "dimensions"),
        *("learnt_from.name", "learnt_from.role", "learnt_from.photos"),
    },
}


def assert_signature(function, expected_positional, expected_keywords):
    parameters = [parameter for name, parameter in inspect.signature(function).parameters.items() if name != "self"]
    positional = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    assert positional == expected_positional
    assert expected_keywords <= {parameter.name for parameter in parameters}


def list_field_paths(annotation, path=()):
    """Return the dotted paths of the leaf fields of a result class, through nested results, lists and unions."""
    if hasattr(annotation, "model_fields"):
        children = [(field.annotation, (*path, name)) for name, field in annotation.model_fields.items()]
    else:
        children = [(argument, path) for argument in typing.get_args(annotation)]
    return {".".join(path)}.union(*(list_field_paths(*child) for child in children))


@pytest.mark.parametrize("name", EXPORTED_NAMES)
def test_package_exports_name(name):
    assert name in facespace.__all__
    assert getattr(facespace, name).__name__ == name


def test_load_signature_is_stable():
    assert_signature(facespace.load, ["path"], {"matcher"})
    assert inspect.signature(facespace.load).parameters["matcher"].default == "eigen"


def test_client_signature_is_stable():
    assert_signature(facespace.Client, ["url", "key"], {"patience", "on_wait", "transport"})
    assert inspect.signature(facespace.Client).parameters["patience"].default == 60
    assert_signature(facespace.Client.identify, ["image"], SEARCH_KEYWORDS | {"false_match_rate"})
    with facespace.Client("http://localhost:8000") as client:
        client.close()


@pytest.mark.parametrize("class_name", ["FaceAPI", "LocalModel", "Client"])
@pytest.mark.parametrize("method_name", METHOD_SIGNATURES)
def test_method_signature_is_stable(class_name, method_name):
    assert_signature(getattr(getattr(facespace, class_name), method_name), *METHOD_SIGNATURES[method_name])


def test_verify_accepts_documented_keywords():
    expected = {"model": "fd35b9221c0b3b61", "same_person": True, "similarity": 0.81, "threshold": 0.4715}
    options = {"min_face": 40, "max_angle": 30, "max_faces": 2, "min_confidence": 0.5, "search": "fast"}
    options |= {"model": expected["model"], "false_match_rate": 0.01, "face": 0, "other_face": 1}
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=expected))
    with facespace.Client("localhost", transport=transport) as client:
        assert client.verify(image=b"first", other=b"second", **options).to_dict() == expected


@pytest.mark.parametrize("class_name", RESULT_FIELDS)
def test_result_fields_are_stable(class_name):
    result_class = getattr(facespace, class_name)
    assert RESULT_FIELDS[class_name] <= list_field_paths(result_class)
    assert callable(result_class.to_dict)


def test_faces_list_has_response_attributes(astronaut):
    local_model = facespace.load()
    faces = local_model.embed(astronaut)
    assert isinstance(faces, facespace.Faces)
    assert isinstance(faces, list)
    assert faces.model == local_model.id
    assert faces.space == local_model.describe().space
    assert (faces.image.width, faces.image.height, faces.image.rotation, faces.image.min_face) == (512, 512, 0, 20)
    assert {"model", "image", "faces", "space"} <= faces.to_dict().keys()


@pytest.mark.parametrize(
    ("method_name", "expected_keys"),
    [
        ("align", {"model"}),
        ("crop", {"model", "padding"}),
        ("thumbnail", {"model", "faces"}),
        ("redact", {"model", "faces"}),
        ("annotate", {"model"}),
    ],
)
def test_output_image_info_keys_are_stable(astronaut, method_name, expected_keys):
    assert expected_keys <= getattr(facespace.load(), method_name)(astronaut).info.keys()


def test_error_has_code_attribute():
    with pytest.raises(facespace.FacespaceError) as error_info:
        facespace.load().locate(b"image", unknown_keyword=1)
    assert error_info.value.code == "invalid_request"
