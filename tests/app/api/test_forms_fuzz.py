"""Fuzz tests of the multipart parser: chunking does not affect the result, and corrupt input raises RequestError."""

import contextlib
import io
import itertools

import httpx2
from hypothesis import given
from hypothesis import strategies as st

from facespace.app.api.forms import FormReader
from facespace.app.errors import RequestError
from tests.support.mutation import mutate_bytes

CONTENT_TYPE = "multipart/form-data; boundary=edge"
BOUNDARY_FRAGMENTS = st.sampled_from([b"\r", b"\n", b"\r\n", b"--", b"\r\n--edg", b"edge"])
PART_CONTENTS = (
    st.lists(BOUNDARY_FRAGMENTS | st.binary(max_size=8)).map(b"".join).filter(lambda content: b"--edge" not in content)
)
PARTS = st.lists(st.tuples(st.sampled_from(["image", "person", "é;="]), PART_CONTENTS), min_size=1, max_size=4)
CHUNK_OFFSETS = st.lists(st.integers(0, 600), max_size=20).map(sorted)


def encode_form(parts):
    files = [(name, ("a.jpg", content)) for name, content in parts]
    return httpx2.Request("POST", "http://localhost", files=files, headers={"Content-Type": CONTENT_TYPE}).read()


def parse_form(body, chunk_offsets=(), content_type=CONTENT_TYPE):
    """Parse `body`, split at `chunk_offsets`, into (name, content) pairs. Returns None if the form is rejected."""
    with contextlib.suppress(RequestError):
        reader = FormReader(content_type, lambda name, is_file: io.BytesIO())
        for start, stop in itertools.pairwise([0, *chunk_offsets, None]):
            reader.write(body[start:stop])
        return [(name, sink.getvalue()) for name, sink in reader.complete_parts]


@given(PARTS, CHUNK_OFFSETS)
def test_valid_form_round_trips(parts, chunk_offsets):
    assert parse_form(encode_form(parts), chunk_offsets) == parts


@given(st.data(), PARTS, CHUNK_OFFSETS)
def test_corrupt_form_result_is_independent_of_chunking(data, parts, chunk_offsets):
    body = data.draw(mutate_bytes(encode_form(parts), max_offset=0))
    assert parse_form(body, chunk_offsets) == parse_form(body)


@given(mutate_bytes(b"multipart/form-data; charset*=utf-8''a; boundary=\"edge\"", max_offset=0))
def test_corrupt_content_type_yields_all_parts_or_none(content_type):
    parts = [("image", b"content")]
    assert parse_form(encode_form(parts), content_type=content_type.decode("latin-1")) in (parts, [], None)
