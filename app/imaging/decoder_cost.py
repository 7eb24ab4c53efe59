"""Estimate the memory and speed of each format's decoder from a file's header."""

import math
import re
import struct

from PIL import Image, JpegImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from facespace.app.errors import make_decode_limit_error
from facespace.app.imaging.boxes import find_box
from facespace.app.imaging.formats import has_multiple_scans
from facespace.app.limits import MAX_DECODE_BYTES

_PHOTOMETRIC_YCBCR = 6  # a value of the TIFF tag PhotometricInterpretation
_SLOW_JPEG2000_PIXELS = 500_000
_SLOW_GIF_BYTES = 4 << 20  # The frames of a GIF are counted in Python.

# Markers of a JPEG 2000 codestream (ISO 15444-1, annex A).
_J2K_SOC = b"\xff\x4f"
_J2K_COD = 0xFF52
_J2K_COC = 0xFF53
_J2K_SOT = 0xFF90
_J2K_SOD = 0xFF93
_J2K_MAX_SEGMENTS = 200_000  # bounds the time to read the headers
# OpenJPEG's memory use, rounded up.
_J2K_BYTES_PER_SAMPLE = 6
_J2K_BYTES_PER_CODE_BLOCK = 1000
_J2K_BYTES_PER_TILE = 16_000


def check_decode_limit(required_bytes: int, max_bytes: int = MAX_DECODE_BYTES) -> None:
    """Raise `too_many_pixels` if `required_bytes` exceeds `max_bytes`."""
    if required_bytes > max_bytes:
        raise make_decode_limit_error(required_bytes, max_bytes)


def get_bytes_per_pixel(mode: str) -> int:
    """Return the size in bytes of one pixel of `mode` in Pillow's internal storage."""
    if mode in ("1", "L", "P"):
        return 1
    return 2 if mode.startswith("I;16") else 4


def has_slow_decoder(frame: Image.Image, content: bytes) -> bool:
    """Return whether the unloaded `frame` of `content` may take far longer to read than a PNG of the same size."""
    if frame.format == "JPEG2000":
        return math.prod(frame.size) > _SLOW_JPEG2000_PIXELS
    return _is_decoded_in_python(frame) or (frame.format == "GIF" and len(content) > _SLOW_GIF_BYTES)


def estimate_decoder_bytes(frame: Image.Image, content: bytes) -> int:
    """Return the decoder's peak memory in bytes, excluding the output frame.

    `frame` must have been opened from `content`, and not yet loaded.
    """
    pixel_count = math.prod(frame.size)
    band_count = len(frame.getbands())
    if isinstance(frame, JpegImagePlugin.JpegImageFile):
        if not has_multiple_scans(frame, content):
            return 0
        # libjpeg buffers every DCT coefficient, regardless of the reduction.
        sampling_factors = [horizontal * vertical for _, horizontal, vertical, _ in frame.layer]
        return 2 * pixel_count * sum(sampling_factors) // max(*sampling_factors, 1)
    if isinstance(frame, TiffImagePlugin.TiffImageFile):
        return _estimate_tiff_decoder_bytes(frame)
    if frame.format == "JPEG2000":
        offset = 0 if content.startswith(_J2K_SOC) else find_box(content, b"jp2c").payload_start
        return _estimate_jpeg2000_decoder_bytes(memoryview(content)[offset:]) + len(content)
    if frame.format == "WEBP":
        # The decoder allocates two canvases, a copy of one canvas, and two copies of the file.
        return 12 * pixel_count + 2 * len(content)
    if frame.format == "AVIF":
        # The decoder allocates the planes, the interleaved pixels, and a copy of the interleaved pixels.
        bytes_per_pixel = _estimate_av1_bytes_per_pixel(content, band_count) + 2 * max(band_count, 3)
        return int(bytes_per_pixel * pixel_count) + 2 * len(content)
    if frame.format == "HEIF":
        # The decoder allocates the planes, the interleaved pixels, and intermediate buffers.
        samples_per_pixel = {420: 1.5, 422: 2}.get(frame.info.get("chroma", 0), 3) + (band_count == 4) + band_count
        is_8_bit = frame.info.get("bit_depth", 8) <= 8
        bytes_per_pixel = samples_per_pixel + 1 if is_8_bit else 2 * samples_per_pixel + band_count
        return int(bytes_per_pixel * pixel_count) + 2 * len(content)
    return 2 * pixel_count * get_bytes_per_pixel(frame.mode) if _is_decoded_in_python(frame) else 0


