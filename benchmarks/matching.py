"""Times `identify` and `verify` as the gallery grows. Linux only.

    python -m benchmarks.matching [--faces N]... [--http-faces N]...

The first table times only the index search, on random templates with ten per person, so that every mixture is fitted
by EM. The second times HTTP requests, where `match` includes database access. 100,000 faces require 3.5 GB of
temporary disk space.
"""

import contextlib
import itertools
import re
import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.synthetic_data import generate_face_images, populate_gallery
from facespace.app.settings import Settings
from facespace.app.storage.database import Database
from facespace.core.match.index import TemplateIndex
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from testbed.server import Server, read_memory_mb
from testbed.synthetic_collections import make_random_templates

REPEAT_COUNT = 50


def time_index_search(gallery_sizes, rng):
    matcher = read_model(DEFAULT_MODEL_PATH).matcher
    index = TemplateIndex(matcher)
    for previous_size, size in itertools.pairwise([0, *sorted(gallery_sizes)]):
        for offset in range(previous_size, size, 50_000):
            face_ids = np.arange(offset, min(offset + 50_000, size))
            index.upsert(
                face_ids, 1 + face_ids // 10, make_random_templates(rng, len(face_ids), matcher.template_length)
            )
        durations_ms = []
        for probe in make_random_templates(rng, REPEAT_COUNT, matcher.template_length):
            start_time = time.thread_time()
            index.identify(probe, 0.005)
            durations_ms.append(1000 * (time.thread_time() - start_time))
        print(f"{size:>9,} faces: search {statistics.median(durations_ms):.2f} ms of CPU", flush=True)


def time_request_stages(server, route, **request_options):
    """Return a summary of the median time in ms of a request to `route` and of each stage in its Server-Timing."""
    samples = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        server_timing = (
            server.client.post(f"/v1/{route}", **request_options).raise_for_status().headers["Server-Timing"]
        )
        samples.append(
            {"request": 1000 * (time.perf_counter() - start_time)}
            | dict(re.findall(r"(\w+);dur=([\d.]+)", server_timing))
        )
    return ", ".join(
        f"{stage} {statistics.median(float(sample[stage]) for sample in samples):.2f}" for stage in samples[0]
    )


def time_http_requests(gallery_sizes, rng):
    content = next(generate_face_images())
    with tempfile.TemporaryDirectory() as temp_directory:
        server = Server(Path(temp_directory))
        with server:
            print("verify, ms:", time_request_stages(server, "verify", files={"image": content, "other": content}))
        for previous_size, size in itertools.pairwise([0, *sorted(gallery_sizes)]):
            with contextlib.closing(Database.from_settings(Settings(data_dir=server.data_dir))) as database:
                populate_gallery(database, size - previous_size, rng)
            start_time = time.perf_counter()
            with server:
                print(f"{size:>9,} faces: ready in {time.perf_counter() - start_time:.1f} s; identify, ms:", end=" ")
                stage_summary = time_request_stages(server, "identify", content=content)
                print(f"{stage_summary}; {read_memory_mb(server.process.pid, 'VmRSS'):.0f} MB")


@click.command(help=__doc__)
@click.option("--faces", "gallery_sizes", type=int, multiple=True, default=(100, 100_000, 1_000_000))
@click.option("--http-faces", "http_gallery_sizes", type=int, multiple=True, default=(100, 100_000))
def main(gallery_sizes, http_gallery_sizes):
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        time_index_search(gallery_sizes, rng)
    time_http_requests(http_gallery_sizes, rng)


if __name__ == "__main__":
    main()
