"""The face code format, tested with eigenfaces whose values are identical on every machine."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facespace.core.eigen.clusters import Cluster
from facespace.core.eigen.codec import Codec, read_model_prefix
from facespace.core.eigen.dct import multiply_exact
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidCodeError
from facespace.core.limits import MAX_CODE_BYTES, MIN_CODE_BYTES

MODEL_ID = "0123456789abcdef"
Y, X = np.mgrid[:16, :16]
CROP = (40 + 7 * X + 3 * Y + (X * X + 5 * X * Y) % 23).astype(np.uint8)


def make_hadamard_matrix(size):
    return np.array([[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)], np.float32)


@pytest.fixture(scope="module")
def codec():
    variances = 160_000 / np.arange(1, 65) ** 2
    basis = make_hadamard_matrix(256)[:64] / 16
    eigenfaces = Eigenfaces(np.full((16, 16), 120, np.float32), basis, variances, 3e5, 100)
    cluster_mean = np.rint(eigenfaces.project(CROP[None], 64)[0][0] / 8) * 8 + 1
    return Codec(MODEL_ID, eigenfaces, (Cluster(cluster_mean, make_hadamard_matrix(64) / 8, variances / 64, 50),))


def compute_round_trip_error(codec, crop, max_bytes):
    return np.sqrt(np.mean((codec.decode(codec.encode(crop, max_bytes)) - crop.astype(float)) ** 2))


def compute_digest(crop):
    return hashlib.sha256(crop.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("code_hex", "expected_digest"),
    [
        ("01012345a4358b219b7ebc5b8a1655cca7e790ba1f3a7a10", "c29a054b987d2821"),
        (
            "01012345c81350c8a50875cee99aaa3ac80f8f51e78c5cd53768750fa06470cd7d0675b3ceee5fd5986a32af66cf91ba99a8",
            "c29a054b987d2821",
        ),
        (
            "0101234594cd663b26175b3918bd7b4f47d07af8e954661a85f55340136791bf4cf9160515b878fe2191bc18",
            "e15b36cf8f4900d8",
        ),
    ],
)
def test_codes_from_first_release_decode_to_same_pixels(codec, code_hex, expected_digest):
    """A failure means that stored codes no longer decode. Add a new format, and do not change these values."""
    assert compute_digest(codec.decode(bytes.fromhex(code_hex))) == expected_digest


def test_codes_from_release_0_2_0_decode_to_same_pixels():
    """Each line of released_codes.txt has a code and the digest of the crop that 0.2.0 decoded from it.

    The codes are of scikit-image's astronaut, and have 16 to 1024 bytes.
    """
    hadamard = make_hadamard_matrix(64)
    basis = np.array([np.kron(hadamard[index // 16], hadamard[index % 16]) for index in range(200)]) / 64
    eigenfaces = Eigenfaces(np.full((64, 64), 120, np.float32), basis, 4e6 / np.arange(1, 201) ** 2, 1e7, 100)
    digests_by_code = dict(map(str.split, Path(__file__).with_name("released_codes.txt").read_text().splitlines()))
    crops = (Codec(MODEL_ID, eigenfaces, ()).decode(bytes.fromhex(code_hex)) for code_hex in digests_by_code)
    assert [compute_digest(crop) for crop in crops] == list(digests_by_code.values())
    assert len(digests_by_code) == 4


def test_reconstruction_error_decreases_with_code_size(model, astronaut):
    crop = np.asarray(astronaut.convert("L").crop((170, 63, 280, 173)).resize((64, 64)))
    code_sizes = (MIN_CODE_BYTES, 40, 120, 400, MAX_CODE_BYTES)
    errors = [compute_round_trip_error(model.codec, crop, max_bytes) for max_bytes in code_sizes]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 5  # at two bits per pixel


@given(st.integers(MIN_CODE_BYTES, 300), st.binary(min_size=256, max_size=256))
def test_any_crop_encodes_within_max_bytes_and_decodes(codec, max_bytes, pixels):
    code = codec.encode(np.frombuffer(pixels, np.uint8).reshape(16, 16), max_bytes)
    assert len(code) <= max_bytes
    assert read_model_prefix(code) == MODEL_ID[:6]
    assert codec.decode(code).shape == (16, 16)


def test_decode_rejects_bit_flips_and_wrong_lengths(codec):
    code = codec.encode(CROP, 40)
    flipped_codes = [(int.from_bytes(code) ^ 1 << bit).to_bytes(len(code)) for bit in range(8 * len(code))]
    truncated_codes = [code[:length] for length in range(len(code))]
    for invalid_code in (*flipped_codes, *truncated_codes, code + b"\0", code + b"\1"):
        with pytest.raises(InvalidCodeError):
            codec.decode(invalid_code)


def test_decode_rejects_code_from_other_model_with_same_id_prefix(codec):
    other_codec = Codec(MODEL_ID[:6] + 10 * "0", codec.eigenfaces, codec.clusters)
    code = codec.encode(CROP, 40)
    with pytest.raises(InvalidCodeError):
        other_codec.decode(code)


def test_multiply_exact_is_independent_of_summation_order():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 500, 300)
    matrix = rng.normal(0, 0.02, (300, 50))
    order = rng.permutation(300)
    assert np.array_equal(multiply_exact(values, matrix), multiply_exact(values[order], matrix[order]))
    assert not np.array_equal(values @ matrix, values[order] @ matrix[order])
    # The tolerance allows for 300 rounding errors of 2**-17 * 500.
    assert multiply_exact(values, matrix) == pytest.approx(values @ matrix, abs=0.2)
