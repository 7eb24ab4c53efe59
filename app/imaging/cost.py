"""Estimate the memory and time of an operation from an image's header, before any pixel is decoded."""

import enum
import math
from dataclasses import dataclass

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.decoder_cost import check_decode_limit
from facespace.app.imaging.detection import MIN_DECODED_FACE_PX, resolve_min_face
from facespace.app.imaging.head_search import get_min_head_face, limit_search_cost
from facespace.app.imaging.render import select_colour_reduction
from facespace.core.locate.locator import SearchParameters

_EXHAUSTIVE_COST_FACTOR = 100  # order of magnitude of the exhaustive search's time, relative to the filter bank's


class Workload(enum.Enum):
    """What an operation decodes after it has detected the faces."""

    LOCATE = enum.auto()  # nothing
    GREY_CROPS = enum.auto()  # greyscale at up to full resolution: encode, align, and every use of the matcher
    COLOUR = enum.auto()  # colour, at half resolution for a very large JPEG: crop, annotate and thumbnail
    REDACT = enum.auto()  # colour at full resolution


@dataclass(frozen=True)
class ImageCost:
    memory_bytes: int  # peak of the complete operation, at most the image's `max_bytes`
    is_slow_to_decode: bool
    search_cost: float  # image area / min_face**2, scaled for an exhaustive search


def estimate_cost(source_image: SourceImage, search: SearchParameters, workload: Workload) -> ImageCost:
    """Return the cost of running `search`, and then `workload`, on `source_image`.

    Raise `search_too_large` or `too_many_pixels` if the operation is certain to fail with that error.
    """
    is_redaction = workload is Workload.REDACT
    min_face = resolve_min_face(source_image, limit_search_cost(source_image, search) if is_redaction else search)
    area = math.prod(source_image.stored_size)
    search_cost = area / min_face**2 * (_EXHAUSTIVE_COST_FACTOR if search.exhaustive else 1)
    if is_redaction:
        min_face = get_min_head_face(search)
        search_cost += area / min_face**2
    estimate_bytes = source_image.estimate_decode_bytes
    required_bytes = estimate_bytes("L", min_face / MIN_DECODED_FACE_PX)
    if is_redaction:
        required_bytes = max(required_bytes, estimate_bytes("RGB"))
    check_decode_limit(required_bytes, source_image.max_bytes)
    # Whether these decodes happen, and at what size, depends on the faces.
    possible_bytes = [required_bytes, source_image.header.repair_bytes]
    if workload in (Workload.GREY_CROPS, Workload.COLOUR):
        possible_bytes.append(estimate_bytes("L"))
    if workload is Workload.COLOUR:
        possible_bytes.append(estimate_bytes("RGB", select_colour_reduction(source_image, 1)))
    return ImageCost(
        memory_bytes=min(max(possible_bytes), source_image.max_bytes),
        is_slow_to_decode=source_image.header.is_slow_to_decode,
        search_cost=search_cost,
    )