def _is_decoded_in_python(frame: Image.Image) -> bool:
    """Return whether `frame` needs a pure-Python decoder: run-length BMP, or PNM in ASCII or of unusual bit depth."""
    return any(tile.codec_name in Image.DECODERS for tile in getattr(frame, "tile", ()))


def _estimate_av1_bytes_per_pixel(content: bytes, band_count: int) -> float:
    """Return the bytes per pixel of the decoder's planes, as the maximum over the `av1C` boxes in `content`."""
    estimates = [
        (2 if flags & 0x40 else 1) * ((1.5 if flags & 0x04 else 2 if flags & 0x08 else 3) + (band_count == 4))
        for (flags,) in re.findall(rb"(?s)av1C\x81.(.)", content)
    ]
    return max(estimates, default=8)


def _estimate_tiff_decoder_bytes(frame: TiffImagePlugin.TiffImageFile) -> int:
    """Return the size of libtiff's strip or tile buffer, plus the copy that Pillow makes to orient the frame.

    One strip or tile can be as large as the image, or larger.
    """
    tags = frame.tag_v2
    copy_bytes = math.prod(frame.size) * get_bytes_per_pixel(frame.mode) * (tags.get(Tag.Orientation, 1) != 1)
    if tags.get(Tag.Compression, 1) == 1:  # Pillow reads uncompressed data without libtiff.
        return int(copy_bytes)
    width = tags[Tag.ImageWidth]
    height = tags[Tag.ImageLength]
    row_count = tags.get(Tag.TileLength) or min(tags.get(Tag.RowsPerStrip) or height, height)
    bits_per_pixel = max(tags.get(Tag.BitsPerSample, (1,))) * tags.get(Tag.SamplesPerPixel, 1)
    if tags.get(Tag.PhotometricInterpretation) == _PHOTOMETRIC_YCBCR:
        bits_per_pixel += 32  # libtiff converts YCbCr through an RGBA buffer.
    return int(copy_bytes + int(tags.get(Tag.TileWidth) or width) * int(row_count) * bits_per_pixel // 8)


def _estimate_jpeg2000_decoder_bytes(codestream: memoryview) -> int:
    """Return OpenJPEG's memory for the samples and code blocks of one tile, and for the parameters of every tile."""
    right, bottom, left, top, tile_width, tile_height, _, _, band_count = struct.unpack_from(">8IH", codestream, 8)
    tile_count = math.ceil(right / tile_width) * math.ceil(bottom / tile_height)
    tile_samples = min(tile_width, right - left) * min(tile_height, bottom - top) * band_count
    bytes_per_sample = _J2K_BYTES_PER_SAMPLE + _J2K_BYTES_PER_CODE_BLOCK * _read_code_block_density(codestream)
    return int(tile_samples * bytes_per_sample + tile_count * _J2K_BYTES_PER_TILE)


def _read_code_block_density(codestream: memoryview) -> float:
    """Return the highest number of code blocks per sample that the main header or any tile header declares."""
    max_density = 0.0
    offset = len(_J2K_SOC)
    tile_end = 0
    for _ in range(_J2K_MAX_SEGMENTS):
        if offset + 4 > len(codestream):
            return max_density
        marker, length = struct.unpack_from(">HH", codestream, offset)
        segment = codestream[offset + 4 : offset + 2 + length]
        if marker == _J2K_SOT:
            tile_end = offset + (int.from_bytes(segment[2:6]) or len(codestream))
        elif marker in (_J2K_COD, _J2K_COC):
            level_count, width_code, height_code, _, _, *precinct_codes = segment[5 if marker == _J2K_COD else 2 :]
            density = 0.0
            # Each resolution level has a quarter of the samples of the next, and a precinct limits its code blocks.
            for level, precinct_code in enumerate(reversed(precinct_codes or [0xFF] * (level_count + 1))):
                log2_width = min(width_code + 2, (precinct_code & 15) - 1)
                log2_height = min(height_code + 2, (precinct_code >> 4) - 1)
                density += 0.5 ** (2 * level + log2_width + log2_height)
            max_density = max(max_density, density)
        offset = max(tile_end, offset + 2) if marker == _J2K_SOD else offset + 2 + length
    return 1  # The remaining headers are unread, so assume the smallest code blocks.
