"""EXIF orientation, and the mapping from a rectangle of the displayed image to the stored frame."""

import math
from dataclasses import dataclass

from PIL import ExifTags, Image

type Box = tuple[int, int, int, int]  # left, top, right, bottom
type Region = tuple[complex, complex]  # top-left and bottom-right corners, in pixels of the displayed image

MIN_AXIS_SWAP_ORIENTATION = 5  # EXIF orientations 5 to 8 swap width and height
# EXIF orientation -> (transpose that displays the image, stored x axis is reversed, stored y axis is reversed).
_ORIENTATION_TRANSFORMS = {
    1: (None, False, False),
    2: (Image.Transpose.FLIP_LEFT_RIGHT, True, False),
    3: (Image.Transpose.ROTATE_180, True, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, True),
    5: (Image.Transpose.TRANSPOSE, False, False),
    6: (Image.Transpose.ROTATE_270, False, True),
    7: (Image.Transpose.TRANSVERSE, True, True),
    8: (Image.Transpose.ROTATE_90, True, False),
}


@dataclass(frozen=True)
class StoredRegion:
    """The pixels of a stored frame that cover a region of the displayed image."""

    box: Box  # in the stored frame, after reduction
    transpose: Image.Transpose | None  # converts the pixels of `box` to display orientation
    origin: complex  # top-left corner of the transposed pixels in the displayed image
    display_size: tuple[int, int]  # of the complete image, at full resolution


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, from 1 to 8.

    XMP is ignored, as in browsers, so `getexif` is not used. Pillow orients TIFF and HEIC frames on loading.
    """
    try:
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))
        orientation = int(exif.get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers display an image with corrupt EXIF in its stored orientation.
        return 1
    return orientation if orientation in _ORIENTATION_TRANSFORMS else 1


def to_stored_region(region: Region | None, orientation: int, size: tuple[int, int], reduction: int) -> StoredRegion:
    """Map `region`, or the complete image for None, to a frame of stored `size` that is downscaled by `reduction`."""
    spans = [(corner.real, corner.imag) for corner in region or (0j, complex(max(size), max(size)))]
    transpose, *reversed_axes = _ORIENTATION_TRANSFORMS[orientation]
    # As a slice step, this converts a pair between display order and stored order.
    axis_order = -1 if orientation >= MIN_AXIS_SWAP_ORIENTATION else 1
    starts, ends = (coordinates[::axis_order] for coordinates in spans)
    (left, right, origin_x), (top, bottom, origin_y) = (
        _to_stored_span(start, end, length, is_reversed, reduction)
        for start, end, length, is_reversed in zip(starts, ends, size, reversed_axes, strict=True)
    )
    width, height = size[::axis_order]
    origin = complex(*(origin_x, origin_y)[::axis_order])
    return StoredRegion((left, top, right, bottom), transpose, origin, (width, height))


def _to_stored_span(start: float, end: float, length: int, is_reversed: bool, reduction: int) -> tuple[int, int, int]:
    """Convert the display coordinates `start` and `end`, along an axis of `length`, to indices of the stored frame.

    Return the start and stop of the range that covers them, at least one pixel long, and that range's display origin.
    """
    # The size of a downscaled JPEG is rounded up to an integer, and reversing an axis moves the excess to the start.
    frame_length = math.ceil(length / reduction)
    origin = (length - reduction * frame_length) * is_reversed
    start_index = min(max(math.floor((start - origin) / reduction), 0), frame_length - 1)
    stop_index = max(min(math.ceil((end - origin) / reduction), frame_length), start_index + 1)
    display_origin = origin + reduction * start_index
    if is_reversed:
        return frame_length - stop_index, frame_length - start_index, display_origin
    return start_index, stop_index, display_origin
