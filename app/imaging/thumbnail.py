"""Crop an image to a requested aspect ratio, positioning the crop so that it contains the heads."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.render import render_crop, select_colour_reduction
from facespace.core.face import Face
from facespace.core.geometry.ellipse import Ellipse
from facespace.core.geometry.pose import Pose
from facespace.core.locate.head import estimate_head_ellipse

_HEAD_PADDING_FACTOR = 1.15  # scale applied to a head ellipse, to allow for hair and estimation error
_MIN_AREA_RATIO = 0.15  # faces with less than this fraction of the main face's area do not affect the crop
_VERTICAL_ANCHOR = 0.44  # preferred fraction of the crop's height above the centre of the heads
_HORIZONTAL_ANCHOR = 0.5

type _Span = tuple[float, float]  # start and end along one axis, in pixels


def render_thumbnail(
    source_image: SourceImage,
    image_size: tuple[int, int],
    faces: Sequence[Face],
    size: tuple[int, int],
    head_height: float | None,
) -> Image.Image:
    """Return an sRGB thumbnail of `size` (width, height), positioned on `faces`.

    `image_size` is the displayed size of `source_image`. `head_height` is the fraction of the height that the main
    head should fill.
    """
    scale = min(image_size[0] / size[0], image_size[1] / size[1])  # source pixels per thumbnail pixel
    if faces and head_height:
        head = estimate_head_ellipse(faces[0])
        head_top_left, head_bottom_right = head.scale_size(_HEAD_PADDING_FACTOR).bounds
        head_extent = head_bottom_right - head_top_left
        min_scale = max(head_extent.real / size[0], head_extent.imag / size[1])
        scale = min(scale, max(head.size.imag / head_height / size[1], min_scale))
    extent = scale * complex(*size)
    crop_origin = _select_crop_origin(faces, extent, *image_size)
    region = (crop_origin, crop_origin + extent)
    if source_image.select_reduction(scale) < source_image.select_reduction(
        select_colour_reduction(source_image, scale)
    ):
        # A zoom into a very large JPEG needs more detail than its colour can be decoded at.
        centre = crop_origin + extent / 2
        pose = Pose(centre.real, centre.imag, scale * min(size), 0)
        return render_crop(source_image, pose, width=size[0], height=size[1])
    # The border covers the interpolation kernel.
    border = 2 * max(scale, 1) * (1 + 1j)
    decoded_image = source_image.decode("RGB", scale, region=(region[0] - border, region[1] + border))
    image = decoded_image.image
    top_left, bottom_right = ((corner - decoded_image.origin) / decoded_image.reduction for corner in region)
    box = (
        max(top_left.real, 0),
        max(top_left.imag, 0),
        min(bottom_right.real, image.width),
        min(bottom_right.imag, image.height),
    )
    return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=2)


def _select_crop_origin(faces: Sequence[Face], extent: complex, width: int, height: int) -> complex:
    """Return the top-left corner for a crop of size `extent` in an image of `width` x `height` pixels."""
    if not faces:
        return (complex(width, height) - extent) / 2
    areas = [face.confidence * face.pose.scale**2 for face in faces]
    foreground = [(face, area) for face, area in zip(faces, areas, strict=True) if area >= _MIN_AREA_RATIO * areas[0]]
    weights = [round(area) for _, area in foreground]
    heads = [estimate_head_ellipse(face).scale_size(_HEAD_PADDING_FACTOR) for face, _ in foreground]
    x_spans, y_spans = zip(
        *(_compute_clipped_spans(ellipse, width, height) for ellipse in [faces[0].ellipse, *heads]), strict=True
    )
    return complex(
        _select_crop_offset(x_spans, weights, extent.real, width, _HORIZONTAL_ANCHOR),
        _select_crop_offset(y_spans, weights, extent.imag, height, _VERTICAL_ANCHOR),
    )


def _compute_clipped_spans(ellipse: Ellipse, width: int, height: int) -> tuple[_Span, _Span]:
    top_left, bottom_right = ellipse.bounds
    x_span = (max(top_left.real, 0), min(bottom_right.real, width))
    y_span = (max(top_left.imag, 0), min(bottom_right.imag, height))
    return x_span, y_span


def _select_crop_offset(
    spans: Sequence[_Span], weights: Sequence[int], crop_length: float, image_length: int, anchor: float
) -> float:
    """Return the offset along one axis for a crop of `crop_length` that contains the main head.

    `spans` lists the main face, the main head and then the other heads, and `weights` has one entry per head.
    A candidate offset scores +weight for each other head that it contains, and -weight for each that it truncates.
    Among the best, the result puts the centre of the contained heads nearest to the fraction `anchor` of the crop.
    """
    face_span, *head_spans = spans
    max_offset = max(image_length - crop_length, 0)
    main_head_start, main_end = head_spans[0]
    if main_end - main_head_start >= crop_length:  # The head does not fit, so centre the crop on the face.
        return min(max((sum(face_span) - crop_length) / 2, 0), max_offset)
    lower_bound = min(max(main_end - crop_length, 0), max_offset)
    upper_bound = min(main_head_start, max_offset)
    offsets = np.linspace(lower_bound, upper_bound, math.ceil(upper_bound - lower_bound) + 1)
    scores = np.zeros(len(offsets), np.int64)
    for (start, end), weight in zip(head_spans[1:], weights[1:], strict=True):
        scores[offsets.searchsorted(start - crop_length, "right") : offsets.searchsorted(end)] -= weight
        scores[offsets.searchsorted(end - crop_length) : offsets.searchsorted(start, "right")] += 2 * weight
    best_offsets = offsets[scores == scores.max()]
    contained_spans = [
        head_spans[0],
        *((start, end) for start, end in head_spans[1:] if end - crop_length <= best_offsets[0] <= start),
    ]
    centre = (min(start for start, _ in contained_spans) + max(end for _, end in contained_spans)) / 2
    return float(best_offsets[abs(best_offsets - (centre - anchor * crop_length)).argmin()])
