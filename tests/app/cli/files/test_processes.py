"""Tests of batches that run in forked workers."""

import os
import signal
import sys
from pathlib import Path

import pytest

from facespace.app.cli.files.processes import choose_process_count, map_in_processes
from facespace.app.runtime import cgroups
from facespace.core.errors import FacespaceError
from tests.support.command_line import write_file

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.filterwarnings("ignore:.*is multi-threaded:DeprecationWarning"),  # pytest-xdist has a thread
]


@pytest.mark.parametrize(
    ("item_count", "max_count", "expected"), [(5, None, 0), (50, None, 3), (900, None, 8), (900, 2, 2)]
)
def test_process_count_is_limited_by_items_cores_and_option(monkeypatch, item_count, max_count, expected):
    monkeypatch.setattr(cgroups, "count_cores", lambda: 8)
    assert choose_process_count(item_count, max_count) == expected


def test_results_are_ordered_and_all_but_the_first_come_from_workers():
    values, process_ids = zip(*map_in_processes(lambda index: (-index, os.getpid()), 200, 2), strict=True)
    assert values == tuple(range(0, -200, -1))
    assert process_ids[0] == os.getpid()
    assert os.getpid() not in process_ids[1:]


def test_killed_worker_raises_error():
    with pytest.raises(FacespaceError, match="worker process was killed"):
        list(map_in_processes(lambda index: index == 30 and signal.raise_signal(signal.SIGKILL), 100, 2))


@pytest.mark.slow
def test_forked_command_writes_the_output_of_a_single_job(run_local, monkeypatch, grace_face):
    monkeypatch.setattr(cgroups, "count_cores", lambda: 2)
    for index in range(40):
        write_file(f"in/{index:02}.png", b"text" if index == 20 else grace_face.rotate(9 * index))
    forked_result = run_local("locate", "in", "--crops", "crops")
    crops = {path: path.read_bytes() for path in Path("crops").glob("*.jpg")}
    assert (len(crops), forked_result.exit_code) == (39, 3)
    assert forked_result == run_local("locate", "in", "--crops", "crops", "--overwrite", "-j", 1)
    assert crops == {path: path.read_bytes() for path in crops}
