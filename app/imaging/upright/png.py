"""Rotates a PNG and copies its metadata chunks.

The pixels are rotated, because many programs ignore a PNG's EXIF orientation. Only if Pillow would change the bit depth
is that orientation set instead.
"""

import io
import struct
import zlib
from collections.abc import Iterator

from PIL import Image

from facespace.app.imaging.containers import iterate_png_chunks
from facespace.app.imaging.formats import open_image
from facespace.app.imaging.orientation import MIN_AXIS_SWAP_ORIENTATION, to_stored_region
from facespace.app.imaging.upright import tags

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHUNK_HEADER = struct.Struct(">I4s")
_CRC_BYTES = 4
_BIT_DEPTH_OFFSET = 24
_PALETTE_COLOUR_TYPE = 3
_EXACT_GREY_FORMATS = ((1, 0), (16, 0))  # The (bit depth, colour type) pairs that Pillow retains, besides 8-bit ones.

type _Chunk = tuple[bytes, bytes]  # name, payload


def rotate_png(content: bytes, rotation: int) -> bytes:
    """Return the PNG file `content` rotated clockwise by `rotation` degrees."""
    chunks = list(_iterate_chunks(content))
    trailer = content[len(SIGNATURE) + sum(_CHUNK_HEADER.size + len(payload) + _CRC_BYTES for _, payload in chunks) :]
    exif = dict(chunks).get(b"eXIf", tags.EMPTY_EXIF).removeprefix(tags.EXIF_PREFIX)
    orientation = tags.rotate_orientation(tags.read_orientation(exif), rotation)
    bit_depth, colour_type = content[_BIT_DEPTH_OFFSET : _BIT_DEPTH_OFFSET + 2]
    if bit_depth == 8 or colour_type == _PALETTE_COLOUR_TYPE or (bit_depth, colour_type) in _EXACT_GREY_FORMATS:
        chunks = _replace_pixels(chunks, _encode_oriented_pixels(content, orientation, bit_depth), orientation)
        orientation = 1
    elif b"eXIf" not in dict(chunks):
        chunks.insert(1, (b"eXIf", exif))
    parts = [SIGNATURE]
    for name, payload in chunks:
        if name == b"eXIf":
            payload = tags.set_orientation(exif, orientation)
        elif name == b"iTXt":
            payload = tags.set_xmp_orientation(payload, orientation)
        parts += [_CHUNK_HEADER.pack(len(payload), name), payload, zlib.crc32(name + payload).to_bytes(_CRC_BYTES)]
    return b"".join(parts) + trailer


def _iterate_chunks(content: bytes) -> Iterator[_Chunk]:
    for name, start, end in iterate_png_chunks(content):
        yield name, content[start + _CHUNK_HEADER.size : end - _CRC_BYTES]
        if name == b"IEND":
            return


def _encode_oriented_pixels(content: bytes, orientation: int, bit_depth: int) -> list[_Chunk]:
    """Return the chunks of a PNG that has the pixels of `content`, transposed as `orientation` displays them."""
    image: Image.Image = open_image(content)
    transpose = to_stored_region(None, orientation, image.size, 1).transpose
    image = image.copy() if transpose is None else image.transpose(transpose)
    image.info = {}
    buffer = io.BytesIO()
    image.save(buffer, "PNG", bits=bit_depth)
    return list(_iterate_chunks(buffer.getvalue()))


def _replace_pixels(chunks: list[_Chunk], new_chunks: list[_Chunk], orientation: int) -> list[_Chunk]:
    """Return `chunks` with the header and the pixel data of `new_chunks`."""
    pixel_chunks = [chunk for chunk in new_chunks if chunk[0] == b"IDAT"]
    result = [new_chunks[0]]
    for name, payload in chunks[1:]:
        if name == b"IDAT":
            result += pixel_chunks
            pixel_chunks = []
        elif name == b"pHYs" and orientation >= MIN_AXIS_SWAP_ORIENTATION:
            result.append((name, payload[4:8] + payload[:4] + payload[8:]))
        elif name != b"iDOT":  # This chunk is Apple's index of offsets into the previous pixel data.
            result.append((name, payload))
    return result
