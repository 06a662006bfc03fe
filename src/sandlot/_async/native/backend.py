"""I/O on asyncio. Its twin is `sandlot._sync.native.backend`."""

import asyncio
import inspect
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from sandlot._shared.http import Route, Unconnected
from sandlot._shared.results import OutputHandler
from sandlot._shared.sockets import BaseSocket, broken

T = TypeVar("T")

_BULK = 16 << 10  # a fast transfer might never have to wait, and would starve other tasks

sleep = asyncio.sleep
run_blocking = asyncio.to_thread
# On Windows a socket stays bound to the loop that first used it.
_idle: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Route, list[Any]]] = WeakKeyDictionary()


def idle_connections(route: Route) -> list[Any]:
    return _idle.setdefault(asyncio.get_running_loop(), {}).setdefault(route, [])


async def notify(handler: OutputHandler[T] | None, value: T) -> None:
    if handler and inspect.isawaitable(result := handler(value)):
        await result


async def iterate_blocking(items: Iterator[bytes]) -> AsyncIterator[bytes]:
    end: Any = object()
    while (item := await asyncio.to_thread(next, items, end)) is not end:
        yield item


async def _addresses(host: str, port: int) -> list[Any]:
    try:
        return socket.getaddrinfo(
            host.encode(), port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
        )
    except socket.gaierror:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


class AsyncSocket(BaseSocket):
    @classmethod
    async def connect(cls, host: str, port: int, timeout: float | None) -> Self:
        try:
            async with asyncio.timeout(timeout):
                *others, last = await _addresses(host, port)
            for family, *_, address in others:
                try:
                    return await cls._connect(family, address, timeout)
                except OSError:
                    continue
            return await cls._connect(last[0], last[-1], timeout)
        except OSError as error:
            raise Unconnected(str(broken(error))) from error

    @classmethod
    async def _connect(cls, family: int, address: Any, timeout: float | None) -> Self:
        connection = socket.socket(family)
        try:
            connection.setblocking(False)
            async with asyncio.timeout(timeout):
                await asyncio.get_running_loop().sock_connect(connection, address)
        except BaseException:
            connection.close()
            raise
        return cls(connection)

    async def read(self, timeout: float | None) -> memoryview:
        try:
            async with asyncio.timeout(timeout):
                size = await asyncio.get_running_loop().sock_recv_into(self._own(), self._buffer)
        except OSError as error:
            raise broken(error) from error
        if size >= _BULK:
            await asyncio.sleep(0)
        return self._received(size)

    async def write(self, data: bytes | memoryview, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout):
                await asyncio.get_running_loop().sock_sendall(self._own(), data)
        except OSError as error:
            raise broken(error) from error
        if len(data) >= _BULK:
            await asyncio.sleep(0)
