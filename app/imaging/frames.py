"""Load the first frame of an image file, repairing the file if necessary, and cache it."""

import math

from PIL import Image, ImageFile

from facespace.app.errors import RequestError
from facespace.app.imaging.formats import lift_pillow_limit, open_image, translate_decoder_errors
from facespace.app.imaging.header import ImageHeader
from facespace.app.imaging.repair import repair_file

# Above this pixel count, a frame is never cached, and the colour of a JPEG is decoded at half resolution.
LARGE_IMAGE_PIXELS = 64_000_000
# Frames of up to this pixel count are cached by default, so that colour after greyscale needs no second decode.
_MAX_CACHED_PIXELS = 25_000_000


class FrameLoader:
    """Loads frames from the file `content`, whose header is parsed and checked against the pixel limit at once.

    A JPEG's frames are cached only with `cache_frames`, since each step decodes it in a different mode or resolution.
    """

    def __init__(self, content: bytes, *, cache_frames: bool) -> None:
        self._content = content
        self._is_repaired = False
        self._cache: dict[tuple[str, int], Image.Image] = {}
        try:
            frame = open_image(content)
        except RequestError as error:
            self._repair_content(error)
            frame = open_image(self._content)
        self._unloaded_frame: ImageFile.ImageFile | None = frame
        self.header = ImageHeader.from_file(frame, self._content)
        default_max_pixels = 0 if self.header.is_reducible else _MAX_CACHED_PIXELS
        self._max_cached_pixels = LARGE_IMAGE_PIXELS if cache_frames else default_max_pixels

    def is_cached(self, reduction: int) -> bool:
        """Return whether this loader retains the frames that it loads at `reduction`."""
        return math.prod(self.header.frame_size) <= self._max_cached_pixels * reduction**2

    def load_frame(self, mode: str, reduction: int) -> Image.Image:
        """Return the frame in stored orientation, for output in `mode`. A cached frame must not be modified."""
        cache_key = (self.header.get_frame_mode(mode), reduction)
        if cache_key in self._cache:
            return self._cache[cache_key]
        try:
            frame = self._decode_frame(mode, reduction)
        except RequestError as error:
            self._repair_content(error)
            frame = self._decode_frame(mode, reduction)
        if self.is_cached(reduction):
            self._cache[cache_key] = frame
        return frame

    def _decode_frame(self, mode: str, reduction: int) -> Image.Image:
        frame = self._unloaded_frame or open_image(self._content)
        self._unloaded_frame = None
        if self.header.is_reducible:
            # libjpeg is faster if it receives the complete file in one block.
            frame.decodermaxblock = len(self._content)
            frame.draft(mode, (frame.width // reduction, frame.height // reduction))
        # The AVIF decoder accepts only half of Pillow's limit.
        required_limit = 2 * math.prod(frame.size) if frame.format == "AVIF" else 0
        try:
            with translate_decoder_errors(), lift_pillow_limit(required_limit):
                frame.load()
        except RequestError:
            frame.close()  # The traceback references the frame, so its pixels must be freed explicitly.
            raise
        # A copy does not reference the decoder of an animation, which retains its buffers for the next frame.
        return frame.copy() if self.header.frame_count > 1 and frame.format != "PNG" else frame

    def _repair_content(self, error: RequestError) -> None:
        """Repair a file whose defect affects no pixel, at most once. Otherwise raise `error`."""
        if error.code != "unreadable_image" or self._is_repaired:
            raise error
        self._is_repaired = True
        repaired_content = repair_file(self._content)
        if not repaired_content:
            raise error
        self._content = repaired_content
