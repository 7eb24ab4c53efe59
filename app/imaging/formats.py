"""Open an image file in a supported format, or raise an error that names its format or variant."""

import contextlib
import io
import math
import struct
import threading
from collections.abc import Iterator

from PIL import BmpImagePlugin, IcoImagePlugin, Image, ImageFile, JpegImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from facespace.app.errors import RequestError
from facespace.app.imaging import containers
from facespace.app.limits import MAX_PIXELS
from facespace.core.errors import FacespaceError

SUPPORTED_FORMATS = "JPEG, JPEG 2000, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF, PNM or ICO"

JPEG_SIGNATURE = b"\xff\xd8\xff"
_GZIP_SIGNATURE = b"\x1f\x8b"
_ICO_SIGNATURE = b"\0\0\1\0"
_BIG_ENDIAN_BIGTIFF_SIGNATURE = b"MM\0+"
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_UNSUPPORTED_SIGNATURES = {
    "a JPEG XL image": (b"\xff\x0a", b"\0\0\0\x0cJXL "),
    "a PDF document": (b"%PDF-",),
}
_MAX_ICON_PIXELS = 1 << 20  # limit for a bitmap in an ICO file; the format specifies at most 256 pixels per side

JPEG_END_MARKER = b"\xff\xd9"
_JPEG_SCAN_MARKER = b"\xff\xda"
_JPEG_FRAME_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_JPEG_LOSSLESS_MARKERS = (0xC3, 0xC7, 0xCB, 0xCF)
_GIF_CONTROL_LABEL = 0xF9
_GIF_DISPOSAL_BITS = 0b11000  # set by the disposal methods that replace a frame

# Values of the TIFF tag PhotometricInterpretation.
_PHOTOMETRIC_WHITE_IS_ZERO = 0
_PHOTOMETRIC_RAW_VALUES = (32803, 34892)
_TIFF_SAMPLE_FORMATS = {1: "unsigned", 2: "signed", 3: "float"}


_PILLOW_LIMIT_LOCK = threading.Lock()

Image.init()
_PLUGINS = {
    name: Image.OPEN[name] for name in ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "PPM", "ICO", "GIF", "JPEG2000")
}
with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)
    _PLUGINS["HEIF"] = Image.OPEN["HEIF"]


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Open the file `content` like `Image.open`, but enforce `MAX_PIXELS` instead of Pillow's global limit.

    No large pixel data is decoded.
    """
    header = content[:16]
    openers = [opener for opener, accept in _PLUGINS.values() if accept and accept(header)]
    if not openers:
        for format_name, signatures in _UNSUPPORTED_SIGNATURES.items():
            if header.startswith(signatures):
                raise _make_unsupported_variant_error(format_name)
        if header[4:8] == b"ftyp" and header[8:12] in _HEIC_BRANDS:
            detail = "HEIC requires facespace's `heic` extra; install it, or send a JPEG"
        elif header.startswith(_GZIP_SIGNATURE):
            detail = "the file is gzip-compressed; decompress it, and send the image"
        else:
            detail = f"this is not a {SUPPORTED_FORMATS} file; send the content of one, not a file name or a raw file"
        raise RequestError("unsupported_format", detail)
    with translate_decoder_errors():
        if header.startswith(_ICO_SIGNATURE) and (png_content := _extract_png_from_icon(content)):
            return open_image(png_content)
        if header[:4] in TiffImagePlugin.PREFIXES:
            return _enforce_pixel_limit(_open_tiff(content))
        if header.startswith(JPEG_SIGNATURE):
            _, bit_depth, pixel_count = _read_jpeg_frame_header(content)
            if bit_depth in (12, 14, 16):
                raise _make_unsupported_variant_error(f"a {bit_depth}-bit JPEG")
            with lift_pillow_limit(pixel_count):
                return _enforce_pixel_limit(openers[0](io.BytesIO(content), ""))
        if header.startswith(b"GIF"):
            content = _disable_first_disposal(content)
        for opener in openers[:-1]:  # AVIF and HEIC share a signature, so two openers can match.
            with contextlib.suppress(SyntaxError):
                return _enforce_pixel_limit(opener(io.BytesIO(content), ""))
        return _enforce_pixel_limit(openers[-1](io.BytesIO(content), ""))


@contextlib.contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert Pillow's exceptions to a `RequestError` with the code `too_many_pixels` or `unreadable_image`."""
    try:
        yield
    except FacespaceError:
        raise
    except Image.DecompressionBombError as error:
        detail = f"the image exceeds the limit of {MAX_PIXELS // 10**6} megapixels; send a smaller one"
        raise RequestError("too_many_pixels", detail) from error
    except Exception as error:  # Pillow's decoders raise many exception types for corrupt files.
        detail = "the image file is truncated or corrupt; send the complete file"
        raise RequestError("unreadable_image", detail) from error


