"""Times `identify` in a collection of 100 faces, alone and beside others, and in a large collection. Linux only.

    python -m benchmarks.collection_sizes [--collections N] [--faces N]

Times are medians of CPU time in one process, from the key's look-up to the names, without HTTP. The templates are
random. A million faces require about 1 GB of temporary disk space.
"""

import os
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.synthetic_data import generate_face_images
from facespace.app.gallery.options import KeyRequest
from facespace.app.gallery.service import GalleryService
from facespace.app.gallery.startup import StartupModel
from facespace.app.library.options import IdentifyOptions
from facespace.app.settings import Settings
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Access
from testbed.server import read_memory_mb
from testbed.synthetic_collections import add_collections

REPEAT_COUNT = 60
SMALL_FACE_COUNT = 100


def prepare_case(stack, face_count, neighbour_count):
    """Load a collection of `face_count` faces beside `neighbour_count` small ones, and return (service, key)."""
    settings = Settings(data_dir=Path(stack.enter_context(tempfile.TemporaryDirectory())), database_url=None)
    database = stack.enter_context(closing(Database.from_settings(settings)))
    service = GalleryService(settings, database, StartupModel.from_settings(settings))
    service.model_cache.refresh()
    matcher = service.model_cache.get_serving_version().model.matcher
    rng = np.random.default_rng(0)
    add_collections(database, matcher, ["timed"], face_count, rng)
    if neighbour_count:
        add_collections(database, matcher, [f"c{index}" for index in range(neighbour_count)], SMALL_FACE_COUNT, rng)
    initial_mb = read_memory_mb(os.getpid(), "RssAnon")
    start_time = time.thread_time()
    service.template_cache.refresh()
    duration_s = time.thread_time() - start_time
    print(
        f"{face_count:,} faces beside {neighbour_count:,} collections: loaded in {duration_s:.1f} s"
        f" and {read_memory_mb(os.getpid(), 'RssAnon') - initial_mb:.0f} MB",
        flush=True,
    )
    return service, service.create_key("timed", KeyRequest(role="admin")).key


def time_identification(service, key, content):
    """Return the CPU time in ms of identifying the image file `content` with `key`."""
    start_time = time.thread_time()
    gallery = service.with_access(Access(key=service.authenticate_key(key)))
    gallery.identify_faces(content, IdentifyOptions(), include_candidates=True)
    return 1000 * (time.thread_time() - start_time)


@click.command(help=__doc__)
@click.option("--collections", "neighbour_count", type=int, default=1000, show_default=True)
@click.option("--faces", "large_face_count", type=int, default=1_000_000, show_default=True)
def main(neighbour_count, large_face_count):
    content = next(generate_face_images())
    sizes = [(SMALL_FACE_COUNT, 0), (SMALL_FACE_COUNT, neighbour_count), (large_face_count, 0)]
    with ExitStack() as stack, threadpool_limits(1):
        cases = [prepare_case(stack, *size) for size in sizes]
        durations_ms = [[] for _ in cases]
        # The cases are shuffled in every round, so that neither load nor the cache's contents favour one of them.
        rng = np.random.default_rng(0)
        for _ in range(REPEAT_COUNT):
            for index in rng.permutation(len(cases)):
                durations_ms[index].append(time_identification(*cases[index], content))
    for (face_count, other_count), samples in zip(sizes, durations_ms, strict=True):
        print(f"{face_count:,} faces beside {other_count:,} collections: identify {statistics.median(samples):.1f} ms")


if __name__ == "__main__":
    main()
