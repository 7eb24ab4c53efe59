"""Helpers that run CLI commands, and a real service on a loopback socket behind a scriptable proxy."""

import contextlib
import csv
import io
import json
import socket
import threading
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from click.testing import CliRunner
from starlette.responses import JSONResponse

from facespace.app.cli import main
from testbed.server import wait_until
from tests.helpers import encode_image

PATH_PREFIX = "/behind/a/proxy"
_PORTS = range(8260, 8280)
_PROXY_VARIABLES = [
    convert_case(f"{scheme}_proxy")
    for scheme in ("http", "https", "all", "no")
    for convert_case in (str.lower, str.upper)
]


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """The standard output, parsed as JSON Lines."""
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]

    @property
    def rows(self):
        """The standard output, parsed as CSV."""
        return list(csv.DictReader(io.StringIO(self.stdout, newline="")))

    @property
    def record(self):
        """The only record of a successful command."""
        assert self.exit_code == 0, self.stderr
        (record,) = self.records
        return record

    def assert_aborted(self, expected_message):
        """Assert that the command exited with status 1, no output, and an error that contains `expected_message`."""
        assert (self.exit_code, self.stdout) == (1, ""), self.stderr
        last_line = self.stderr.splitlines()[-1]
        assert last_line.startswith("Error: ")
        assert expected_message in last_line, last_line


def run_command(data_dir, *arguments, stdin=None, **variables):
    """Run `facespace` in this process on `data_dir`, with the environment `variables` and no inherited proxy or URL."""
    unset_variables = dict.fromkeys([*_PROXY_VARIABLES, "FACESPACE_URL"])
    environment = unset_variables | {"FACESPACE_DATA_DIR": str(data_dir)} | variables
    result = CliRunner(env=environment).invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    return CommandResult(result.exit_code, result.stdout_bytes.decode(), result.stderr)


def write_file(name, content):
    """Write `content` to the path `name` and return it. An `AnnotatedImage` is encoded as PNG, for any extension."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else encode_image(content.image))
    return path


def make_problem_response(status, code, **headers):
    content = {"status": status, "code": code, "detail": f"scripted error {code}"}
    return JSONResponse(content, status, headers, "application/problem+json")


@dataclass
class ScriptedProxy:
    """Serves `app` under `PATH_PREFIX` and logs each request.

    Each request consumes one entry of `scripted_responses`. If that is None, or the list is empty, `app` handles it.
    """

    app: object
    url: str = ""
    scripted_responses: list = field(default_factory=list)
    requests: list = field(default_factory=list)  # Each entry is (method, path, Authorization header).

    async def __call__(self, scope, receive, send):
        app = self.app
        if scope["type"] == "http":
            self.requests.append((scope["method"], scope["path"], dict(scope["headers"]).get(b"authorization")))
            if self.scripted_responses:
                app = self.scripted_responses.pop(0) or app
            path = scope["path"].removeprefix(PATH_PREFIX) if scope["path"].startswith(PATH_PREFIX) else "/not-found"
            scope = scope | {"path": path, "raw_path": scope["raw_path"].removeprefix(PATH_PREFIX.encode())}
        await app(scope, receive, send)


@contextlib.contextmanager
def listen_on_free_port():
    """Yield a listening loopback socket, on which nothing accepts connections yet, and its URL."""
    for port in _PORTS:
        with socket.socket() as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                listener.bind(("127.0.0.1", port))
                listener.listen()
            except OSError:
                continue
            yield listener, f"http://127.0.0.1:{port}"
            return
    raise RuntimeError(f"no port in {_PORTS} is free")


@contextlib.contextmanager
def serve_behind_proxy(app):
    """Serve `app` in a background thread, and yield its `ScriptedProxy`."""
    with listen_on_free_port() as (listener, url):
        proxy = ScriptedProxy(app, url + PATH_PREFIX)
        server = uvicorn.Server(uvicorn.Config(proxy, log_config=None, ws="none", interface="asgi3"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield proxy
        finally:
            server.should_exit = True
            thread.join()