@contextlib.contextmanager
def lift_pillow_limit(pixel_count: int) -> Iterator[None]:
    """Raise Pillow's global pixel limit to `pixel_count`, at most `MAX_PIXELS`, for the duration of the block.

    Pillow has no limit per image, and its default rejects a 200-megapixel photo. The global is changed only if it is
    too low, which it never is after `configure_pillow`.
    """
    pixel_count = min(pixel_count, MAX_PIXELS)
    with _PILLOW_LIMIT_LOCK:
        previous_limit = Image.MAX_IMAGE_PIXELS
        if previous_limit is not None and previous_limit < pixel_count:
            Image.MAX_IMAGE_PIXELS = pixel_count
            try:
                yield
            finally:
                Image.MAX_IMAGE_PIXELS = previous_limit
            return
    yield


def is_reducible(frame: Image.Image, content: bytes) -> bool:
    """Return whether `frame`, from the file `content`, is a lossy JPEG, which decodes faster at a reduced scale."""
    if not isinstance(frame, JpegImagePlugin.JpegImageFile):
        return False
    return bool(frame.quantization) and _read_jpeg_frame_header(content)[0] not in _JPEG_LOSSLESS_MARKERS


def has_multiple_scans(frame: JpegImagePlugin.JpegImageFile, content: bytes) -> bool:
    """Return whether the JPEG is progressive, or its first scan omits a channel.

    Pillow has read to the end of the first scan header, whose length depends on the scan's channel count.
    """
    assert frame.fp
    if "progressive" in frame.info:
        return True
    return not content.startswith(_JPEG_SCAN_MARKER, frame.fp.tell() - 8 - 2 * frame.layers)


