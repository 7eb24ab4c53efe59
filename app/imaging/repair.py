"""Repair the defects that make Pillow reject a file although they affect no pixel."""

import contextlib
import io
import math
import re
import zlib

from PIL import Image, JpegImagePlugin, PngImagePlugin

from facespace.app.imaging.containers import PNG_SIGNATURE, iterate_png_chunks
from facespace.app.imaging.decoder_cost import check_decode_limit, estimate_decoder_bytes
from facespace.app.imaging.formats import (
    JPEG_END_MARKER,
    JPEG_SIGNATURE,
    has_multiple_scans,
    is_reducible,
    open_image,
    translate_decoder_errors,
)

_JPEG_SCAN_TERMINATOR = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # matches any marker that ends a scan
_JPEG_FILLER = b"".join(bytes(range(1, 255, 5)) + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))


def repair_file(content: bytes) -> bytes | None:
    """Return a repaired copy of the file `content`, or None if no repair applies or pixel data is missing."""
    if content.startswith(PNG_SIGNATURE):
        return _strip_compressed_metadata(content)
    return _append_end_marker(content) if content.startswith(JPEG_SIGNATURE) else None


def estimate_repair_bytes(frame: Image.Image, content: bytes) -> int:
    """Return the peak memory of `repair_file` for the unloaded `frame` of `content`, or 0 if it decodes nothing."""
    if not isinstance(frame, JpegImagePlugin.JpegImageFile) or content.endswith(JPEG_END_MARKER):
        return 0
    frame_bytes = 4 * math.prod(frame.size) // (64 if _can_check_reduced(frame, content) else 1)
    return estimate_decoder_bytes(frame, content) + frame_bytes + 2 * len(content)


def _can_check_reduced(frame: JpegImagePlugin.JpegImageFile, content: bytes) -> bool:
    """A single scan includes the mean of every block, so 1/8 scale suffices. A later scan may add only fine detail."""
    return is_reducible(frame, content) and not has_multiple_scans(frame, content)


def _append_end_marker(content: bytes) -> bytes | None:
    """Return the JPEG `content` with its missing end-of-image marker, or None if it has one or is truncated.

    Some phones omit the marker from panoramas, and may append vendor data. Once the marker is present, libjpeg also
    accepts a truncated file and fills in the missing pixels. The file is therefore decoded with and without filler
    bytes before the marker: only a decoder that runs out of data reads the filler, and the two results then differ.
    """
    frame = open_image(content)
    assert isinstance(frame, JpegImagePlugin.JpegImageFile)
    assert frame.fp
    if has_multiple_scans(frame, content):
        end_offset = content.find(JPEG_END_MARKER, frame.fp.tell())
    else:
        terminator = _JPEG_SCAN_TERMINATOR.search(content, frame.fp.tell())
        end_offset = terminator.start() if terminator else -1
    if end_offset >= 0 and content.startswith(JPEG_END_MARKER, end_offset):
        return None
    image_data = content[:end_offset] if end_offset >= 0 else content
    use_reduction = _can_check_reduced(frame, content)
    check_decode_limit(estimate_repair_bytes(frame, content))

    def compute_histogram(suffix: bytes) -> list[int]:
        with translate_decoder_errors():
            image = open_image(image_data + suffix)
            if use_reduction:
                image.draft(None, (1, 1))
            return image.histogram()

    is_complete = compute_histogram(JPEG_END_MARKER) == compute_histogram(_JPEG_FILLER + JPEG_END_MARKER)
    return image_data + JPEG_END_MARKER if is_complete else None


def _strip_compressed_metadata(content: bytes) -> bytes | None:
    """Return the PNG `content` without its iTXt, zTXt and oversized iCCP chunks, or None if it has none.

    Pillow rejects a PNG whose text or profile inflates to over 1 MB, as Photoshop's XMP can, and that limit is global.
    """
    output = io.BytesIO()
    copy_start = 0
    for chunk_type, start, end in iterate_png_chunks(content):
        if chunk_type in (b"iTXt", b"zTXt") or (chunk_type == b"iCCP" and _exceeds_inflate_limit(content, start)):
            output.write(content[copy_start:start])
            copy_start = end
    return output.getvalue() + content[copy_start:] if copy_start else None


def _exceeds_inflate_limit(content: bytes, chunk_offset: int) -> bool:
    decompressor = zlib.decompressobj()
    data_offset = content.find(0, chunk_offset + 8) + 2
    with contextlib.suppress(zlib.error):
        decompressor.decompress(memoryview(content)[data_offset:], PngImagePlugin.MAX_TEXT_CHUNK)
    return not decompressor.eof
