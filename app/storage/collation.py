"""Search and sort keys for person names, computed in Python so that SQLite and PostgreSQL agree in any locale.

The keys are stored, and recomputed by every migration, so a change here requires a revision in migrations/versions.
"""

import re
import unicodedata

# Lengths in characters of up to 4 bytes. Both keys must fit in one PostgreSQL index row of 2,704 bytes.
_MAX_SEARCH_KEY_LENGTH = 512
_MAX_SORT_KEY_LENGTH = 128
# ASCII replacements for characters that have no Unicode decomposition.
_ASCII_REPLACEMENTS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ŧ": "t", "æ": "ae", "œ": "oe", "þ": "th"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
)


def make_search_key(name: str) -> str:
    """Case-fold `name`, collapse its whitespace, and remove its accents, control and format characters."""
    text = " ".join(unicodedata.normalize("NFKD", name).casefold().translate(_ASCII_REPLACEMENTS).split())
    base_characters = (
        character
        for character in text
        if not unicodedata.combining(character) and unicodedata.category(character) not in ("Cc", "Cf")
    )
    return "".join(base_characters)[:_MAX_SEARCH_KEY_LENGTH]


def make_sort_key(name: str) -> str:
    """Return a natural sort key: each number in `name` is prefixed with its digit count, so 2 sorts before 10."""

    def prefix_digit_count(match: re.Match[str]) -> str:
        digits = str(int(match[0]))
        return f"{len(digits):03}{digits}"

    return re.sub(r"\d+", prefix_digit_count, make_search_key(name))[:_MAX_SORT_KEY_LENGTH]
