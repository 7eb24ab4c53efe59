"""The configuration of Uvicorn."""

import asyncio
import sys
from contextlib import closing

import pytest

from facespace.app.api.state import State
from facespace.app.runtime.shared_memory import SharedMemory, allocate_slots
from facespace.app.server.processes import create_server
from facespace.app.settings import Settings


@pytest.mark.parametrize(("worker_count", "expected_loop"), [(1, "proactor"), (2, asyncio.SelectorEventLoop)])
def test_windows_workers_share_socket_on_selector_loop(tmp_path, monkeypatch, worker_count, expected_loop):
    state = State(Settings(data_dir=tmp_path), memory=SharedMemory(allocate_slots(worker_count)))
    with closing(state.database), monkeypatch.context() as patch:
        config = create_server(state).config
        patch.setattr(sys, "platform", "win32")
        patch.setattr(asyncio, "ProactorEventLoop", "proactor", raising=False)
        patch.setitem(sys.modules, "uvloop", None)
        assert config.get_loop_factory() == expected_loop
