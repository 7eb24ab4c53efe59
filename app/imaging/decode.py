"""Decode an image file into the pixels that a viewer would display, within a memory limit."""

import contextlib
import functools
import math
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from facespace.app.errors import RequestError
from facespace.app.imaging.colour import SrgbConverter, build_srgb_converter
from facespace.app.imaging.decoder_cost import check_decode_limit
from facespace.app.imaging.formats import translate_decoder_errors
from facespace.app.imaging.frames import FrameLoader
from facespace.app.imaging.header import ImageHeader
from facespace.app.imaging.orientation import Box, Region, read_orientation, to_stored_region
from facespace.app.imaging.pixels import convert_region
from facespace.app.limits import MAX_DECODE_BYTES, MAX_PIXELS
from facespace.core.arrays import UInt8Array
from facespace.core.errors import InvalidTrainingDataError

# Images that need more memory than this are decoded serially, which bounds the threads of a caller that has no budget.
_SERIAL_DECODE_BYTES = MAX_DECODE_BYTES // 4
_SERIAL_DECODE_LOCK = threading.Lock()


def configure_pillow() -> None:
    """Set Pillow's global options for the service and the CLI.

    The library does not call this function, because the importing program owns Pillow's settings.
    """
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    # Suppress the warning about that limit, and the warnings that quote an image's corrupt metadata.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # glibc retains freed blocks of up to 32 MB, so with Pillow's default of 16 MB the memory of a large image would
    # never be returned to the operating system.
    Image.core.set_block_size(128 << 20)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class DecodedImage:
    """The pixels of a source image in display orientation, possibly downscaled or cropped.

    Point p (x + iy) in `image` corresponds to `origin + reduction * p` in the displayed source image.
    `width` and `height` are the dimensions of the displayed source image, not of `image`.
    """

    image: Image.Image
    reduction: int
    origin: complex
    width: int
    height: int

    @property
    def display_size(self) -> tuple[int, int]:
        return self.width, self.height

    def to_grey_array(self) -> UInt8Array:
        """Return a mode L `image` as a read-only (height, width) array."""
        return np.asarray(self.image)


class SourceImage:
    """An input image that is decoded on demand.

    `source` is either the bytes of a file, whose header is parsed and checked against the limits at once, or a Pillow
    image, which is never modified. With `cache_frames`, each resolution is decoded once, however many regions are
    cropped from it. Decoding a file raises `too_many_pixels` if it would need more than `max_bytes` of memory.
    """

    def __init__(
        self, source: bytes | Image.Image, *, cache_frames: bool = False, max_bytes: int = MAX_DECODE_BYTES
    ) -> None:
        self.source = source
        self.max_bytes = min(max_bytes, MAX_DECODE_BYTES)
        self._frames: FrameLoader | Image.Image
        if isinstance(source, bytes):
            self._content = source
            self._frames = FrameLoader(source, cache_frames=cache_frames)
            self.header = self._frames.header
        else:
            self._content = b""
            self._frames = source
            self.header = ImageHeader(source.mode, source.size, source.info)
        self.stored_size = self.header.size  # before EXIF orientation is applied

    @functools.cached_property
    def page_count(self) -> int:
        """The number of pages or animation frames in the file. Only the first is decoded."""
        return self.header.count_pages(self._content)

    @functools.cached_property
    def srgb_converter(self) -> SrgbConverter | None:
        """The conversion from the image's colour space that `decode` applies, or None if it needs none."""
        return build_srgb_converter(self.header.mode, self.header.info, self._content)

    def select_reduction(self, max_reduction: float) -> int:
        """Return the downscaling factor (1, 2, 4 or 8) that `decode` uses for `max_reduction`."""
        return self.header.select_reduction(max_reduction)

    def estimate_decode_bytes(self, mode: str, max_reduction: float = 1, region_area: float = math.inf) -> int:
        """Return the peak memory of `decode` and of using its result, for a region of `region_area` pixels."""
        reduction = self.select_reduction(max_reduction)
        return self.header.estimate_decode_bytes(mode, reduction, region_area, is_cached=self._is_shared(reduction))

    def decode(self, mode: str, max_reduction: float = 1, *, region: Region | None = None) -> DecodedImage:
        """Decode the first frame into a new sRGB image in `mode` (L or RGB), downscaled by at most `max_reduction`.

        `region` limits the result to a rectangle of the displayed image. For a colour JPEG, L is the stored luma,
        without colour conversion, which needs no chroma to be decoded.
        """
        extent = region[1] - region[0] if region else complex(math.inf, math.inf)
        required_bytes = self.estimate_decode_bytes(mode, max_reduction, abs(extent.real * extent.imag))
        if self._content:
            check_decode_limit(required_bytes, self.max_bytes)
        reduction = self.select_reduction(max_reduction)
        is_serial = self.header.full_decode_bytes > _SERIAL_DECODE_BYTES
        with _SERIAL_DECODE_LOCK if is_serial else contextlib.nullcontext():
            frame = self._load_frame(mode, reduction)
            # The decoded size of a HEIC can differ from the size in its header.
            size = self.stored_size if self.header.is_reducible or self.header.aperture else frame.size
            stored_region = to_stored_region(region, read_orientation(frame), size, reduction)
            with translate_decoder_errors():
                image = self._extract_box(frame, mode, stored_region.box)
            is_shared = image is frame and self._is_shared(reduction)
            del frame
            if stored_region.transpose is not None:
                image = image.transpose(stored_region.transpose)
            elif is_shared:
                image = image.copy()
        image.info = {}
        return DecodedImage(image, reduction, stored_region.origin, *stored_region.display_size)

    def _is_shared(self, reduction: int) -> bool:
        """Return whether the frame at `reduction` outlives a call of `decode`."""
        return isinstance(self._frames, Image.Image) or self._frames.is_cached(reduction)

    def _load_frame(self, mode: str, reduction: int) -> Image.Image:
        if isinstance(self._frames, FrameLoader):
            return self._frames.load_frame(mode, reduction)
        with translate_decoder_errors():
            self._frames.load()
        return self._frames

    def _extract_box(self, frame: Image.Image, mode: str, box: Box) -> Image.Image:
        """Return `box`, in square pixels within the aperture of `frame`, in `mode`."""
        is_luma = self.header.get_frame_mode(mode) != self.header.mode
        srgb_converter = None if is_luma else self.srgb_converter
        if mode == "L" and srgb_converter and srgb_converter.preserves_greys:
            srgb_converter = None  # The conversion would take 20 ms per megapixel, and barely change the result.
        if not self.header.aperture:
            return convert_region(frame, mode, box, srgb_converter)
        left, top, right, bottom = box
        frame_box, exact_box = self.header.aperture.to_frame_box(box)
        image = convert_region(frame, mode, frame_box, srgb_converter)
        return image.resize((right - left, bottom - top), Image.Resampling.BICUBIC, exact_box)


def read_grey_image(path: Path) -> UInt8Array:
    """Return the image at `path` as a (height, width) greyscale array, or raise `InvalidTrainingDataError`."""
    try:
        return np.array(SourceImage(path.read_bytes()).decode("L").image)
    except (RequestError, OSError) as error:
        raise InvalidTrainingDataError(f"{path}: {error}") from error
