"""Rotates the pixels of BMP, GIF and PNM files, which are lossless and have no orientation tag."""

import io
import re
from typing import Any

from PIL import Image

from facespace.app.imaging.formats import open_image
from facespace.app.imaging.upright.errors import make_loss_error

_BMP_V4_HEADER_BYTES = 108
_BMP_DEFAULT_COLOUR_SPACES = (b"BGRs", b" niW")  # sRGB, and the system's default
_GIF_EXTENSION_NAMES = {b"!\xff\x0bXMP DataXMP": "XMP data", b"!\xff\x0bICCRGBG1012": "colour profile"}
_PNM_HEADER_TOKEN_PATTERN = re.compile(rb"#[^\r\n]*|[^\s#]+")
_PNM_MAX_VALUES = {"L": 255, "RGB": 255, "I": 65535, "F": 1}  # By mode, the last header field that Pillow writes.


def rotate_bmp(content: bytes, rotation: int) -> bytes:
    """Return the BMP file `content` rotated clockwise by `rotation` degrees."""
    frame = open_image(content)
    if frame.mode == "RGBA":
        raise make_loss_error("its alpha channel")
    header = content[14:]
    has_colour_space = int.from_bytes(header[:4], "little") >= _BMP_V4_HEADER_BYTES and any(header[56:108])
    if has_colour_space and header[56:60] not in _BMP_DEFAULT_COLOUR_SPACES:
        raise make_loss_error("its colour profile")
    dpi = frame.info.get("dpi", (0, 0))
    return _encode_rotated(frame, rotation, dpi=dpi if rotation == 180 else dpi[::-1])


def rotate_gif(content: bytes, rotation: int) -> bytes:
    """Return the single-frame GIF file `content` rotated clockwise by `rotation` degrees."""
    if lost_names := [name for signature, name in _GIF_EXTENSION_NAMES.items() if signature in content]:
        raise make_loss_error(f"its {' and '.join(lost_names)}")
    return _encode_rotated(open_image(content), rotation, optimize=False)


def rotate_pnm(content: bytes, rotation: int) -> bytes:
    """Return the PNM file `content` rotated clockwise by `rotation` degrees, with the comments of its header."""
    frame = open_image(content)
    comments = []
    fields = []
    for match in _PNM_HEADER_TOKEN_PATTERN.finditer(content):
        if match[0].startswith(b"#"):
            comments.append(match[0] + b"\n")
        else:
            fields.append(match[0])
        if len(fields) == (3 if frame.mode == "1" else 4):
            break
    if frame.mode != "1" and abs(float(fields[-1])) != _PNM_MAX_VALUES.get(frame.mode):
        raise make_loss_error(f"its sample range of 0 to {fields[-1].decode()}")
    magic_number, _, body = _encode_rotated(frame, rotation).partition(b"\n")
    return b"".join([magic_number, b"\n", *comments, body])


def _encode_rotated(frame: Image.Image, rotation: int, **save_options: Any) -> bytes:
    buffer = io.BytesIO()
    frame.rotate(-rotation, expand=True).save(buffer, frame.format, **save_options)
    return buffer.getvalue()
