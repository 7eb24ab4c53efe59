"""A Hypothesis strategy that corrupts a valid file."""

import re

from hypothesis import strategies as st

ZIP_SIGNATURE_PATTERN = rb"PK[\x01\x03\x05\x06][\x02\x04\x06\x07]"
_BOUNDARY_VALUES = [bytes(4), b"\xff\xff", b"\xff" * 4, b"\xff\xff\xff\x7f", b"\r\n"]
_REPLACEMENTS = st.binary(max_size=4) | st.sampled_from(_BOUNDARY_VALUES)


@st.composite
def mutate_bytes(draw, content, anchor_pattern=rb"(?s).", max_offset=64):
    """Overwrite, insert or delete bytes of `content` at 1 to 4 positions, and sometimes truncate the result.

    Each position is at most `max_offset` bytes after the start of a match of `anchor_pattern`.
    """
    anchors = [match.start() for match in re.finditer(anchor_pattern, content)]
    mutated = bytearray(content)
    for _ in range(draw(st.integers(1, 4))):
        position = draw(st.sampled_from(anchors)) + draw(st.integers(0, max_offset))
        replacement = draw(_REPLACEMENTS)
        replaced_length = draw(st.sampled_from([len(replacement)] * 4 + [0, 7]))
        mutated[position : position + replaced_length] = replacement
    truncated_length = draw(st.sampled_from([None] * 7 + [draw(st.integers(0, len(content)))]))
    return bytes(mutated[:truncated_length])
