"""The pipeline from an image to templates."""

import tracemalloc

import numpy as np
import pytest

from facespace.app.imaging.decode import SourceImage
from facespace.app.library.templates import FaceSelection, extract_templates
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.face_crops import CROP_PX
from facespace.core.match.matcher import compute_similarities
from tests.helpers import encode_image
from tests.support.crowds import build_crowd


def test_templates_follow_face_order_when_faces_need_different_resolutions(model, astronaut, hopper):
    canvas = hopper.resize((2048, 2400))
    canvas.paste(astronaut)
    content = encode_image(canvas, "JPEG")
    search = SearchParameters(min_face=96)
    extracted = extract_templates(model, SourceImage(content), search)
    references = [
        extract_templates(model, SourceImage(image), search, FaceSelection()) for image in (hopper, astronaut)
    ]
    similarities = compute_similarities(extracted.templates, np.concatenate([item.templates for item in references]))
    assert similarities.argmax(axis=1).tolist() == [0, 1]


@pytest.mark.slow
def test_memory_per_face_is_less_than_its_crop(model, astronaut):
    source_image = SourceImage(build_crowd(astronaut, 20, 20).convert("L"))
    peak_bytes = []
    for face_count in (64, 64, 400):  # The first call loads the kernels.
        tracemalloc.start()
        try:
            extracted = extract_templates(model, source_image, SearchParameters(24, max_faces=face_count))
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert len(extracted.templates) == face_count
    assert (peak_bytes[2] - peak_bytes[1]) / (400 - 64) < CROP_PX**2 / 4
