"""PostgreSQL, PgBouncer and nginx as local processes on Unix sockets, for tests of multi-replica deployments."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx2

from testbed.server import ADMIN_HEADERS, wait_until

_SEARCH_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
NGINX = shutil.which("nginx", path=_SEARCH_PATH)
PG_CTL = shutil.which("pg_ctl", path=_SEARCH_PATH)
PGBOUNCER = shutil.which("pgbouncer", path=_SEARCH_PATH)
_NGINX_CONFIG_PATH = Path(__file__).parents[2] / "deploy" / "nginx.conf"
_PGBOUNCER_CONFIG_TEMPLATE = """
[databases]
postgres = host={directory} user=facespace
[pgbouncer]
unix_socket_dir = {directory}
auth_type = any
pool_mode = transaction
server_round_robin = 1
"""


class PostgreSQLServer:
    """A private PostgreSQL server in `directory`, which tests may stop and restart."""

    def __init__(self, directory):
        self._directory = directory
        self._user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
        self.url = f"postgresql://facespace@/postgres?host={directory}&port=5432"
        self.options = f"--options=-k {directory} -p 5432 -h ''"
        shutil.chown(directory, self._user or os.geteuid())

    def run_pg_ctl(self, *arguments):
        command = [PG_CTL, "--silent", "--pgdata=data", "--log=log", *arguments]
        subprocess.run(command, cwd=self._directory, user=self._user, check=True)

    @contextlib.contextmanager
    def run_pgbouncer(self):
        """Yield the URL of a PgBouncer in transaction mode, which assigns server sessions round-robin."""
        Path(self._directory, "pgbouncer.ini").write_text(_PGBOUNCER_CONFIG_TEMPLATE.format(directory=self._directory))
        with subprocess.Popen([PGBOUNCER, "--quiet", "pgbouncer.ini"], cwd=self._directory, user=self._user) as process:
            try:
                wait_until(Path(self._directory, ".s.PGSQL.6432").exists)
                yield self.url.replace("port=5432", "port=6432")
            finally:
                process.terminate()

    @classmethod
    @contextlib.contextmanager
    def run_temporary(cls):
        with tempfile.TemporaryDirectory() as directory:  # The user "postgres" cannot access pytest's directories.
            server = cls(directory)
            server.run_pg_ctl("init", "--options=--username=facespace --auth=trust --encoding=UTF8 --no-sync")
            server.run_pg_ctl("start", server.options)
            try:
                yield server
            finally:
                server.run_pg_ctl("stop", "--mode=immediate")


@contextlib.contextmanager
def run_nginx(ports, log_path, substitutions=None):
    """Run nginx as a proxy for the local `ports`, and yield a client for it.

    The configuration is deploy/nginx.conf with local addresses. `substitutions` maps further patterns to replacements.
    """
    with tempfile.TemporaryDirectory() as directory, log_path.open("a") as log_file:
        socket_path = Path(directory, "socket")
        config = _NGINX_CONFIG_PATH.read_text()
        for pattern, replacement in {
            r"listen 8080;": f"listen unix:{socket_path};",
            r"resolver \S+ .*;": "",
            r"server replica:8000 resolve (.*;)": "".join(rf"server 127.0.0.1:{port} \1" for port in ports),
            **(substitutions or {}),
        }.items():
            config, match_count = re.subn(pattern, replacement, config)
            assert match_count == 1
        Path(directory, "nginx.conf").write_text(config)
        command = [NGINX, "-e", "stderr", "-p", directory, "-c", "nginx.conf"]
        with subprocess.Popen(command, stdout=log_file, stderr=log_file) as process:
            try:
                wait_until(lambda: process.poll() is not None or "start worker process " in log_path.read_text())
                assert process.poll() is None, log_path.read_text()
                # After a response that precedes the end of the request body, nginx closes the connection although it
                # has sent `Connection: keep-alive`. A pooled connection would race with that.
                limits = httpx2.Limits(max_keepalive_connections=0)
                transport = httpx2.HTTPTransport(uds=str(socket_path), limits=limits)
                with httpx2.Client(
                    base_url="http://nginx", headers=ADMIN_HEADERS, transport=transport, timeout=300
                ) as client:
                    yield client
            finally:
                process.terminate()
