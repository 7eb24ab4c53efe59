"""Convert a caller's image argument to file bytes or a Pillow image.

NumPy and Pillow are imported only if the argument holds pixels rather than a file.
"""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facespace.app.errors import RequestError
from facespace.app.limits import MAX_IMAGE_BYTES

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_UNCOMPRESSED_BYTES = MAX_IMAGE_BYTES * 3 // 4
_ARRAY_HINT = "an array must have the shape (height, width) or (height, width, 1, 3 or 4), and hold integers or floats"


def to_image_source(image: Any) -> bytes | Image:
    """Return file bytes if `image` is a path, a binary file or a byte buffer, and a Pillow image otherwise."""
    if isinstance(image, str | os.PathLike):
        image = Path(image).read_bytes()
    elif hasattr(image, "read"):
        image = image.read()
    if not isinstance(image, bytes | bytearray | memoryview):
        return _to_pillow_image(image)
    if not image:
        raise RequestError("missing_image", "the file is empty")
    return bytes(image)


def to_file_bytes(image: Any, *, request_image_count: int = 1) -> bytes:
    """Return `image` as file bytes. A file is unchanged, and pixels are encoded losslessly, so they detect identically.

    PNG saves a third of a photo and takes ten times longer, so it is used only if `request_image_count` uncompressed
    images of this size would approach the limit of a request.
    """
    source = to_image_source(image)
    if isinstance(source, bytes):
        return source
    from facespace.app.imaging.decode import SourceImage

    is_greyscale = source.mode.startswith(("1", "I", "F", "L")) and source.mode != "LAB"
    buffer = io.BytesIO()
    source_image = SourceImage(source)
    profile = None
    if (converter := source_image.srgb_converter) and converter.preserves_greys:
        # Detection uses such pixels unconverted, so they are sent unconverted, with their profile.
        profile = converter.profile
        source_image.srgb_converter = None
    pixels = source_image.decode("L" if is_greyscale else "RGB").image
    if request_image_count * pixels.width * pixels.height * len(pixels.mode) <= _MAX_UNCOMPRESSED_BYTES:
        pixels.save(buffer, "TIFF", compression="raw", icc_profile=profile)
    else:
        pixels.save(buffer, "PNG", compress_level=1, icc_profile=profile)
    return buffer.getvalue()


def _to_pillow_image(image: Any) -> Image:
    import numpy as np
    from PIL import Image

    from facespace.app.imaging.decode import SourceImage

    if isinstance(image, Image.Image):
        if not (image.width and image.height):
            raise RequestError("missing_image", f"the image has no pixels: its size is {image.width}x{image.height}")
        return image
    array = np.asarray(image)
    if array.dtype.kind not in "buif" or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        actual_type = f"{array.dtype} of shape {array.shape}" if array.ndim else type(image).__name__
        detail = f"an image must be a path, bytes, a Pillow image or an array, not {actual_type}; {_ARRAY_HINT}"
        raise RequestError("unsupported_format", detail)
    if not array.size:
        raise RequestError("missing_image", f"the array has no pixels: its shape is {array.shape}")
    if array.shape[2:] == (4,) and not array[..., 3].any():
        detail = "the array's fourth channel is alpha, and is all zero, so every pixel is transparent"
        raise RequestError("missing_image", f"{detail}; pass array[..., :3] for RGBX, or array[..., 2::-1] for BGRX")
    if array.dtype != np.uint8:
        # Flatten the channels into the rows, and scale the result like a high-bit-depth greyscale file.
        dtype = np.int32 if array.dtype.kind != "f" and array.max() < 1 << 16 else np.float32
        flattened_image = SourceImage(Image.fromarray(array.reshape(len(array), -1).astype(dtype, copy=False)))
        array = np.asarray(flattened_image.decode("L").image).reshape(array.shape)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
