"""Rotates an image file upright without loss.

The modules of this package edit the bytes that define the orientation and copy all others. Pillow cannot do that: it
encodes pixels again, drops the data that it does not know, and moves maker notes, which breaks their offsets.
"""

from collections.abc import Callable

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.formats import open_image, translate_decoder_errors
from facespace.app.imaging.upright import bitmaps, heif, jpeg, png, tags, webp
from facespace.app.imaging.upright.errors import make_loss_error

_ROTATE_FUNCTIONS: dict[str | None, Callable[[bytes, int], bytes]] = {
    "JPEG": jpeg.rotate_jpeg,
    "MPO": jpeg.rotate_jpeg,
    "TIFF": tags.rotate_tiff,
    "WEBP": webp.rotate_webp,
    "HEIF": heif.rotate_heif,
    "AVIF": heif.rotate_heif,
    "PNG": png.rotate_png,
    "BMP": bitmaps.rotate_bmp,
    "GIF": bitmaps.rotate_gif,
    "PPM": bitmaps.rotate_pnm,
}


def rotate_file_upright(content: bytes, rotation: int) -> bytes:
    """Return the file `content` rotated clockwise by `rotation`, which is 0, 90, 180 or 270 degrees.

    Raise `RequestError` with the code `unsupported_format` if the rotation would lose pixels or metadata.
    """
    if not rotation:
        return content
    frame = open_image(content)
    # `open_image` reports the format of an icon that contains a PNG as PNG.
    if frame.format == "ICO" or (frame.format == "PNG" and not content.startswith(png.SIGNATURE)):
        raise make_loss_error("the icon's other sizes")
    if frame.format not in _ROTATE_FUNCTIONS:
        raise make_loss_error(f"the original {frame.format} encoding and its metadata")
    with translate_decoder_errors():
        if SourceImage(content).page_count > 1:
            raise make_loss_error("the orientation of all but the first of its several pages or frames")
        return _ROTATE_FUNCTIONS[frame.format](content, rotation)
