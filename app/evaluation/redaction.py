"""How many faces `redact` covers, and whether a matcher still recognises them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from facespace.app.evaluation.detections import encode_jpeg, read_rgb_image
from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.verification import is_match
from facespace.app.evaluation.wider_face import AnnotatedImage
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.app.library.interface import FaceAPI
from facespace.app.library.local import LocalModel
from facespace.core.arrays import BoolArray
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.matcher import Matcher, Templates, compute_similarities
from facespace.models.model import Model

_BOX_INSET = 0.2  # The fraction of a box's side that is ignored at each edge.
_MIN_FILLED_FRACTION = 0.95
_MIN_WIDE_FACE_PX = 48
_MOSAIC_SIZE = (8000, 6000)
_MOSAIC_COLUMN_PX = 1024  # The width of the images in WIDER FACE.


@dataclass(frozen=True)
class RedactionCoverage:
    """The extent of redaction in fully annotated images."""

    recall: Statistic  # Faces at least 20 px wide with the central 60% of their box filled.
    large_recall: Statistic  # The same for faces at least 48 px wide.
    filled_area: Statistic  # The mean fraction of an image that is filled.


@dataclass(frozen=True)
class ReidentificationMetrics:
    """The similarity of redacted faces to their originals."""

    match_rate: Statistic  # Redacted faces that `verify` accepts with their original.
    rank_1_rate: Statistic  # Redacted faces that are nearer to their original than to any other original.
    max_similarity: float


def evaluate_redaction_coverage(
    api: FaceAPI, images: Iterable[AnnotatedImage], quarter_turns: int = 0
) -> RedactionCoverage:
    """Redact `images`, rotated by `quarter_turns`, and compare the filled pixels with their boxes."""

    def compute_mask(path: Path) -> BoolArray:
        source = encode_jpeg(read_rgb_image(path).rotate(90 * quarter_turns, expand=True)) if quarter_turns else path
        return np.rot90(_compute_filled_mask(api, source), -quarter_turns)

    return _measure_coverage((image, compute_mask(image.path)) for image in images)


def evaluate_mosaic_coverage(
    api: FaceAPI, images: Iterable[AnnotatedImage]
) -> tuple[RedactionCoverage, RedactionCoverage]:
    """Return the coverage of those `images` that fit in one 48 MP mosaic at their own size: in it, and separately."""
    mosaic = Image.new("RGB", _MOSAIC_SIZE, "gray")
    column_heights = [0] * (mosaic.width // _MOSAIC_COLUMN_PX)
    placements = []
    for image in images:
        pixels = read_rgb_image(image.path)
        top = min(column_heights)
        column = column_heights.index(top)
        if pixels.width <= _MOSAIC_COLUMN_PX and top + pixels.height <= mosaic.height:
            left = column * _MOSAIC_COLUMN_PX
            mosaic.paste(pixels, (left, top))
            placements.append((image, np.s_[top : top + pixels.height, left : left + pixels.width]))
            column_heights[column] += pixels.height
    mask = _compute_filled_mask(api, encode_jpeg(mosaic))
    mosaic_coverage = _measure_coverage((image, mask[slices]) for image, slices in placements)
    return mosaic_coverage, evaluate_redaction_coverage(api, [image for image, _ in placements])


def measure_changed_fractions(api: FaceAPI, paths: Iterable[Path]) -> list[float]:
    """Return the fraction of each image in `paths` that redaction changes."""
    return [
        float(np.mean(_compute_filled_mask(api, path) & (np.asarray(read_rgb_image(path).convert("L")) > 0)))
        for path in paths
    ]


def _compute_filled_mask(api: FaceAPI, image: Path | bytes) -> BoolArray:
    return np.asarray(np.asarray(api.redact(image, style="fill").convert("L")) == 0)


def _measure_coverage(masks: Iterable[tuple[AnnotatedImage, BoolArray]]) -> RedactionCoverage:
    is_redacted = []
    is_wide_redacted = []
    filled_fractions = []
    for image, is_filled in masks:
        filled_fractions.append(is_filled.mean())
        for box in image.boxes[image.is_large]:
            insets = _BOX_INSET * (box[2:] - box[:2])
            left, top, right, bottom = np.rint(box + np.hstack([insets, -insets])).astype(int)
            is_redacted.append(bool(is_filled[top:bottom, left:right].mean() > _MIN_FILLED_FRACTION))
            if box[2] - box[0] >= _MIN_WIDE_FACE_PX:
                is_wide_redacted.append(is_redacted[-1])
    return RedactionCoverage(
        Statistic.from_mean(is_redacted), Statistic.from_mean(is_wide_redacted), Statistic.from_mean(filled_fractions)
    )


def evaluate_reidentification(
    model: Model, matcher: Matcher, images: Iterable[bytes], style: Literal["pixelate", "blur"]
) -> ReidentificationMetrics:
    """Compare the main face in each of the encoded `images` with its copy redacted in `style`, at the original pose."""
    api = LocalModel(model)
    original_templates: list[Templates] = []
    redacted_templates: list[Templates] = []
    for content in images:
        original = DetectionResult.from_image(SourceImage(content), model.locator, SearchParameters(max_faces=1))
        redacted_image = SourceImage(api.redact(content, style=style))
        redacted = DetectionResult.from_image(redacted_image, model.locator, SearchParameters())
        original_templates.extend(matcher.compute_templates(original.extract_matcher_crops(original.faces)))
        redacted_templates.extend(matcher.compute_templates(redacted.extract_matcher_crops(original.faces)))
    scores = compute_similarities(np.array(redacted_templates), np.array(original_templates))
    pairs = zip(original_templates, redacted_templates, strict=True)
    return ReidentificationMetrics(
        match_rate=Statistic.from_mean(is_match(matcher, *pair) for pair in pairs),
        rank_1_rate=Statistic.from_mean(scores.argmax(axis=1) == np.arange(len(scores))),
        max_similarity=float(scores.diagonal().max()),
    )
