"""Accuracy of quality flags and thumbnails on labelled images, and of redaction."""

import numpy as np
import pytest

from facespace.app.evaluation.quality import compute_issue_rate_by_group, evaluate_quality
from facespace.app.evaluation.redaction import evaluate_redaction_coverage, evaluate_reidentification
from facespace.app.evaluation.wider_face import read_annotated_images
from facespace.app.imaging import thumbnail
from facespace.app.library.matchers import load_sface_weights
from tests.helpers import encode_image

pytestmark = pytest.mark.slow


def test_quality_flags_separate_degraded_from_clean_images(local_api, datasets):
    metrics = evaluate_quality(local_api, datasets / "dev")
    assert metrics.clean_pass_rate.value >= 0.98
    assert metrics.mask_recall.value >= 0.92
    assert metrics.sunglasses_recall.value >= 0.92
    assert metrics.dark_recall.value >= 0.95
    assert metrics.bright_recall.value >= 0.95
    assert metrics.cut_off_recall.value >= 0.95


def test_dark_flag_rate_is_independent_of_skin_tone(local_api, datasets):
    rates = [rate.value for rate in compute_issue_rate_by_group(local_api, "dark", datasets / "dev/groups").values()]
    assert max(rates) - min(rates) <= 0.02


def test_redaction_hides_crowds_upright_and_sideways(local_api, datasets):
    images = list(read_annotated_images(datasets / "dev/scenes"))[::20]
    for quarter_turns in (0, 1):
        coverage = evaluate_redaction_coverage(local_api, images, quarter_turns)
        assert coverage.recall.value >= 0.85  # The 93 faces of this sample give a standard error of 0.03.
        assert coverage.filled_area.value <= 0.2


@pytest.mark.parametrize("style", ["pixelate", "blur"])
@pytest.mark.parametrize("matcher_name", ["eigen", "sface"])
def test_matcher_cannot_match_redacted_face(request, model, astronaut, hopper, matcher_name, style):
    is_builtin = matcher_name == "eigen"
    matcher = model.matcher if is_builtin else load_sface_weights(request.getfixturevalue("sface_file")).matcher
    image_files = [encode_image(astronaut), encode_image(hopper)]
    assert evaluate_reidentification(model, matcher, image_files, style).match_rate.value == 0


@pytest.mark.parametrize("size", [(100, 100), (160, 90), (90, 160), (50, 150)])
def test_thumbnail_contains_main_face_whenever_it_fits(local_api, datasets, monkeypatch, size):
    select_crop_origin = thumbnail._select_crop_origin
    crop_boxes = []
    overflows_px = []

    def record_crop_box(faces, extent, width, height):
        origin = select_crop_origin(faces, extent, width, height)
        crop_boxes.append([(corner.real, corner.imag) for corner in (origin, origin + extent)])
        return origin

    monkeypatch.setattr(thumbnail, "_select_crop_origin", record_crop_box)
    for path in (datasets / "dev" / "helen").glob("*.jpg"):
        face_box = local_api.locate(path)[0].box
        local_api.thumbnail(path, width=size[0], height=size[1])
        crop_start, crop_end = np.reshape(crop_boxes[-1], (2, 2))
        face_start, face_end = np.cumsum([[face_box.x, face_box.y], [face_box.width, face_box.height]], axis=0)
        if (face_end - face_start <= crop_end - crop_start).all():
            overflows_px.append(max(*(crop_start - face_start), *(face_end - crop_end)))
    assert len(overflows_px) > 30
    # The face box is rounded to integers.
    assert max(overflows_px) < 2
