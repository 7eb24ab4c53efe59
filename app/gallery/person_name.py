"""Validation and normalisation of person names."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

MAX_NAME_LENGTH = 256

_BLANK_CATEGORIES = ("Z", "M", "Cc", "Cf")  # Separators, marks, control and format characters.
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"  # The Hangul fillers and the blank Braille pattern.


def _normalise_name(name: str) -> str:
    """Return `name` in NFC, so that composed and decomposed accents compare equal. Nothing else is changed."""
    if "\0" in name:
        raise ValueError("a name cannot contain a NUL character")
    name = unicodedata.normalize("NFC", name)
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a name has at most {MAX_NAME_LENGTH} characters")
    return name


def _validate_new_name(name: str) -> str:
    if "\N{REPLACEMENT CHARACTER}" in name:
        raise ValueError("a name cannot contain U+FFFD, which indicates a decoding error; send it as UTF-8")
    if all(unicodedata.category(char).startswith(_BLANK_CATEGORIES) or char in _BLANK_LETTERS for char in name):
        raise ValueError("a name needs a visible character")
    return name


StoredPersonName = Annotated[
    str,
    Field(min_length=1, max_length=4 * MAX_NAME_LENGTH, description=f"Text of up to {MAX_NAME_LENGTH} characters."),
    AfterValidator(_normalise_name),
]
"""A name used for lookup. It may have been stored by an earlier release, whose validation was less strict."""

PersonName = Annotated[StoredPersonName, AfterValidator(_validate_new_name)]
