"""Render and encode the output images of routes and commands. No output file includes the input's metadata."""

import io
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.frames import LARGE_IMAGE_PIXELS
from facespace.app.limits import MAX_CROP_PX
from facespace.core.errors import FacespaceError
from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.warp import warp_channel

_MAX_ANNOTATED_PX = 8192
_MAX_SIDE_PX_BY_FORMAT = {"jpeg": 65500, "webp": 16383}  # limits of the encoders
_SAVE_OPTIONS_BY_FORMAT: dict[str, dict[str, Any]] = {
    "jpeg": {"quality": 92},
    "png": {"compress_level": 3},
    "tiff": {"compression": "raw"},
    "webp": {"quality": 92},
}
_SQUARE_COLOUR = "#00e676"
_TOP_EDGE_COLOUR = "#ffea00"
_LANDMARK_COLOUR = "#ff1744"
_DENSE_LANDMARK_COLOUR = "#00e5ff"


def encode_image(image: Image.Image, output_format: str) -> bytes:
    """Encode `image` as a file in `output_format` (jpeg, png, tiff or webp), after clearing `image.info`."""
    max_side = _MAX_SIDE_PX_BY_FORMAT.get(output_format, math.inf)
    if max(image.size) > max_side:
        raise FacespaceError(
            f"{output_format} supports at most {max_side} pixels per side, not {max(image.size)}; use the format png"
        )
    buffer = io.BytesIO()
    image.info = {}
    image.save(buffer, output_format, **_SAVE_OPTIONS_BY_FORMAT[output_format])
    return buffer.getvalue()


def render_crop(source_image: SourceImage, pose: Pose, *, width: int | None, height: int | None) -> Image.Image:
    """Return an upright sRGB crop of `width` x `height` pixels, centred on `pose`.

    The square of `pose` fills the shorter side. `width` and `height` default to each other, or to the size in
    `source_image` if both are None.
    """
    width = width or height or min(max(round(pose.scale), 1), MAX_CROP_PX)
    height = height or width
    size = (width, height)
    zoom = min(size) / pose.scale
    pixel_step = pose.scale_rotation / pose.scale / zoom
    max_reduction = 0.5 / zoom  # leaves at least two decoded pixels per output pixel
    colour_reduction = select_colour_reduction(source_image, max_reduction)
    image = _warp_region(source_image, "RGB", colour_reduction, pose.centre, pixel_step, size)
    if source_image.select_reduction(max_reduction) < source_image.select_reduction(colour_reduction):
        # Cameras subsample chroma anyway, so only luma, which needs a quarter of the memory, is decoded in full.
        luma = _warp_region(source_image, "L", max_reduction, pose.centre, pixel_step, size)
        if source_image.header.mode == "RGB" and source_image.srgb_converter:
            luma = source_image.srgb_converter(luma).convert("L")
        image = Image.merge("YCbCr", [luma, *image.convert("YCbCr").split()[1:]]).convert("RGB")
    return image


def compute_padding_fraction(pose: Pose, size: tuple[int, int], image_width: int, image_height: int) -> float:
    """Return the fraction of a crop of `size` at `pose` that lies outside the source image.

    The sample grid includes the corners of the crop, so 0 means that the crop has no padding at all.
    """
    x_offsets, y_offsets = (np.linspace(0.5 - side / 2, side / 2 - 0.5, 64) / min(size) for side in size)
    points = pose.centre + pose.scale_rotation * (x_offsets + 1j * y_offsets[:, None])
    is_outside = (points.real < 0) | (points.real > image_width) | (points.imag < 0) | (points.imag > image_height)
    return float(np.mean(is_outside))


