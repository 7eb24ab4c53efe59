"""Detect the faces to redact: those that `locate` reports, and the further ones of redaction's deeper search."""

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import MIN_DECODED_FACE_PX, DetectionResult, decode_pyramid
from facespace.app.timing import check_cancelled, time_stage
from facespace.core.face import Face
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.limits import DEFAULT_CONFIDENCE, MIN_FACE_LIMIT_PX
from facespace.core.locate.locator import Locator, SearchParameters, compute_min_face_limit
from facespace.core.redact.candidates import find_candidates
from facespace.core.redact.heads import select_further_faces


@dataclass(frozen=True)
class HeadDetection:
    """Faces in pixels of the displayed image. No face is in two lists."""

    image_size: tuple[int, int]
    kept_faces: list[Face]
    located_faces: list[Face]  # the other faces of `locate`, in its order
    further_faces: list[Face]  # by descending confidence, which has no lower bound


def get_min_head_face(search: SearchParameters) -> float:
    """Return the `min_face` of redaction's own search, whose default does not depend on the image."""
    return search.min_face or MIN_FACE_LIMIT_PX


def limit_search_cost(source_image: SourceImage, search: SearchParameters) -> SearchParameters:
    """Increase a `min_face` that `locate` would reject for `source_image`. Redaction's own search has no such limit."""
    if not search.min_face or search.exhaustive:
        return search
    limit = compute_min_face_limit(*source_image.stored_size)
    return dataclasses.replace(search, min_face=math.ceil(limit)) if search.min_face < limit else search


def detect_heads(
    source_image: SourceImage, locator: Locator, search: SearchParameters, keep_indices: Collection[int], detect: bool
) -> HeadDetection:
    """Run `locate` with `search`, and keep its faces at `keep_indices`. The other lists are empty unless `detect`.

    `search.max_faces` limits the total length of the three lists.
    """
    # The faces that the options exclude must not return as further faces, so they are located and then filtered.
    unfiltered_search = dataclasses.replace(
        limit_search_cost(source_image, search),
        max_faces=None,
        min_confidence=min(search.min_confidence, DEFAULT_CONFIDENCE),
    )
    detection = DetectionResult.from_image(source_image, locator, unfiltered_search)
    all_faces = detection.faces
    faces = [face for face in all_faces if face.confidence >= search.min_confidence][: search.max_faces]
    detection = dataclasses.replace(detection, faces=faces)
    kept_faces = [detection.get_face(index, "keep") for index in keep_indices]
    image_size = detection.decoded_image.display_size
    if not detect:
        return HeadDetection(image_size, kept_faces, [], [])

    min_face = get_min_head_face(search)
    reduction = source_image.select_reduction(min_face / MIN_DECODED_FACE_PX)
    pyramid: Pyramid | None = detection.pyramid if detection.decoded_image.reduction == reduction else None
    origin = detection.decoded_image.origin
    del detection  # The memory estimate covers only one decoded image at a time.
    if not pyramid:
        with time_stage("decode"):
            pyramid, origin = decode_pyramid(source_image, reduction)
    with time_stage("locate"):
        decoded_faces = [face.transform(-origin / reduction, 1 / reduction) for face in all_faces]
        candidates = find_candidates(locator, pyramid, min_face / reduction, decoded_faces, check_cancelled)
        further_faces = [
            face.transform(origin, reduction)
            for face in select_further_faces(candidates, decoded_faces)
            if abs(face.pose.angle) <= search.max_angle
        ]
    kept_indices = set(keep_indices)
    located_faces = [face for index, face in enumerate(faces) if index not in kept_indices]
    max_count = search.max_faces and search.max_faces - len(faces)
    return HeadDetection(image_size, kept_faces, located_faces, further_faces[:max_count])
