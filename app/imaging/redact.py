"""Redact patches of an image by pixelation, blurring or a solid fill."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from PIL import Image, ImageDraw

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.orientation import Box
from facespace.app.timing import check_cancelled
from facespace.core.geometry.ellipse import Ellipse

_BLOCKS_PER_SIDE = 5  # block count along the longer axis of a patch; only each block's mean colour is retained
_OUTLINE_POINT_COUNT = 64
_UPSAMPLING_BY_STYLE = {"pixelate": Image.Resampling.NEAREST, "blur": Image.Resampling.BICUBIC}


@dataclass(frozen=True)
class Patch:
    """The pixels of `box` that are inside `ellipse`, or all of them if it is None."""

    box: Box  # not empty, and inside the image
    confidence: float
    ellipse: Ellipse | None = None


def redact_patches(
    source_image: SourceImage, patches: Iterable[Patch], kept_boxes: Collection[Box], style: str
) -> Image.Image:
    """Return `source_image` at full resolution, with `patches` redacted in `style` except inside `kept_boxes`."""
    image = source_image.decode("RGB").image
    kept_pixels = {box: image.crop(box) for box in kept_boxes}
    for patch in patches:
        check_cancelled()
        _redact_patch(image, patch, style)
    for box, pixels in kept_pixels.items():
        image.paste(pixels, box)
    return image


def _redact_patch(image: Image.Image, patch: Patch, style: str) -> None:
    left, top, right, bottom = box = patch.box
    size = (right - left, bottom - top)
    mask = None
    length: float = max(size)
    if ellipse := patch.ellipse:
        mask = Image.new("1", size)
        outline = [(point.real - left, point.imag - top) for point in ellipse.sample_outline(_OUTLINE_POINT_COUNT)]
        ImageDraw.Draw(mask).polygon(outline, 1)
        length = max(ellipse.size.real, ellipse.size.imag)
    if style == "fill":
        image.paste("black", box, mask)
        return
    # The blur is also interpolated from the block means, because a convolution of the pixels is partly invertible.
    column_count, row_count = (max(round(side * _BLOCKS_PER_SIDE / length), 1) for side in size)
    block_means = image.resize((column_count, row_count), Image.Resampling.BOX, box)
    image.paste(block_means.resize(size, _UPSAMPLING_BY_STYLE[style]), box, mask)
