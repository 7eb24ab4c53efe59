"""Fuzz tests of the codec: decoding either returns the encoded image or raises InvalidCodeError."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facespace.core.eigen.codec import FORMAT
from facespace.core.errors import InvalidCodeError
from facespace.core.limits import MAX_CODE_BYTES, MIN_CODE_BYTES
from tests.support.mutation import mutate_bytes


@pytest.fixture(scope="module")
def codes(model, astronaut):
    crop = np.asarray(astronaut.convert("L").crop((170, 63, 280, 173)).resize(model.eigenfaces.mean.shape))
    return [model.codec.encode(crop, byte_count) for byte_count in (MIN_CODE_BYTES, 120, MAX_CODE_BYTES)]


@given(st.data())
def test_corrupt_code_never_decodes_to_different_image(model, codes, data):
    code = data.draw(st.sampled_from(codes))
    corrupt_code = data.draw(mutate_bytes(code, max_offset=0))
    with contextlib.suppress(InvalidCodeError):
        assert np.array_equal(model.codec.decode(corrupt_code), model.codec.decode(code))


@given(st.binary(max_size=3 * MAX_CODE_BYTES))
def test_decode_rejects_random_payload_after_valid_header(model, payload):
    with pytest.raises(InvalidCodeError):
        model.codec.decode(bytes([FORMAT]) + bytes.fromhex(model.id[:6]) + payload)
