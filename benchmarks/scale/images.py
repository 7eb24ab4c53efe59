"""The cases whose cost depends on the input image, and generators of such images. `harness.workload` is the image."""

import statistics
import time
from dataclasses import dataclass

import numpy as np
import skimage.data
from PIL import Image

from benchmarks.scale.cases import CommandCase, RouteCase, require_success
from facespace.app.evaluation.detections import encode_jpeg

_BATCH_SIZE = 4  # the maximum number of copies of the largest image that fit in one request
_FACE_GRID_SIDE = 10  # faces along each side of the multi-face image
_OVERHEAD_DURATION_S = 1.5  # minimum time that `measure_encode_overhead` spends on each image


@dataclass(frozen=True)
class InputImage:
    title: str
    content: bytes


def make_single_face_image(megapixels):
    """Return an upscaled JPEG with enough noise to match the file size and decoding time of a camera image."""
    height = round((0.75e6 * megapixels) ** 0.5)
    image = Image.fromarray(skimage.data.astronaut()).crop((0, 0, 512, 384)).resize((height * 4 // 3, height))
    noise = np.random.default_rng(0).integers(-6, 7, (image.height, image.width, 1), np.int16)
    pixels = (np.asarray(image) + noise).clip(0, 255).astype(np.uint8)
    return InputImage(f"{megapixels:g} MP", encode_jpeg(Image.fromarray(pixels)))


def make_multi_face_image():
    tile = Image.fromarray(skimage.data.astronaut()).crop((152, 46, 296, 190))
    pixels = np.tile(np.asarray(tile), (_FACE_GRID_SIDE, _FACE_GRID_SIDE, 1))
    return InputImage(
        f"{_FACE_GRID_SIDE**2} faces, {pixels[..., 0].size / 1e6:.1f} MP", encode_jpeg(Image.fromarray(pixels))
    )


def _make_upload_factory(**query):
    return lambda harness: {"content": harness.workload.content, "params": query}


def _make_verify_request(harness):
    files = dict.fromkeys(("image", "other"), harness.workload.content)
    return {"files": files, "params": {"face": 0, "other_face": 0}}


def _make_batch_request(harness):
    return {"files": [("image", harness.workload.content)] * _BATCH_SIZE}


def _make_enrol_request(harness):
    return {"content": harness.make_unique_copy(harness.workload.content), "params": {"face": 0}}


def _make_input_arguments(harness):
    return [harness.write_file(harness.workload.content, ".jpg")]


def _make_input_output_arguments(harness):
    return [*_make_input_arguments(harness), "--to", harness.make_path()]


def _make_enrol_arguments(harness):
    return [harness.write_file(harness.make_unique_copy(harness.workload.content)), "--face", 0]


CASES = (
    RouteCase("POST /v1/locate", _make_upload_factory()),
    RouteCase(
        "POST /v1/locate",
        _make_upload_factory(search="exhaustive", max_angle=15),
        "`search=exhaustive&max_angle=15`",
        max_repeats=1,
    ),
    RouteCase("POST /v1/encode", _make_upload_factory()),
    RouteCase("POST /v1/encode", _make_upload_factory(code_bytes=120), "`code_bytes=120`"),
    RouteCase("POST /v1/align", _make_upload_factory()),
    RouteCase("POST /v1/crop", _make_upload_factory()),
    RouteCase("POST /v1/thumbnail", _make_upload_factory()),
    RouteCase("POST /v1/redact", _make_upload_factory()),
    RouteCase("POST /v1/annotate", _make_upload_factory()),
    RouteCase("POST /v1/embed", _make_upload_factory()),
    RouteCase("POST /v1/identify", _make_upload_factory()),
    RouteCase("POST /v1/verify", _make_verify_request),
    RouteCase("POST /v1/batch", _make_batch_request, f"{_BATCH_SIZE} images"),
    RouteCase("POST /v1/admin/faces", _make_enrol_request),
    CommandCase("facespace locate", _make_input_arguments, "without a service", calls_service=False),
    CommandCase("facespace locate", _make_input_arguments),
    CommandCase("facespace encode", _make_input_arguments),
    CommandCase("facespace embed", _make_input_arguments),
    CommandCase("facespace identify", _make_input_arguments),
    *(
        CommandCase(f"facespace {name}", _make_input_output_arguments)
        for name in ("crop", "thumbnail", "redact", "upright")
    ),
    CommandCase("facespace gallery add", _make_enrol_arguments),
)


def measure_encode_overhead(client, image):
    """Return the number of faces in `image`, and the median extra milliseconds per face of `encode` over `locate`."""
    overheads_s = []
    deadline = time.monotonic() + _OVERHEAD_DURATION_S
    while len(overheads_s) < 5 or time.monotonic() < deadline:
        locate_response = require_success(client.post("/v1/locate", content=image.content))
        encode_response = require_success(client.post("/v1/encode", content=image.content))
        overheads_s.append((encode_response.elapsed - locate_response.elapsed).total_seconds())
    face_count = len(encode_response.json()["faces"])
    return face_count, 1000 * statistics.median(overheads_s) / face_count
