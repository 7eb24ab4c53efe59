"""Rotates a WebP by setting its EXIF orientation. The compressed pixels are copied."""

import struct

from facespace.app.imaging.formats import open_image
from facespace.app.imaging.upright import tags

_CHUNK_HEADER = struct.Struct("<4sI")
_FILE_HEADER_BYTES = 12
_EXIF_FLAG = 0x08
_ALPHA_FLAG = 0x10


def rotate_webp(content: bytes, rotation: int) -> bytes:
    """Return the WebP file `content` rotated clockwise by `rotation` degrees."""
    end = _CHUNK_HEADER.size + _CHUNK_HEADER.unpack_from(content)[1]
    chunks = _parse_chunks(content[_FILE_HEADER_BYTES:end])
    if chunks[0][0] != b"VP8X":  # Only the extended format has metadata.
        frame = open_image(content)
        canvas_size = b"".join((length - 1).to_bytes(3, "little") for length in frame.size)
        chunks.insert(0, (b"VP8X", struct.pack("<I", _ALPHA_FLAG if frame.mode == "RGBA" else 0) + canvas_size))
    names = [name for name, _ in chunks]
    if b"EXIF" not in names:
        chunks.insert(names.index(b"XMP ") if b"XMP " in names else len(names), (b"EXIF", tags.EMPTY_EXIF))
    exif = next(payload for name, payload in chunks if name == b"EXIF").removeprefix(tags.EXIF_PREFIX)
    orientation = tags.rotate_orientation(tags.read_orientation(exif), rotation)
    body = b"WEBP"
    for name, payload in chunks:
        match name:
            case b"VP8X":
                payload = bytes([payload[0] | _EXIF_FLAG]) + payload[1:]
            case b"EXIF":
                payload = payload.removesuffix(exif) + tags.set_orientation(exif, orientation)
            case b"XMP ":
                payload = tags.set_xmp_orientation(payload, orientation)
        body += _pack_chunk(name, payload)
    return _pack_chunk(b"RIFF", body) + content[end:]


def _parse_chunks(body: bytes) -> list[tuple[bytes, bytes]]:
    """Return the (name, payload) pairs in `body`."""
    chunks = []
    offset = 0
    while offset < len(body):
        name, size = _CHUNK_HEADER.unpack_from(body, offset)
        offset += _CHUNK_HEADER.size
        chunks.append((name, body[offset : offset + size]))
        offset += size + size % 2
    return chunks


def _pack_chunk(name: bytes, payload: bytes) -> bytes:
    return _CHUNK_HEADER.pack(name, len(payload)) + payload + bytes(len(payload) % 2)
