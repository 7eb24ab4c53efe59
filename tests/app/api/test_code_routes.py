"""The `code_bytes` and `cluster` options of `encode`, and the decoding of their results."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests.helpers import decode_image_response, encode_image, parse_problem, post_image, request_faces, to_grey_array


def request_reconstruction(client, **body):
    return to_grey_array(decode_image_response(client.post("/v1/decode", json=body)))


@pytest.mark.parametrize("code_bytes", [32, 120, 240])
def test_code_fits_byte_limit_with_lower_error_than_webp(client, astronaut, code_bytes):
    aligned_crop = decode_image_response(post_image(client, "align", astronaut))
    expected = to_grey_array(aligned_crop)
    (face,) = request_faces(client, astronaut, "encode", code_bytes=code_bytes)
    assert 0.9 * code_bytes < len(base64.b64decode(face["code"])) <= code_bytes
    webp_files = [encode_image(aligned_crop, "WEBP", quality=quality) for quality in range(0, 60, 3)]
    baselines = [np.full((64, 64), expected.mean())]
    baselines += [to_grey_array(Image.open(io.BytesIO(file))) for file in webp_files if len(file) <= code_bytes]
    code_error = np.square(request_reconstruction(client, code=face["code"]) - expected).mean()
    assert code_error < min(np.square(baseline - expected).mean() for baseline in baselines)


def test_encode_adds_only_requested_fields(client, hopper):
    (default_face,) = request_faces(client, hopper, "encode")
    (extended_face,) = request_faces(client, hopper, "encode", code_bytes=64, cluster=1)
    assert extended_face.keys() - default_face.keys() == {"code", "cluster", "cluster_coefficients"}
    assert extended_face["coefficients"] == default_face["coefficients"]


def test_cluster_coefficients_reconstruct_same_crop(client, model, hopper):
    (face,) = request_faces(client, hopper, "encode", cluster=True)
    actual = request_reconstruction(
        client, model=model.id, coefficients=face["cluster_coefficients"], cluster=face["cluster"]
    )
    expected = request_reconstruction(client, model=model.id, coefficients=face["coefficients"])
    assert np.abs(actual - expected).max() <= 1
    body = {"model": model.id, "coefficients": [1], "cluster": len(model.clusters)}
    assert parse_problem(client.post("/v1/decode", json=body)) == (422, "no_such_cluster")


def test_invalid_codes_and_code_sizes_are_rejected(client, astronaut):
    code = request_faces(client, astronaut, "encode", code_bytes=120)[0]["code"]
    for invalid_code in ("", "é", "A", code[:40], "Ag" + code[2:]):
        assert parse_problem(client.post("/v1/decode", json={"code": invalid_code})) == (422, "invalid_code")
    assert parse_problem(client.post("/v1/decode", json={"code": "AQAAAAEB"})) == (404, "unknown_model")
    for body in ({}, {"code": 1}, {"code": "A" * 5000}, {"code": code, "coefficients": [1]}):
        assert parse_problem(client.post("/v1/decode", json=body)) == (422, "invalid_request")
    for code_bytes in (15, 1025, "many"):
        assert parse_problem(post_image(client, "encode", astronaut, code_bytes=code_bytes)) == (422, "invalid_request")
