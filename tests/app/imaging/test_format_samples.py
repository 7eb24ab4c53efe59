"""Files written by third-party encoders, from the `formats` directory of the data sets."""

import numpy as np
import pytest
from PIL import Image

from tests.helpers import assert_same_face, decode_image_response, post_image, request_faces, to_grey_array

pytestmark = pytest.mark.slow


@pytest.fixture
def samples_directory(datasets):
    return datasets / "formats"


def test_every_sample_is_decoded(client, samples_directory):
    skipped_suffixes = ("", ".txt") if "HEIF" in Image.OPEN else ("", ".txt", ".heic", ".heif")
    paths = [path for path in sorted(samples_directory.glob("*/*")) if path.suffix not in skipped_suffixes]
    assert len(paths) > 200
    assert [path.name for path in paths if post_image(client, "annotate", path.read_bytes()).status_code != 200] == []


def test_every_encoding_of_hopper_has_same_face(client, samples_directory):
    (expected,) = request_faces(client, (samples_directory / "pillow/hopper.png").read_bytes())
    # The icon is only 16x16 pixels.
    paths = [path for path in samples_directory.glob("pillow/hopper*") if path.suffix != ".ico"]
    assert len(paths) > 25
    for path in paths:
        faces = request_faces(client, path.read_bytes())
        assert len(faces) == 1, path.name
        assert_same_face(faces[0], expected, tolerance=0.04)  # Heavy compression shifts the face by up to 2 px.


@pytest.mark.parametrize(
    ("reference_path", "variant_pattern"),
    [
        ("exif-orientation-examples/Portrait_1.jpg", "exif-orientation-examples/Portrait_*.jpg"),
        ("exif-orientation-examples/Landscape_1.jpg", "exif-orientation-examples/Landscape_*.jpg"),
        ("avif-sample-images/kimono.jpg", "avif-sample-images/kimono.[rm]*.avif"),
        ("pillow/g4_orientation_1.tif", "pillow/g4_orientation_*.tif"),
    ],
)
def test_orientation_variants_match_reference(client, samples_directory, reference_path, variant_pattern):
    def analyse_sample(path):
        content = path.read_bytes()
        image = decode_image_response(post_image(client, "annotate", content))
        return image.size, to_grey_array(image.resize((32, 32))), request_faces(client, content, min_confidence=0.9)

    expected_size, expected_pixels, expected_faces = analyse_sample(samples_directory / reference_path)
    variant_paths = list(samples_directory.glob(variant_pattern))
    assert len(variant_paths) > 1
    for size, pixels, faces in map(analyse_sample, variant_paths):
        assert (size, len(faces)) == (expected_size, len(expected_faces))
        assert np.mean(abs(pixels - expected_pixels)) < 3  # Each EXIF sample displays its own orientation number.
        for face, expected_face in zip(faces, expected_faces, strict=True):
            assert_same_face(face, expected_face, tolerance=0.04)
