"""Prometheus metrics. Each worker writes to its shared memory slot, and the scraped worker sums all slots.

The multiprocess mode of prometheus_client is not used: it maps sparse files, so a full disk would crash the workers.
"""

import asyncio
import bisect
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from facespace.app.api.model_lookup import get_version
from facespace.app.api.state import State
from facespace.app.runtime.shared_memory import BUCKET_BOUNDS_S, Series, SharedMemory, Slot
from facespace.app.storage import schema
from facespace.app.storage.database import Database, StorageError, count_rows

_DATABASE_TIMEOUT_S = 3  # The other metrics must remain available while the database is unresponsive.
_GAUGES = {  # Maps a `Slot` field to its metric name and help text.
    "is_serving": ("workers", "Worker processes that have completed warm-up and accept connections."),
    "connection_count": ("connections", "Open connections."),
    "job_count": ("queue_length", "Images that are queued for, or running on, an engine thread."),
    "upload_bytes": ("upload_bytes", "Memory used by, or reserved for, in-flight uploads."),
}

type _SeriesByLabels = dict[tuple[str, ...], list[Series]]


class Histograms:
    """Duration histograms in a worker's shared memory slot. Use them only from the event loop."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._series: dict[tuple[object, ...], Series] = {}

    def observe_duration(self, labels: tuple[object, ...], duration_s: float) -> None:
        series = self._series.get(labels) or self._series.setdefault(labels, self._find_or_create_series(labels))
        series.bucket_counts[bisect.bisect_left(BUCKET_BOUNDS_S, duration_s)] += 1
        series.sum_s += duration_s

    def _find_or_create_series(self, labels: tuple[object, ...]) -> Series:
        """Return the series for `labels`. A restarted worker reuses existing series, so counters never decrease."""
        name = " ".join(map(str, labels)).encode()
        slot = self._slot
        index = next(
            (index for index in range(slot.series_count) if slot.series[index].name == name), slot.series_count
        )
        series: Series = slot.series[index]
        series.name = name
        # Update the count last, because other workers read the slot concurrently.
        slot.series_count = max(slot.series_count, index + 1)
        return series


async def render_metrics(state: State) -> bytes:
    """Return the metrics of all workers in the Prometheus text format."""
    active_version = await get_version(state, None)
    gallery_sizes = None
    with contextlib.suppress(TimeoutError, StorageError):
        gallery_sizes = await asyncio.wait_for(
            asyncio.to_thread(_count_gallery_rows, state.database), _DATABASE_TIMEOUT_S
        )
    return await asyncio.to_thread(generate_latest, _MetricsCollector(state.memory, active_version.id, gallery_sizes))


def _count_gallery_rows(database: Database) -> dict[str, int]:
    with database.begin_read() as connection:
        return {table.name: count_rows(connection, table) for table in (schema.faces, schema.people)}


@dataclass(frozen=True)
class _MetricsCollector:
    memory: SharedMemory
    model_id: str
    gallery_sizes: dict[str, int] | None

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_request_metrics()
        for field, (name, description) in _GAUGES.items():
            yield GaugeMetricFamily(f"facespace_{name}", description, self.memory.sum_field(field))
        yield GaugeMetricFamily(
            "facespace_database_up", "Whether the database responded.", self.gallery_sizes is not None
        )
        for name, row_count in (self.gallery_sizes or {}).items():
            yield GaugeMetricFamily(f"facespace_gallery_{name}", f"Enrolled {name}.", row_count)
        yield InfoMetricFamily("facespace_model", "The active model.", {"id": self.model_id})
        yield InfoMetricFamily("facespace_build", "The release version.", {"version": version("facespace")})

    def _collect_request_metrics(self) -> Iterator[Metric]:
        by_status: _SeriesByLabels = defaultdict(list)
        by_route: _SeriesByLabels = defaultdict(list)
        by_stage: _SeriesByLabels = defaultdict(list)
        for slot in self.memory.slots:
            for shared_series in slot.series[: slot.series_count]:
                series = Series.from_buffer_copy(shared_series)
                series_type, *labels = series.name.decode().split(" ")
                (by_stage if series_type == "stage" else by_status)[*labels].append(series)
                if series_type == "request":
                    by_route[*labels[:2]].append(series)
        request_counter = CounterMetricFamily("facespace_requests", "Requests.", labels=("method", "route", "status"))
        for label_values, worker_series in sorted(by_status.items()):
            request_counter.add_metric(label_values, sum(sum(series.bucket_counts) for series in worker_series))
        yield request_counter
        yield _build_histogram(
            "request", "Time from the request headers to the response.", ("method", "route"), by_route
        )
        yield _build_histogram("stage", "Duration of each image processing stage.", ("stage",), by_stage)


def _build_histogram(name: str, description: str, labels: tuple[str, ...], series_by_labels: _SeriesByLabels) -> Metric:
    family = HistogramMetricFamily(f"facespace_{name}_duration_seconds", description, labels=labels)
    bounds = [*map(floatToGoString, BUCKET_BOUNDS_S), "+Inf"]
    for label_values, worker_series in sorted(series_by_labels.items()):
        cumulative_counts = itertools.accumulate(
            map(sum, zip(*(series.bucket_counts for series in worker_series), strict=True))
        )
        family.add_metric(
            label_values,
            list(zip(bounds, cumulative_counts, strict=True)),
            sum(series.sum_s for series in worker_series),
        )
    return family
