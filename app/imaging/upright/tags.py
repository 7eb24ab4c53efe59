"""Edits the orientation tags of XMP, and of a TIFF structure, which is either a TIFF file or a block of EXIF data."""

import io
import re
import struct
from dataclasses import dataclass
from typing import Literal

from PIL import ExifTags, TiffImagePlugin

from facespace.app.imaging.upright.errors import make_loss_error

EXIF_PREFIX = b"Exif\0\0"
EMPTY_EXIF = b"MM\0*" + struct.pack(">IHI", 8, 0, 0)  # A header, and a directory with no entries.

# In each cycle, an EXIF orientation displays the previous one rotated 90 degrees clockwise. The second is mirrored.
_ORIENTATION_CYCLES = ((1, 6, 3, 8), (2, 7, 4, 5))
_BIGTIFF_VERSIONS = (b"+\0", b"\0+")
_SHORT_TYPE = 3
_XMP_ORIENTATION_PATTERN = re.compile(rb"""(\btiff:Orientation\s*(?:=\s*["']|>)\s*)[1-8]""")


@dataclass(frozen=True)
class Directory:
    """An image file directory (IFD) of a TIFF structure. All offsets are from the start of that structure."""

    byte_order: Literal["<", ">"]
    is_bigtiff: bool
    entry_offsets: list[tuple[int, int]]  # (tag, offset of its entry), in file order
    link_offset: int  # The offset of the pointer to the next directory.

    @classmethod
    def parse(cls, tiff: bytes, link_offset: int | None = None) -> Directory:
        """Parse the directory that the pointer at `link_offset` refers to, which by default is the first one."""
        byte_order: Literal["<", ">"] = "<" if tiff.startswith(b"II") else ">"
        is_bigtiff = tiff[2:4] in _BIGTIFF_VERSIONS
        pointer = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
        count = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
        entry_size = 4 + 2 * pointer.size
        (start,) = pointer.unpack_from(tiff, pointer.size if link_offset is None else link_offset)
        first_entry = start + count.size
        end = first_entry + entry_size * count.unpack_from(tiff, start)[0]
        offsets = range(first_entry, end, entry_size)
        entry_offsets = [(struct.unpack_from(f"{byte_order}H", tiff, offset)[0], offset) for offset in offsets]
        return cls(byte_order, is_bigtiff, entry_offsets, end)

    def pack_orientation(self, orientation: int) -> bytes:
        """Return a directory entry for `orientation`."""
        entry_format = self.byte_order + ("HHQH6x" if self.is_bigtiff else "HHIH2x")
        return struct.pack(entry_format, ExifTags.Base.Orientation, _SHORT_TYPE, 1, orientation)


def rotate_orientation(orientation: int, rotation: int) -> int:
    """Return the EXIF orientation that displays as `orientation` does, rotated clockwise by `rotation` degrees."""
    cycle = next(cycle for cycle in _ORIENTATION_CYCLES if orientation in cycle)
    return cycle[(cycle.index(orientation) + rotation // 90) % 4]


def rotate_tiff(content: bytes, rotation: int) -> bytes:
    """Return the TIFF file `content` rotated clockwise by `rotation` degrees."""
    orientation = rotate_orientation(read_orientation(content), rotation)
    return set_xmp_orientation(set_orientation(content, orientation), orientation)


def read_orientation(tiff: bytes) -> int:
    """Return the orientation in the TIFF structure `tiff`, or 1 if it is missing or out of range."""
    try:
        directory = TiffImagePlugin.ImageFileDirectory_v2(tiff[: 16 if tiff[2:4] in _BIGTIFF_VERSIONS else 8])
        stream = io.BytesIO(tiff)
        stream.seek(directory.next)
        directory.load(stream)
        orientation = int(directory.get(ExifTags.Base.Orientation, 1))
    except Exception as error:  # Pillow raises many exception types for corrupt metadata.
        raise make_loss_error("its EXIF data, which is corrupt") from error
    return orientation if 1 <= orientation <= 8 else 1


def set_orientation(tiff: bytes, orientation: int) -> bytes:
    """Return `tiff` with `orientation`. No existing byte moves, so the offsets in maker notes remain valid.

    If the tag is missing, an extended copy of the first directory is appended. Otherwise the length does not change.
    """
    directory = Directory.parse(tiff)
    entry = directory.pack_orientation(orientation)
    result = bytearray(tiff)
    for edited_directory in (directory, *_parse_thumbnail_directory(tiff, directory)):
        for tag, offset in edited_directory.entry_offsets:
            if tag == ExifTags.Base.Orientation:
                result[offset : offset + len(entry)] = entry
    if ExifTags.Base.Orientation not in dict(directory.entry_offsets):
        entries = [(tag, tiff[offset : offset + len(entry)]) for tag, offset in directory.entry_offsets]
        entries = sorted([*entries, (ExifTags.Base.Orientation, entry)], key=lambda item: item[0])
        pointer = struct.Struct(directory.byte_order + ("Q" if directory.is_bigtiff else "I"))
        result += bytes(len(result) % 2)  # A directory starts at an even offset.
        pointer.pack_into(result, pointer.size, len(result))
        result += struct.pack(directory.byte_order + ("Q" if directory.is_bigtiff else "H"), len(entries))
        result += b"".join(entry_bytes for _, entry_bytes in entries)
        result += tiff[directory.link_offset : directory.link_offset + pointer.size].ljust(pointer.size, b"\0")
    return bytes(result)


def set_xmp_orientation(content: bytes, orientation: int) -> bytes:
    """Return `content` with each `tiff:Orientation` property set to `orientation`. The length does not change."""
    return _XMP_ORIENTATION_PATTERN.sub(lambda match: b"%b%d" % (match[1], orientation), content)


def _parse_thumbnail_directory(tiff: bytes, first_directory: Directory) -> list[Directory]:
    """Return the second directory, which describes the thumbnail, or an empty list if it is missing or corrupt."""
    if not any(tiff[first_directory.link_offset :][: 8 if first_directory.is_bigtiff else 4]):
        return []
    try:
        directory = Directory.parse(tiff, first_directory.link_offset)
    except struct.error:
        return []
    return [directory] if directory.link_offset <= len(tiff) else []
