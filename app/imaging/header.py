"""The properties of an image that are known before any pixel is decoded."""

import math
from dataclasses import dataclass
from typing import Any, Self

from PIL import Image

from facespace.app.imaging import containers, decoder_cost, formats, repair
from facespace.app.imaging.aperture import Aperture, read_aperture

# Memory per pixel of a decoded image by mode, including derived data: an array and a pyramid for L, one copy for RGB.
_WORKING_BYTES_PER_PIXEL = {"L": 10 / 3, "RGB": 8}
# An image that needs more memory than this to decode at full resolution may take a second.
_SLOW_DECODE_BYTES = 64 << 20


@dataclass(frozen=True)
class ImageHeader:
    """The header of the first frame of a file, or the equivalent properties of a Pillow image."""

    mode: str
    frame_size: tuple[int, int]
    info: dict[Any, Any]  # Pillow's metadata
    file_format: str | None = None
    frame_count: int = 1  # excludes the frames that `count_pages` finds by reading the complete file
    aperture: Aperture | None = None
    is_reducible: bool = False  # whether the decoder can downscale by 2, 4 or 8
    has_slow_decoder: bool = False
    decoder_bytes: int = 0  # the decoder's peak memory, excluding the frame
    repair_bytes: int = 0  # the peak memory of a repair, if the file might need one

    @classmethod
    def from_file(cls, frame: Image.Image, content: bytes) -> Self:
        """Return the header of the file `content`, from its opened but unloaded `frame`."""
        with formats.translate_decoder_errors():
            aperture = read_aperture(frame, content)
            return cls(
                frame.mode,
                frame.size,
                frame.info,
                frame.format,
                # The additional images of an MPO file are previews, gain maps and depth maps.
                frame_count=1 if frame.format in ("MPO", "TIFF", "GIF") else getattr(frame, "n_frames", 1),
                aperture=aperture,
                is_reducible=formats.is_reducible(frame, content) and not aperture,
                has_slow_decoder=decoder_cost.has_slow_decoder(frame, content),
                decoder_bytes=decoder_cost.estimate_decoder_bytes(frame, content),
                repair_bytes=repair.estimate_repair_bytes(frame, content),
            )

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in square pixels, after the aperture and before EXIF orientation are applied."""
        return self.aperture.size if self.aperture else self.frame_size

    @property
    def full_decode_bytes(self) -> int:
        """The memory of the decoder and of the frame at full resolution."""
        return self.decoder_bytes + math.prod(self.frame_size) * decoder_cost.get_bytes_per_pixel(self.mode)

    @property
    def is_slow_to_decode(self) -> bool:
        return self.has_slow_decoder or self.full_decode_bytes > _SLOW_DECODE_BYTES

    def count_pages(self, content: bytes) -> int:
        """Return the number of pages or animation frames in the file `content`."""
        if self.file_format == "TIFF":
            return containers.count_tiff_pages(content)
        if self.file_format == "GIF":
            return sum(label == containers.GIF_IMAGE_LABEL for label, _ in containers.iterate_gif_blocks(content))
        return self.frame_count

    def select_reduction(self, max_reduction: float) -> int:
        """Return the largest downscaling factor (1, 2, 4 or 8), at most `max_reduction`, that the decoder supports."""
        if not self.is_reducible:
            return 1
        return 1 << int(math.log2(max(1, min(max_reduction, 8, *self.size))))

    def get_frame_mode(self, mode: str) -> str:
        """Return the mode of the frame that is loaded for output in `mode`. Greyscale needs only a JPEG's luma."""
        return mode if self.is_reducible and self.mode == "RGB" else self.mode

    def estimate_decode_bytes(self, mode: str, reduction: int, region_area: float, *, is_cached: bool) -> int:
        """Return the peak memory to decode and use `region_area` full-resolution pixels in `mode` at `reduction`.

        `is_cached` is whether the frame stays in memory after the conversion to `mode`.
        """
        frame_pixels = math.prod(math.ceil(side / reduction) for side in self.frame_size)
        frame_bytes = frame_pixels * decoder_cost.get_bytes_per_pixel(self.get_frame_mode(mode))
        output_pixels = min(math.prod(self.size), region_area) / reduction**2
        working_bytes = output_pixels * _WORKING_BYTES_PER_PIXEL[mode]
        converted_bytes = output_pixels * decoder_cost.get_bytes_per_pixel(mode) * (2 if self.aperture else 1)
        overhead_bytes = max(self.decoder_bytes, working_bytes if is_cached else converted_bytes)
        return round(max(frame_bytes + overhead_bytes, working_bytes))
