"""The visible rectangle of a frame and the shape of its pixels, for the files that declare either."""

import math
import struct
from dataclasses import dataclass

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from facespace.app.imaging.boxes import read_primary_properties
from facespace.app.imaging.orientation import MIN_AXIS_SWAP_ORIENTATION, Box

# Ratios of a pixel's longer side to its shorter side. A lower one is rounding error, and a higher one is bad metadata.
_MIN_PIXEL_ELONGATION = 1.03
_MAX_PIXEL_ELONGATION = 4.5
_KERNEL_RADIUS_PX = 2  # of bicubic interpolation

type _FloatBox = tuple[float, float, float, float]


@dataclass(frozen=True)
class Aperture:
    """The visible `box` of a stored frame, which is displayed at `size`, in square pixels and before orientation."""

    box: Box
    size: tuple[int, int]

    def to_frame_box(self, box: Box) -> tuple[Box, _FloatBox]:
        """Return the frame pixels that are needed to resample `box`, and the exact bounds of `box` relative to them."""
        left, top, right, bottom = self.box
        x_start, x_stop, exact_left, exact_right = _to_frame_span(box[0], box[2], self.size[0], left, right)
        y_start, y_stop, exact_top, exact_bottom = _to_frame_span(box[1], box[3], self.size[1], top, bottom)
        return (x_start, y_start, x_stop, y_stop), (exact_left, exact_top, exact_right, exact_bottom)


def read_aperture(frame: Image.Image, content: bytes) -> Aperture | None:
    """Return the aperture of the unloaded `frame` of the file `content`, or None if it is displayed as stored.

    The axis with the lower resolution is stretched, so no detail is lost.
    """
    full_box = (0, 0, *frame.size)
    property_boxes = read_primary_properties(content) if frame.format in ("AVIF", "HEIF") else []
    properties = {box.name: box.payload for box in property_boxes}
    # libheif applies the clean aperture itself.
    box = (frame.format == "AVIF" and _parse_clean_aperture(properties.get(b"clap"), frame.size)) or full_box
    aspect_ratio = _read_pixel_aspect_ratio(frame, properties)
    if not _MIN_PIXEL_ELONGATION <= max(aspect_ratio, 1 / aspect_ratio) <= _MAX_PIXEL_ELONGATION:
        aspect_ratio = 1
    if box == full_box and aspect_ratio == 1:
        return None
    left, top, right, bottom = box
    return Aperture(box, (round((right - left) * max(aspect_ratio, 1)), round((bottom - top) / min(aspect_ratio, 1))))


def _read_pixel_aspect_ratio(frame: Image.Image, properties: dict[bytes, bytes]) -> float:
    """Return the width of a pixel of `frame` divided by its height, or 1 if that is unknown.

    The unitless densities of JPEG and PNG are ignored, because video tools write them inverted.
    """
    x_resolution, y_resolution = frame.info.get("dpi") or frame.info.get("resolution") or (1, 1)
    if b"pasp" in properties:
        y_resolution = int.from_bytes(properties[b"pasp"][:4])
        x_resolution = int.from_bytes(properties[b"pasp"][4:8])
    try:
        aspect_ratio = float(y_resolution) / float(x_resolution)
    except TypeError, ValueError, ZeroDivisionError:
        return 1
    if not 0 < aspect_ratio < math.inf:
        return 1
    # Pillow returns TIFF and HEIC frames already oriented, whereas the metadata describes the stored axes.
    if isinstance(frame, TiffImagePlugin.TiffImageFile):
        has_swapped_axes = frame.tag_v2.get(Tag.Orientation) in range(MIN_AXIS_SWAP_ORIENTATION, 9)
    else:
        has_swapped_axes = frame.format == "HEIF" and int.from_bytes(properties.get(b"irot", b"")) % 2 == 1
    return 1 / aspect_ratio if has_swapped_axes else aspect_ratio


def _parse_clean_aperture(payload: bytes | None, size: tuple[int, int]) -> Box | None:
    """Return the rectangle of a `clap` box (ISO 14496-12, 12.1.4), or None if it is not within a frame of `size`."""
    if payload is None or len(payload) != 32:
        return None
    fractions = list(struct.iter_unpack(">iI", payload))
    if not all(denominator for _, denominator in fractions):
        return None
    width, height, x_offset, y_offset = (numerator / denominator for numerator, denominator in fractions)
    left = math.floor((size[0] - width) / 2 + x_offset)
    top = math.floor((size[1] - height) / 2 + y_offset)
    right = left + round(width)
    bottom = top + round(height)
    return (left, top, right, bottom) if 0 <= left < right <= size[0] and 0 <= top < bottom <= size[1] else None


def _to_frame_span(
    start: int, stop: int, length: int, frame_start: int, frame_stop: int
) -> tuple[int, int, float, float]:
    """Map the range `start`..`stop` of an axis of `length` pixels onto the range `frame_start`..`frame_stop`."""
    exact_start, exact_stop = (frame_start + index * (frame_stop - frame_start) / length for index in (start, stop))
    padded_start = max(math.floor(exact_start) - _KERNEL_RADIUS_PX, frame_start)
    padded_stop = min(math.ceil(exact_stop) + _KERNEL_RADIUS_PX, frame_stop)
    return padded_start, padded_stop, exact_start - padded_start, exact_stop - padded_start
