"""The cases whose cost depends on the number of input images. `harness.workload` is that number."""

import skimage.data
from PIL import Image

from benchmarks.scale.cases import CommandCase, RouteCase
from benchmarks.scale.images import make_single_face_image
from facespace.app.evaluation.detections import encode_jpeg

_STEP_MULTIPLIER = 0.01  # the value of `--effort`
_EYE_COORDINATES = "203.5,101.3,246.7,103.5"  # in scikit-image's astronaut image
_BACKGROUND_NAMES = ("brick", "coffee", "grass", "gravel", "rocket")  # scikit-image samples without faces


def _make_import_request(harness):
    zip_path = harness.write_zip(make_single_face_image(12).content, harness.workload)
    # `person_depth` is required, because every directory has the same face.
    return {"content": _stream_and_delete(zip_path), "params": {"person_depth": 2}}


def _stream_and_delete(path):
    with path.open("rb") as file:
        path.unlink()
        yield from iter(lambda: file.read(1 << 20), b"")


def _write_dataset(harness, pixel_arrays, header_suffix="", row_suffix=""):
    """Write `harness.workload` images and a labels.csv to a new directory, and return its path."""
    directory = harness.make_path()
    directory.mkdir()
    jpegs = [encode_jpeg(Image.fromarray(pixels)) for pixels in pixel_arrays]
    for index in range(harness.workload):
        (directory / f"{index}.jpg").write_bytes(harness.make_unique_copy(jpegs[index % len(jpegs)]))
    rows = (f"{index}.jpg{row_suffix}" for index in range(harness.workload))
    (directory / "labels.csv").write_text("\n".join([f"file{header_suffix}", *rows]))
    return directory


def _write_face_dataset(harness):
    pixel_arrays = [skimage.data.astronaut()[:256, :384] // divisor for divisor in (1, 2, 3)]
    return _write_dataset(
        harness, pixel_arrays, ",right_eye_x,right_eye_y,left_eye_x,left_eye_y", f",{_EYE_COORDINATES}"
    )


def _make_train_arguments(harness):
    backgrounds = [getattr(skimage.data, name)()[:192, :192] for name in _BACKGROUND_NAMES]
    background_directory = _write_dataset(harness, backgrounds)
    return [
        *("--faces", _write_face_dataset(harness)),
        *("--backgrounds", background_directory),
        *("--output", harness.make_path()),
        *("--effort", _STEP_MULTIPLIER),
    ]


CASES = (
    RouteCase(
        "POST /v1/admin/faces/import", _make_import_request, "12 MP, until done", max_repeats=1, wait_for_job=True
    ),
    CommandCase("facespace gallery import", lambda harness: [_write_face_dataset(harness)], "0.1 MP"),
    CommandCase("facespace locate", lambda harness: [_write_face_dataset(harness)], "0.1 MP"),
    CommandCase("facespace evaluate", lambda harness: [_write_face_dataset(harness)], "0.1 MP"),
)
TRAINING_CASES = (
    CommandCase("facespace train", _make_train_arguments, f"`--effort {_STEP_MULTIPLIER}`", calls_service=False),
)