def _enforce_pixel_limit(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    if math.prod(image.size) > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _make_unsupported_variant_error(variant: str) -> RequestError:
    detail = f"the file is {variant}, which is not supported; export it as a standard JPEG or PNG"
    return RequestError("unsupported_format", detail)


def _extract_png_from_icon(content: bytes) -> bytes | None:
    """Return the PNG embedded in an ICO file, or None if it embeds a bitmap of acceptable size.

    Pillow decodes an icon on opening it, regardless of the actual size of the embedded image.
    """
    embedded_content = content[IcoImagePlugin.IcoFile(io.BytesIO(content)).entry[0].offset :]
    if embedded_content.startswith(containers.PNG_SIGNATURE):
        return embedded_content
    # The transparency mask doubles the height of the bitmap.
    if math.prod(BmpImagePlugin.DibImageFile(io.BytesIO(embedded_content)).size) > 2 * _MAX_ICON_PIXELS:
        raise _make_unsupported_variant_error("an icon with an oversized bitmap")
    return None


def _read_jpeg_frame_header(content: bytes) -> tuple[int, int, int]:
    """Return the frame marker, bit depth and pixel count of a JPEG, or zeros if its first scan has no frame header."""
    offset = 2
    # Decoders skip stray bytes between segments.
    while (offset := content.index(0xFF, offset)) and (marker := content[offset + 1]) != _JPEG_SCAN_MARKER[1]:
        if marker in _JPEG_FRAME_MARKERS:
            bit_depth, height, width = struct.unpack_from(">BHH", content, offset + 4)
            return marker, bit_depth, width * height
        has_segment = 0xC0 <= marker < 0xFF and not 0xD0 <= marker <= 0xD9
        offset += 2 + int.from_bytes(content[offset + 2 : offset + 4]) if has_segment else 1
    return 0, 0, 0


def _disable_first_disposal(content: bytes) -> bytes:
    """Return the GIF `content` without disposal of its first frame, for which Pillow allocates an image on opening."""
    stream = io.BytesIO(content)
    for label, offset in containers.iterate_gif_blocks(content):
        if label == containers.GIF_IMAGE_LABEL:
            break
        if label == _GIF_CONTROL_LABEL and content[offset + 3] & _GIF_DISPOSAL_BITS:
            stream.seek(offset + 3)
            stream.write(bytes([content[offset + 3] & ~_GIF_DISPOSAL_BITS]))
    return stream.getvalue()


def _open_tiff(content: bytes) -> ImageFile.ImageFile:
    """Open a TIFF, or raise an error that names its variant if Pillow cannot open it or would silently misread it."""
    if content.startswith(_BIG_ENDIAN_BIGTIFF_SIGNATURE):
        raise _make_unsupported_variant_error("a big-endian BigTIFF")
    tags, directory_range = containers.read_tiff_directory(content)
    if (
        Tag.DNGVersion in tags
        or tags.get(Tag.PhotometricInterpretation) in _PHOTOMETRIC_RAW_VALUES
        or content[8:11] == b"CR\2"
    ):
        raise _make_unsupported_variant_error("a camera raw file")
    if tags.get(Tag.NewSubfileType, 0) & 1:
        raise _make_unsupported_variant_error("a camera raw file, or another TIFF whose first frame is a thumbnail")
    bit_depth = max(tags.get(Tag.BitsPerSample, (1,)))
    sample_format = _TIFF_SAMPLE_FORMATS.get(max(tags.get(Tag.SampleFormat, (1,))))
    channel_count = tags.get(Tag.SamplesPerPixel, 1)
    compression = tags.get(Tag.Compression, 1)
    is_planar = tags.get(Tag.PlanarConfiguration) == 2
    is_compressed = compression != 1
    is_inverted = tags.get(Tag.PhotometricInterpretation) == _PHOTOMETRIC_WHITE_IS_ZERO
    is_big_endian = tags.prefix == b"MM"
    layout_flags = {"planar": is_planar, "white-is-zero": is_inverted, "big-endian": is_big_endian}
    variant = " ".join(["a", *(name for name, is_set in layout_flags.items() if is_set), "TIFF"])
    variant += f" with {channel_count} x {bit_depth}-bit {sample_format or 'complex'} samples"
    variant += f" and compression {compression}"
    if (
        (is_inverted and bit_depth > 8)
        or (bit_depth, sample_format) == (32, "unsigned")
        or (is_big_endian and is_compressed and bit_depth > 8 and sample_format != "unsigned")
        or (is_planar and (channel_count == 2 or (not is_compressed and (is_inverted or bit_depth not in (1, 8)))))
    ):
        raise _make_unsupported_variant_error(variant)
    stream = io.BytesIO(content)
    if Tag.XMLPacket in tags:
        # Pillow would apply the XMP orientation, which viewers ignore, so the tag gets an unassigned number.
        byte_order = ">" if is_big_endian else "<"
        entry = struct.pack(f"{byte_order}HH", Tag.XMLPacket, tags.tagtype[Tag.XMLPacket])
        stream.seek(content.index(entry, directory_range.start))
        stream.write(struct.pack(f"{byte_order}H", Tag.XMLPacket - 1))
    stream.seek(0)
    try:
        with lift_pillow_limit(int(tags.get(Tag.ImageWidth, 0)) * int(tags.get(Tag.ImageLength, 0))):
            return TiffImagePlugin.TiffImageFile(stream)
    except SyntaxError:
        if Tag.StripOffsets in tags or Tag.TileOffsets in tags:  # The tag directory is complete, not truncated.
            raise _make_unsupported_variant_error(variant) from None
        raise
