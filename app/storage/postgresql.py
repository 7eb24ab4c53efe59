"""The PostgreSQL engine's connections, which have a client-side response timeout.

A frozen server still acknowledges TCP packets, and enforces none of its own timeouts, so only the client can detect it.
"""

from typing import Any

import psycopg
from psycopg.abc import PQGen
from sqlalchemy import Engine, event

_PING_TIMEOUT_S = 3


class TimedConnection(psycopg.Connection[Any]):
    """A connection that closes, and raises `OperationalError`, if an operation exceeds `response_timeout_s`."""

    response_timeout_s: float | None = _PING_TIMEOUT_S

    def wait[Result](self, gen: PQGen[Result], interval: float = 0.1, timeout: float | None = None) -> Result:
        try:
            return super().wait(gen, interval, timeout or self.response_timeout_s)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                self.pgconn.finish()  # A statement is still in flight, so the connection cannot be reused.
            raise


def install_timed_connections(engine: Engine) -> None:
    """Make `engine` create `TimedConnection`s, whose timeout is reset to `_PING_TIMEOUT_S` on return to the pool."""

    @event.listens_for(engine, "do_connect")
    def create_connection(dialect: object, record: object, args: list[Any], kwargs: dict[str, Any]) -> TimedConnection:
        return TimedConnection.connect(*args, **kwargs)

    @event.listens_for(engine, "checkin")
    def reset_timeout(connection: TimedConnection | None, record: object) -> None:
        if connection:
            connection.response_timeout_s = _PING_TIMEOUT_S
