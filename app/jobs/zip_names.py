"""Decoding of zip entry names, and inference of person names from them. Ambiguous input raises an error."""

import contextlib
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from facespace.app.gallery.options import INNERMOST, PersonFrom
from facespace.app.limits import IMAGE_SUFFIXES, is_system_name
from facespace.core.errors import FacespaceError, Option

_UTF8_FLAG = 1 << 11
_UTF8_SYSTEMS = (3, 19)  # Unix and macOS use UTF-8 file names, but their zip tools do not set `_UTF8_FLAG`.
_UNICODE_PATH_FIELD_ID = 0x7075  # The Unicode Path extra field (APPNOTE 4.6.9).
_UNDECODED_BYTE_PATTERN = re.compile("[\udc80-\udcff]")
# In Shift-JIS, a backslash after a non-ASCII byte may be the second byte of a character instead of a separator.
_AMBIGUOUS_BACKSLASH_PATTERN = re.compile("[\udc80-\udcff]\\\\")
_DATE_PATTERN = re.compile(r"(19|20)\d\d([-_. ]\d\d?){0,2}")

type _DirectoryParts = tuple[str, ...]


@dataclass(frozen=True)
class NamingOptions:
    person_from: PersonFrom = "folder"
    person_depth: int | None = None  # The depth of the person directories, where 1 is the outermost.
    name_encoding: str | None = None

    @property
    def infers_person_depth(self) -> bool:
        return self.person_from == "folder" and not self.person_depth


def decode_entry_name(info: zipfile.ZipInfo, naming: NamingOptions) -> str:
    """Return the name of `info`, with the backslashes that some Windows tools write replaced by slashes.

    Bytes in an unknown encoding are returned as surrogate escapes.
    """
    name = info.orig_filename if info.flag_bits & _UTF8_FLAG else _decode_legacy_name(info, naming.name_encoding)
    if naming.person_from != "none" and _AMBIGUOUS_BACKSLASH_PATTERN.search(name):
        raise _make_unknown_encoding_error()
    return name.partition("\0")[0].replace("\\", "/")


def escape_undecoded_bytes(name: str) -> str:
    """Percent-encode the surrogate escapes in `name`, so that it can be stored and displayed."""
    return _UNDECODED_BYTE_PATTERN.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def is_system_file(name: str) -> bool:
    return any(is_system_name(part) for part in name.split("/") if part not in (".", ".."))


def is_image_candidate(name: str) -> bool:
    return not is_system_file(name) and (name.lower().endswith(IMAGE_SUFFIXES) or "." not in name.rpartition("/")[2])


def infer_person_names(entry_names: Sequence[str], naming: NamingOptions) -> list[str | None]:
    """Return the person name, or None, for each of `entry_names`.

    System files are assigned a person too, so that erasing that person also deletes their import results.
    """
    image_names = {name for name in entry_names if is_image_candidate(name)}
    person_names: list[str | None] = [None] * len(entry_names)
    if naming.person_from == "filename":
        filenames = (name.rpartition("/")[2].removeprefix("._") for name in entry_names)
        person_names = [filename.rpartition(".")[0] or filename for filename in filenames]
    elif naming.person_from == "folder":
        depth = naming.person_depth or infer_person_depth(image_names)
        index = INNERMOST if depth == INNERMOST else depth - 1
        person_names = [
            parts[index] if len(parts) >= abs(depth) else None for parts in map(_split_directories, entry_names)
        ]
    for entry_name, person_name in zip(entry_names, person_names, strict=True):
        if entry_name in image_names and _UNDECODED_BYTE_PATTERN.search(person_name or ""):
            raise _make_unknown_encoding_error()
    return [None if _UNDECODED_BYTE_PATTERN.search(name or "") else name for name in person_names]


def _decode_legacy_name(info: zipfile.ZipInfo, encoding: str | None) -> str:
    """Decode a name that lacks `_UTF8_FLAG`, preferring its Unicode Path extra field to `encoding`."""
    raw_name = info.orig_filename.encode("cp437")  # Reverse the default decoding of `zipfile`.
    extra_data = info.extra
    while len(extra_data) >= 4:
        field_id, field_size = struct.unpack_from("<HH", extra_data)
        field_data = extra_data[4 : 4 + field_size]
        extra_data = extra_data[4 + field_size :]
        if field_id == _UNICODE_PATH_FIELD_ID and field_data[:5] == struct.pack("<BI", 1, zlib.crc32(raw_name)):
            with contextlib.suppress(UnicodeError):
                return field_data[5:].decode()
    try:
        return raw_name.decode(encoding or ("utf-8" if info.create_system in _UTF8_SYSTEMS else "ascii"))
    except UnicodeError:
        if encoding:
            raise FacespaceError(
                t"the zip's names are not in {encoding}; set another {Option('name_encoding')}"
            ) from None
        return raw_name.decode("ascii", "surrogateescape")


def _make_unknown_encoding_error() -> FacespaceError:
    return FacespaceError(
        t"the zip does not declare the encoding of its names; recreate it with UTF-8 names, or set "
        t"{Option('name_encoding')} to that of the computer that created it, "
        t"such as cp850 (Western Europe), cp437 (USA), cp932 (Japan) or utf-8"
    )


def _split_directories(name: str) -> _DirectoryParts:
    return tuple(part for part in name.split("/")[:-1] if part and not is_system_name(part))


def infer_person_depth(image_names: Iterable[str]) -> int:
    """Return the first depth, counted from 1, at which the directories of `image_names` differ. Raise if ambiguous.

    If the names at that depth are all dates, they may be one person's albums. If they have subdirectories, they may be
    departments that contain people, unless all subdirectories are dates, or every candidate directly contains images
    and at least one has no subdirectory.
    """
    directories = set(map(_split_directories, image_names)) - {()}
    if not directories:
        return 1
    first_parts = min(directories)
    last_parts = max(directories)
    part_pairs = enumerate(zip(first_parts, last_parts, strict=False))
    prefix_length = next((index for index, (left, right) in part_pairs if left != right), len(first_parts))
    # A directory that contains both images and all the other directories is itself the candidate.
    level = min(prefix_length, len(first_parts) - 1)
    # Maps each candidate to its subdirectories, and to "" if it directly contains images.
    children_by_candidate = defaultdict[str, set[str]](set)
    for parts in directories:
        children_by_candidate[parts[level]].add(parts[level + 1] if len(parts) > level + 1 else "")
    child_sets = list(children_by_candidate.values())
    subdirectories = set[str]().union(*child_sets) - {""}
    if not subdirectories:
        is_ambiguous = level > 0 and all(map(_DATE_PATTERN.fullmatch, children_by_candidate))
    else:
        has_flat_layout = {""} in child_sets and all("" in children for children in child_sets)
        is_ambiguous = not (has_flat_layout or all(map(_DATE_PATTERN.fullmatch, subdirectories)))
    if is_ambiguous:
        depths = f"{level + 1} and {level + 2}" if subdirectories else f"{level} and {level + 1}"
        raise FacespaceError(
            t"the directories at depths {depths} could both be people; set {Option('person_depth')}, "
            t"which for Team/Ann/Beach/1.jpg is 2"
        )
    return level + 1
