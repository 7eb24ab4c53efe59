"""Sends one worker the largest accepted image of every format concurrently, and times small requests meanwhile."""

import io
import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pillow_heif
import skimage.data
from PIL import Image

from testbed.server import Server, read_cpu_seconds, read_memory_mb

UPLOAD_MEMORY_MB = 384  # The default of --upload-memory in a container with 1.5 GB.
LARGEST_IMAGES = [  # Each entry is (format, mode, megapixels, encoder options, padding in MB).
    *[("JPEG", "L", 250, {}, 60)] * 3,
    ("JPEG", "RGB", 250, {"progressive": True}, 0),
    ("PNG", "L", 250, {"compress_level": 1}, 0),
    ("PNG", "RGBA", 167, {"compress_level": 1}, 0),
    ("WEBP", "RGB", 52, {"lossless": True, "method": 0, "quality": 0}, 0),
    ("AVIF", "RGB", 72, {"speed": 10}, 0),
    ("HEIF", "RGB", 88, {"enc_params": {"preset": "ultrafast"}, "tile_size": 512}, 0),
    ("TIFF", "RGB", 167, {"compression": "packbits"}, 0),
    ("GIF", "L", 250, {"optimize": False, "disposal": 2}, 0),
    ("BMP", "1", 250, {}, 0),
    ("PPM", "1", 250, {}, 0),
]


def encode_image(image, image_format, **encoder_options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **encoder_options)
    return buffer.getvalue()


def make_large_file(image_format, mode, megapixels, encoder_options, padding_mb):
    side = math.isqrt(megapixels * 10**6)
    return encode_image(Image.new(mode, (side, side), "grey"), image_format, **encoder_options) + bytes(
        padding_mb << 20
    )


def main():
    pillow_heif.register_heif_opener()
    small_file = encode_image(Image.fromarray(skimage.data.astronaut()), "JPEG")
    large_files = [make_large_file(*spec) for spec in LARGEST_IMAGES]
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        Server(Path(temp_directory), None, "--upload-memory", str(UPLOAD_MEMORY_MB)) as server,
        ThreadPoolExecutor(len(large_files)) as executor,
    ):
        pid = server.process.pid
        idle_mb = read_memory_mb(pid, "VmRSS")
        futures = [
            executor.submit(server.client.post, "/v1/locate", files={"image": content}, timeout=None)
            for content in large_files
        ]
        wall_times_s = []
        cpu_times_s = []
        while not all(future.done() for future in futures):
            wall_start = time.perf_counter()
            cpu_start = read_cpu_seconds(pid)
            server.client.post("/v1/locate", content=small_file).raise_for_status()
            wall_times_s.append(time.perf_counter() - wall_start)
            cpu_times_s.append(read_cpu_seconds(pid) - cpu_start)
            time.sleep(0.2)
        for (image_format, mode, megapixels, *_), future in zip(LARGEST_IMAGES, futures, strict=True):
            response = future.result()
            print(image_format, mode, megapixels, "MP:", response.status_code, response.json().get("detail", ""))
        peak_mb = read_memory_mb(pid, "VmHWM")
        final_mb = read_memory_mb(pid, "VmRSS")
        print(f"MB: {idle_mb:.0f} before, {peak_mb:.0f} peak, {final_mb:.0f} after")
        print(
            f"The slowest of {len(wall_times_s)} small requests: {max(wall_times_s):.2f} s, "
            f"and {max(cpu_times_s):.2f} s of the worker's CPU time"
        )


if __name__ == "__main__":
    main()
