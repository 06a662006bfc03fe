# Generated from _async/net/pool.py by scripts/generate. Do not edit.
"""Requests, on connections that are kept for the next. A connection has one user at a time."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from sandlot._shared.http import Broken, Route
from sandlot._sync.native.backend import idle_connections
from sandlot._sync.net.dial import dial
from sandlot._sync.net.http1 import Http1, Patience
from sandlot._sync.net.stream import Stream

if TYPE_CHECKING:
    from sandlot._sync.net.http2 import Http2

_MAX_IDLE = 128
_IDLE_SECONDS = 50  # below the 60 s after which many load balancers forget a connection


class Response:
    """Read it to its end, or close it."""

    def __init__(self, connection: "Http1 | Http2", route: Route) -> None:
        self.status = connection.status
        self.headers = connection.headers
        self._connection: Http1 | Http2 | None = connection
        self._route = route
        self._whole = False

    def read(self, patience: Patience) -> bytes:
        """The next piece of the body; empty at its end."""
        if (connection := self._connection) is None:
            if self._whole:
                return b""
            raise Broken("the response was closed")
        try:
            data = connection.read(patience)
        except BaseException:
            self.close()
            raise
        if connection.complete:
            self._whole = True
            idle = idle_connections(self._route)
            if connection.reusable and len(idle) < _MAX_IDLE:
                self._connection = None
                idle.append((connection, time.monotonic()))
            self.close()
        return data

    def read_all(self, patience: Patience, limit: int) -> bytes:
        pieces, size = [], 0
        while piece := self.read(patience):
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                self.close()
                raise Broken(f"its answer is larger than {limit >> 20} MiB")
        return b"".join(pieces)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.stream.close()

    __del__ = close


def _take_idle(route: Route) -> "Http1 | Http2 | None":
    """`pop` and `append` are atomic, so there is no lock for a fork to copy while it is held."""
    idle: list[tuple[Http1 | Http2, float]] = idle_connections(route)
    while True:
        try:
            connection, since = idle.pop()
        except IndexError:
            return None
        with suppress(Broken):
            if time.monotonic() - since < _IDLE_SECONDS and connection.stream.read_now() is None:
                return connection
        connection.stream.close()


def _open(route: Route, patience: Patience) -> "Http1 | Http2":
    if not route.grpc:
        return Http1(dial(route, patience()), route)
    from sandlot._sync.net.http2 import Http2  # slow to import

    return Http2(dial(route, patience()), route)


def request(
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes | Iterator[bytes],
    patience: Patience,
    on_stream: Callable[[Stream], None] | None = None,
) -> Response:
    """One try. Raises `Broken`, or whatever `body` raises. Closing the stream breaks it off."""
    connection = _take_idle(route) or _open(route, patience)
    try:
        if on_stream:
            on_stream(connection.stream)
        connection.exchange(method, target, headers, body, patience)
    except BaseException:
        connection.stream.close()
        raise
    return Response(connection, route)
