"""The `redact` operation: select the regions to hide, then list them or render the redacted image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from facespace.app.errors import RequestError
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.head_search import detect_heads
from facespace.app.imaging.orientation import Box
from facespace.app.imaging.redact import Patch, redact_patches
from facespace.app.library.operations import build_search
from facespace.app.library.options import Rectangle, RedactOptions
from facespace.app.library.results import RedactedRegion, RedactReply
from facespace.app.limits import DEFAULT_REDACT_CONFIDENCE
from facespace.core.errors import Option
from facespace.core.face import Face
from facespace.core.redact.heads import estimate_redaction_ellipse
from facespace.models.model import Model

_MAX_REGION_AREA_RATIO = 16  # of all `region` values to the image; it bounds the rendering time


@dataclass(frozen=True)
class RedactionPlan:
    patches: list[Patch]  # the hidden faces of `locate` in its order, further faces, then the `region` values
    kept_boxes: set[Box]
    info: dict[str, str]  # the values of the `Facespace-` headers

    def describe_regions(self) -> RedactReply:
        regions = []
        for patch in self.patches:
            left, top, right, bottom = patch.box
            regions.append(
                RedactedRegion(x=left, y=top, width=right - left, height=bottom - top, confidence=patch.confidence)
            )
        return RedactReply(regions=regions)


def redact_faces(model: Model, source_image: SourceImage, options: RedactOptions) -> Image.Image:
    """Return `source_image` at full resolution, with each of its regions redacted in `options.style`."""
    plan = plan_redaction(model, source_image, options)
    image = redact_patches(source_image, plan.patches, plan.kept_boxes, options.style)
    image.info.update(plan.info.items())
    return image


def find_regions(model: Model, source_image: SourceImage, options: RedactOptions) -> RedactReply:
    """Return the bounding boxes of the regions that `redact_faces` hides."""
    return plan_redaction(model, source_image, options).describe_regions()


def plan_redaction(model: Model, source_image: SourceImage, options: RedactOptions) -> RedactionPlan:
    """Select the patches of `source_image` to hide and the boxes to keep visible."""
    if source_image.page_count > 1:
        detail = f"the file has {source_image.page_count} pages or frames, and `redact` returns only one image"
        raise RequestError("unsupported_format", f"{detail}; split the file, and redact each page")
    hidden_faces: list[Face] = []
    further_faces: list[Face] = []
    kept_boxes: set[Box] = set()
    if options.detect or options.keep:
        detection = detect_heads(source_image, model.locator, build_search(options), options.keep, options.detect)
        size = detection.image_size
        for face in detection.kept_faces:
            left, top, width, height = face.compute_bounding_box(*size)
            kept_boxes.add((left, top, left + width, top + height))
        hidden_faces = detection.located_faces
        min_confidence = DEFAULT_REDACT_CONFIDENCE if options.min_confidence is None else options.min_confidence
        further_faces = [face for face in detection.further_faces if face.confidence >= min_confidence]
    else:
        size = source_image.decode("L", math.inf).display_size
    patches = []
    for index, face in enumerate(hidden_faces + further_faces):
        ellipse = estimate_redaction_ellipse(face, math.prod(size), is_located=index < len(hidden_faces))
        ellipse = ellipse.scale_size(1 + 2 * options.margin)
        if box := _clip_to_pixels(*ellipse.bounds, size):
            patches.append(Patch(box, face.confidence, ellipse))
    patches += _build_rectangle_patches(options.region, size)
    info = {"model": model.id, "faces": str(len(hidden_faces)), "regions": str(len(patches))}
    return RedactionPlan(patches, kept_boxes, info)


def _build_rectangle_patches(rectangles: Sequence[Rectangle], image_size: tuple[int, int]) -> list[Patch]:
    patches = []
    total_area = 0
    for x, y, width, height in rectangles:
        box = _clip_to_pixels(complex(x, y), complex(x + width, y + height), image_size)
        if not box:
            position = f"{x:g},{y:g},{width:g},{height:g} is outside the image of {image_size[0]}x{image_size[1]} px"
            raise RequestError("invalid_request", t"{Option('region')} {position}")
        patches.append(Patch(box, 1.0))
        total_area += (box[2] - box[0]) * (box[3] - box[1])
    if total_area > _MAX_REGION_AREA_RATIO * math.prod(image_size):
        limit = f"{_MAX_REGION_AREA_RATIO} times the image's area"
        raise RequestError("invalid_request", t"the values of {Option('region')} total over {limit}; merge them")
    return patches


def _clip_to_pixels(top_left: complex, bottom_right: complex, image_size: tuple[int, int]) -> Box | None:
    """Return the box of the image's pixels that the rectangle touches, or None if there are none."""
    left = max(math.floor(top_left.real), 0)
    top = max(math.floor(top_left.imag), 0)
    right = min(math.ceil(bottom_right.real), image_size[0])
    bottom = min(math.ceil(bottom_right.imag), image_size[1])
    return (left, top, right, bottom) if left < right and top < bottom else None