def draw_annotations(source_image: SourceImage, faces: Sequence[Face], names: Sequence[str | None] = ()) -> Image.Image:
    """Return `source_image` with the rotated square and the landmarks of each of `faces` drawn on it.

    The top edge of each square has a distinct colour. `names[i]`, if any, is drawn below `faces[i]`.
    """
    max_reduction = select_colour_reduction(source_image, max(source_image.stored_size) / _MAX_ANNOTATED_PX)
    decoded_image = source_image.decode("RGB", max_reduction)
    image = decoded_image.image
    decoded_width, decoded_height = image.size
    if (zoom := _MAX_ANNOTATED_PX / max(image.size)) < 1:
        size = (max(round(zoom * decoded_width), 1), max(round(zoom * decoded_height), 1))
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    scale_x = image.width / decoded_width / decoded_image.reduction
    scale_y = image.height / decoded_height / decoded_image.reduction
    draw = ImageDraw.Draw(image)

    def to_pixel_index(point: complex) -> tuple[int, int]:
        offset = point - decoded_image.origin
        return math.floor(offset.real * scale_x), math.floor(offset.imag * scale_y)

    for face in faces:
        corners = [to_pixel_index(corner) for corner in face.pose.corners]
        line_width = round(face.pose.scale * scale_x / 50) | 1  # Only a line of odd width is centred on its pixels.
        draw.line(corners[1:] + corners[:1], _SQUARE_COLOUR, line_width, "curve")
        draw.line(corners[:2], _TOP_EDGE_COLOUR, line_width)
        for landmark in face.dense_landmarks or ():
            draw.circle(to_pixel_index(landmark), line_width // 2 + 0.5, _DENSE_LANDMARK_COLOUR)
        for landmark in face.named_landmarks:
            draw.circle(to_pixel_index(landmark), line_width, _LANDMARK_COLOUR)
    for face, name in zip(faces, names, strict=False):
        if name:
            font = ImageFont.load_default(max(12, face.pose.scale * scale_x / 5))
            x, y = to_pixel_index(complex(face.pose.x, max(corner.imag for corner in face.pose.corners)))
            position = (x, min(y + 2, image.height - font.getbbox("Ag")[3]))
            draw.text(position, _normalise_label(name), _SQUARE_COLOUR, font, "ma", stroke_width=2, stroke_fill="black")
    return image


def _normalise_label(name: str) -> str:
    """Return `name` on one line and without diacritics, which Pillow's default font cannot render."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", " ".join(name.split())))


def select_colour_reduction(source_image: SourceImage, max_reduction: float) -> float:
    """Raise `max_reduction` to at least 2 for a very large image, whose full-resolution colour could take 800 MB."""
    return max(max_reduction, 2 if math.prod(source_image.stored_size) > LARGE_IMAGE_PIXELS else 1)


def _warp_region(
    source_image: SourceImage,
    mode: str,
    max_reduction: float,
    centre: complex,
    pixel_step: complex,
    size: tuple[int, int],
) -> Image.Image:
    """Resample `source_image` around `centre` into an image of `size`, with a similarity transform.

    `pixel_step` is the displacement in `source_image` that corresponds to one output pixel to the right.
    """
    width, height = size
    dx = abs(pixel_step.real)
    dy = abs(pixel_step.imag)
    border = 3 * max(abs(pixel_step), source_image.select_reduction(max_reduction))  # covers the interpolation kernel
    half_extent = complex((dx * width + dy * height) / 2 + border, (dy * width + dx * height) / 2 + border)
    decoded_image = source_image.decode(mode, max_reduction, region=(centre - half_extent, centre + half_extent))
    # Downscale to approximately the spacing of the samples, so that they do not alias.
    downscale_factor = max(1, round(abs(pixel_step) / decoded_image.reduction))
    region = decoded_image.image.reduce(downscale_factor) if downscale_factor > 1 else decoded_image.image
    pixel_pitch = downscale_factor * decoded_image.reduction
    origin = centre - pixel_step * complex(width, height) / 2 - decoded_image.origin
    channels = (
        warp_channel(np.asarray(region.getchannel(band)), origin / pixel_pitch, pixel_step / pixel_pitch, size)
        for band in region.getbands()
    )
    return Image.merge(mode, [Image.fromarray(channel) for channel in channels])
