"""Memory usage per request, measured in a subprocess so that other tests do not affect the peak."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage, encode_image

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

REPOSITORY_ROOT = Path(__file__).parents[3]
# Prints the growth of the peak and of the final resident memory after a warm-up request, in megabytes.
MEASUREMENT_SCRIPT = """
import re, sys
from pathlib import Path
from tests.support.service import create_test_client

def read_memory_mb(field_name):
    return int(re.search(field_name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) >> 10

directory = Path(sys.argv[1])
route = sys.argv[2]
request_count = int(sys.argv[3])
with create_test_client(directory / "data") as client:
    client.post(route, content=(directory / "warm_up").read_bytes()).raise_for_status()
    content = (directory / "image").read_bytes()
    baseline_mb = read_memory_mb("VmRSS")
    for _ in range(request_count):
        client.post(route, files={"image": content}).raise_for_status()
    print(read_memory_mb("VmHWM") - baseline_mb, read_memory_mb("VmRSS") - baseline_mb)
"""


@pytest.fixture
def head_crop(astronaut):
    return AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head()


def measure_memory_growth(directory, warm_up_image, content, route, request_count=1):
    """Post `content` to `route` `request_count` times, and return the peak and the retained memory growth in MB."""
    (directory / "warm_up").write_bytes(encode_image(warm_up_image, "JPEG"))
    (directory / "image").write_bytes(content)
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, directory, f"/v1/{route}", str(request_count)]
    return [int(value) for value in subprocess.check_output(command, cwd=REPOSITORY_ROOT).split()]


def test_200_megapixel_jpeg_is_not_decoded_at_full_resolution(tmp_path, head_crop):
    image = head_crop.rescale(10).paste_onto(Image.new("L", (16320, 12240), 140), 9000, 3000).image
    peak_mb, _ = measure_memory_growth(tmp_path, head_crop.image, encode_image(image, "JPEG"), "encode")
    assert peak_mb < 100  # A full-resolution greyscale frame would take 200 MB.


def test_large_png_is_not_copied_and_its_memory_is_released(tmp_path, head_crop):
    image = head_crop.rescale(5).paste_onto(Image.new("RGBA", (8000, 6000), (90, 90, 90, 200)), 5000, 1000).image
    content = encode_image(image)
    peak_mb, retained_mb = measure_memory_growth(tmp_path, head_crop.image, content, "locate", request_count=2)
    assert peak_mb < 2 * 192  # The decoded frame takes 192 MB.
    assert retained_mb < 100


def test_repeated_requests_do_not_leak_memory(tmp_path, head_crop):
    content = encode_image(head_crop.rescale(3).image, "JPEG")
    _, retained_mb = measure_memory_growth(tmp_path, head_crop.image, content, "encode", request_count=120)
    assert retained_mb < 30  # Leaking the pixels of every request would take 100 MB.
