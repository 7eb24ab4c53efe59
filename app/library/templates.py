"""The pipeline that every matching operation shares: detect faces, extract their crops and compute their templates."""

from dataclasses import dataclass

import numpy as np

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.app.imaging.selection import select_dominant_face
from facespace.app.timing import time_stage
from facespace.core.face import Face
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.matcher import Templates
from facespace.models.model import Model


@dataclass(frozen=True)
class FaceSelection:
    """Selects the face at `index`, or the clearly largest face for None. Errors refer to `index` as `option_name`."""

    index: int | None = None
    option_name: str = "face"


@dataclass(frozen=True)
class ExtractedTemplates:
    detection: DetectionResult
    faces: list[Face]
    templates: Templates  # (len(faces), template_length); it has no columns if the model has no matcher


def extract_templates(
    model: Model, source_image: SourceImage, search: SearchParameters, selection: FaceSelection | None = None
) -> ExtractedTemplates:
    """Detect the faces in `source_image`, and compute the template of each, or only of the face in `selection`.

    The crops are processed in batches, so their memory is independent of the number of faces. Raise `RequestError`
    if `selection` matches no face that is suitable for matching.
    """
    detection = DetectionResult.from_image(source_image, model.locator, search)
    faces = [select_dominant_face(detection, selection.index, selection.option_name)] if selection else detection.faces
    matcher = model.matcher
    templates = np.empty((len(faces), matcher.template_length if matcher else 0), np.int8)
    with time_stage("template"):
        for indices, face_crops in detection.iter_matcher_crops(faces):
            if matcher:
                templates[indices] = matcher.compute_templates(face_crops)
    return ExtractedTemplates(detection, faces, templates)
