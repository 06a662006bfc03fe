"""Blocking I/O. Its twin is `sandlot._async.native.backend`."""

import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from sandlot._shared.http import Route, Unconnected
from sandlot._shared.results import OutputHandler
from sandlot._shared.sockets import BaseSocket, broken

T = TypeVar("T")

sleep = time.sleep
_idle: dict[Route, list[Any]] = {}


def idle_connections(route: Route) -> list[Any]:
    return _idle.setdefault(route, [])


def run_blocking(work: Callable[..., T], *args: Any) -> T:
    return work(*args)


def notify(handler: OutputHandler[T] | None, value: T) -> None:
    if handler:
        handler(value)


def iterate_blocking(items: Iterator[bytes]) -> Iterator[bytes]:
    return items


class Socket(BaseSocket):
    @classmethod
    def connect(cls, host: str, port: int, timeout: float | None) -> Self:
        try:
            # As bytes, the name needs no IDNA codec, which is slow to import.
            address: Any = host.encode(), port
            return cls(socket.create_connection(address, timeout))
        except OSError as error:
            raise Unconnected(str(broken(error))) from error

    def read(self, timeout: float | None) -> memoryview:
        try:
            (connected := self._own()).settimeout(timeout)
            return self._received(connected.recv_into(self._buffer))
        except OSError as error:
            raise broken(error) from error

    def write(self, data: bytes | memoryview, timeout: float | None) -> None:
        try:
            (connected := self._own()).settimeout(timeout)
            connected.sendall(data)
        except OSError as error:
            raise broken(error) from error
