"""HTTP helpers that use raw sockets, so that a test controls when each byte is sent to a real server."""

import contextlib
import http.client
import os
import signal
import socket
import sys
from pathlib import Path

import httpx2
import pytest

from testbed.server import ADMIN_HEADERS, ADMIN_KEY, wait_until

MB = 1 << 20
LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="these tests inspect processes through /proc")


@contextlib.contextmanager
def pause_process(pid):
    """Suspend the process `pid` for the duration of the block."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def connect_to_each_worker(server):
    """Yield one client per worker of a two-worker `server`, each with a keep-alive connection to that worker."""
    server.client.get("/healthz", headers={"Connection": "close"})
    with contextlib.ExitStack() as stack:
        clients = []
        for paused_pid in server.list_child_pids():
            client = httpx2.Client(base_url=server.client.base_url, headers=ADMIN_HEADERS, timeout=120, trust_env=False)
            clients.append(stack.enter_context(client))
            with pause_process(paused_pid):
                client.get("/healthz")
        yield clients


def open_connection(server):
    return socket.create_connection(("127.0.0.1", server.client.base_url.port), 60)


def build_request_head(content_length, target="/v1/locate", method="POST", **headers):
    all_headers = {
        "Host": "localhost",
        "Authorization": f"Bearer {ADMIN_KEY}",
        "Content-Length": content_length,
    } | headers
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in all_headers.items()), "", ""]
    return "\r\n".join(lines).encode()


def start_upload(server, body, target="/v1/locate", *, content_length=None, **headers):
    """Send the headers and `body`, and return the socket. A larger `content_length` leaves the upload incomplete."""
    connection = open_connection(server)
    connection.sendall(build_request_head(content_length or len(body), target, **headers) + body)
    return connection


def read_response(connection):
    """Read one response from `connection`, and store its content in the `body` attribute."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        response.body = response.read()
    return response


def is_closed(connection):
    """Return whether the peer has closed `connection`. This discards pending data and does not block."""
    connection.setblocking(False)
    try:
        with contextlib.suppress(ConnectionResetError):
            while connection.recv(MB):
                pass
    except BlockingIOError:
        return False
    return True
