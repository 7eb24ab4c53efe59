"""Read the parts of a PNG's, GIF's or TIFF's structure that Pillow does not expose. No pixel data is decoded."""

import contextlib
import io
import struct
from collections.abc import Iterator

from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
GIF_IMAGE_LABEL = 0x2C
_GIF_EXTENSION_INTRODUCER = 0x21
_GIF_TRAILER = 0x3B
_TIFF_AUXILIARY_FLAGS = 0b101  # bits of NewSubfileType that mark a thumbnail or a transparency mask
_MAX_TIFF_DIRECTORY_BYTES = 4 << 20  # bounds the time to count pages; sufficient for about 15,000


def iterate_png_chunks(content: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start offset and end offset of each chunk. The chunk's data starts 8 bytes after its start."""
    offset = len(PNG_SIGNATURE)
    while offset + 8 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        yield chunk_type, offset, offset + 12 + length
        offset += 12 + length


def iterate_gif_blocks(content: bytes) -> Iterator[tuple[int, int]]:
    """Yield the label and start offset of each extension and image, up to the trailer or a truncation."""
    with contextlib.suppress(IndexError):
        offset = 13 + _compute_gif_palette_bytes(content[10])
        while (introducer := content[offset]) != _GIF_TRAILER:
            if introducer == GIF_IMAGE_LABEL:
                yield GIF_IMAGE_LABEL, offset
                offset += 11 + _compute_gif_palette_bytes(content[offset + 9])
            elif introducer == _GIF_EXTENSION_INTRODUCER:
                yield content[offset + 1], offset
                offset += 2
            else:  # Decoders skip padding between blocks.
                offset += 1
                continue
            while length := content[offset]:
                offset += 1 + length
            offset += 1


def read_tiff_directory(
    content: bytes, offset: int | None = None
) -> tuple[TiffImagePlugin.ImageFileDirectory_v2, range]:
    """Return the tag directory at `offset`, by default the first one, and the byte range of its entries."""
    header_length = 16 if b"+" in content[2:4] else 8
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[:header_length])
    stream = io.BytesIO(content)
    start = stream.seek(tags.next if offset is None else offset)
    tags.load(stream)
    return tags, range(start, stream.tell())


def count_tiff_pages(content: bytes) -> int:
    """Return the number of images in a TIFF, excluding thumbnails and masks."""
    page_count = 0
    directory_bytes = 0
    visited_offsets = {0}
    offset = None
    # A corrupt directory ends the chain, as it does in a viewer.
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        while offset not in visited_offsets and directory_bytes < _MAX_TIFF_DIRECTORY_BYTES:
            tags, byte_range = read_tiff_directory(content, offset)
            if Tag.ImageWidth not in tags:
                break
            page_count += not tags.get(Tag.NewSubfileType, 0) & _TIFF_AUXILIARY_FLAGS
            directory_bytes += max(len(byte_range), 12 * len(tags), 128)
            visited_offsets.add(byte_range.start)
            offset = tags.next
    return max(page_count, 1)


def _compute_gif_palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0
