"""Compares the median `locate` time with a peer's, alternating requests between the two services.

python -m benchmarks.speed DATA URL PEER_URL
"""

import re
import time
from pathlib import Path

import click
import httpx2
import numpy as np
from PIL import Image, ImageOps

from benchmarks.tables import print_metrics
from facespace.app.evaluation.detections import encode_jpeg
from facespace.app.limits import IMAGE_SUFFIXES


def _time_request(client: httpx2.Client, content: bytes, options: dict[str, float]) -> tuple[float, float, float]:
    """Return the `locate` duration from the Server-Timing header and the request duration in ms, and `min_face`."""
    start_time = time.perf_counter()
    response = client.post("/v1/locate", files={"image": content}, params=options).raise_for_status()
    request_ms = 1000 * (time.perf_counter() - start_time)
    engine_ms = float(dict(re.findall(r"(\w+);dur=([\d.]+)", response.headers["Server-Timing"]))["locate"])
    return engine_ms, request_ms, response.json().get("image", {}).get("min_face")


def _load_images(directory: Path, image_count: int, size: tuple[int, int] | None) -> list[tuple[bytes, int]]:
    """Return each image as a JPEG file, resized to `size` if that is set, with its shorter side in pixels."""
    images = []
    for path in sorted(path for path in directory.iterdir() if path.suffix in IMAGE_SUFFIXES)[:image_count]:
        with Image.open(path) as image:
            is_usable = image.format == "JPEG" and not size
            content = path.read_bytes() if is_usable else encode_jpeg(ImageOps.fit(image, size or image.size))
            images.append((content, min(size or image.size)))
    return images


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("urls", nargs=2)
@click.option("--share", "min_face_divisor", default=8, help="min_face is the shorter image side divided by this.")
@click.option("--max-angle", default=180.0)
@click.option("--defaults", is_flag=True, help="Send no options, and give the peer the resulting min_face.")
def main(data_directory: Path, urls: tuple[str, str], min_face_divisor: int, max_angle: float, defaults: bool) -> None:
    client, peer_client = (httpx2.Client(base_url=url, timeout=60, trust_env=False) for url in urls)
    datasets = {"webcam": ("bioid", 160, None), "web": ("helen", 160, None), "12 MP": ("helen", 30, (4000, 3000))}
    if defaults:
        datasets |= {"crowds": ("scenes", 160, None), "no faces": ("empty", 160, None)}
    for name, (directory_name, image_count, size) in datasets.items():
        timings = []
        for content, shorter_side in _load_images(data_directory / directory_name, image_count, size):
            options = {"min_face": max(24, shorter_side // min_face_divisor), "max_angle": max_angle}
            *durations, min_face = _time_request(client, content, {} if defaults else options)
            peer_durations = _time_request(peer_client, content, {"min_face": min_face} if defaults else options)[:2]
            timings.append([durations, peer_durations])
        facespace_medians, peer_medians = np.median(timings, axis=0)
        for stage, facespace_ms, peer_ms in zip(("engine", "request"), facespace_medians, peer_medians, strict=True):
            print_metrics(
                f"{name} {stage}", {"ms": facespace_ms, "peer's ms": peer_ms, "ratio": peer_ms / facespace_ms}
            )


if __name__ == "__main__":
    main()
