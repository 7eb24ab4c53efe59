"""Rotates a JPEG by setting its EXIF orientation. The scans and any trailing gain map or video are copied."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from facespace.app.imaging.upright import tags
from facespace.app.imaging.upright.errors import make_loss_error

_APP0 = 0xE0
_APP1 = 0xE1
_APP2 = 0xE2
_START_OF_SCAN = 0xDA
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # Matches the markers that have a length.
_MAX_SEGMENT_BYTES = 0xFFFF
_MPF_PREFIX = b"MPF\0"
_MPF_ENTRY_TAG = 0xB002
_MPF_ENTRY_BYTES = 16


class _Segment(NamedTuple):
    marker: int
    start: int  # The offset of the marker.
    end: int
    payload: bytes


def rotate_jpeg(content: bytes, rotation: int) -> bytes:
    """Return the JPEG file `content` rotated clockwise by `rotation` degrees."""
    segments = list(_iterate_segments(content))
    exif_segments = _filter_segments(segments, _APP1, tags.EXIF_PREFIX)
    if exif_segments:
        _, start, end, payload = exif_segments[0]
    else:
        start = end = next(segment.start for segment in segments if segment.marker != _APP0)  # JFIF must be first.
        payload = b""
    exif = payload.removeprefix(tags.EXIF_PREFIX) or tags.EMPTY_EXIF
    orientation = tags.rotate_orientation(tags.read_orientation(exif), rotation)
    payload = tags.EXIF_PREFIX + tags.set_orientation(exif, orientation)
    segment_length = 2 + len(payload)
    growth = 2 + segment_length - (end - start)
    if segment_length > _MAX_SEGMENT_BYTES or (growth and len(exif_segments) > 1):
        raise make_loss_error("part of its EXIF data, which has no space for an orientation tag")
    result = bytearray(content)
    header_end = segments[-1].start
    result[:header_end] = tags.set_xmp_orientation(content[:header_end], orientation)
    for segment in _filter_segments(segments, _APP2, _MPF_PREFIX):
        _update_picture_index(result, segment, growth, growth if start > segment.start else 0)
    result[start:end] = struct.pack(">BBH", 0xFF, _APP1, segment_length) + payload
    return bytes(result)


def _iterate_segments(content: bytes) -> Iterator[_Segment]:
    """Yield the segments up to and including the header of the first scan."""
    end = 0
    while match := _MARKER_PATTERN.search(content, end):
        end = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        yield _Segment(match[0][1], match.start(), end, content[match.end() + 2 : end])
        if match[0][1] == _START_OF_SCAN:
            return


def _filter_segments(segments: list[_Segment], marker: int, prefix: bytes) -> list[_Segment]:
    return [segment for segment in segments if segment.marker == marker and segment.payload.startswith(prefix)]


def _update_picture_index(content: bytearray, segment: _Segment, size_change: int, offset_change: int) -> None:
    """In the multi-picture index `segment`, adjust the size of the first picture and the offsets of the others."""
    if not size_change:
        return
    tiff = segment.payload.removeprefix(_MPF_PREFIX)
    directory = tags.Directory.parse(tiff)
    pair = struct.Struct(f"{directory.byte_order}II")
    if tag_offset := dict(directory.entry_offsets).get(_MPF_ENTRY_TAG):
        table_bytes, table_offset = pair.unpack_from(tiff, tag_offset + 4)
        for entry_offset in range(table_offset, table_offset + table_bytes, _MPF_ENTRY_BYTES):
            size, offset = pair.unpack_from(tiff, entry_offset + 4)
            values = (size + size_change, 0) if entry_offset == table_offset else (size, offset + offset_change)
            pair.pack_into(content, segment.end - len(tiff) + entry_offset + 4, *values)
