"""The second port: cleartext HTTP/2 with prior knowledge, which is what gRPC clients speak.

Hypercorn's own server holds a connection that its client has left until the idle timeout, and loses
frames when a request is cancelled while it writes.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from h2.exceptions import ProtocolError
from hypercorn.asyncio.task_group import TaskGroup
from hypercorn.events import Closed, Event, RawData
from starlette.types import ASGIApp

from sandlot.server.api import http2
from sandlot.server.api.connection import HEAD_SECONDS, IDLE_SECONDS, bad_request

_PREFACE_START = b"PRI * "
_READ_BYTES = 1 << 16
_LINGER_SECONDS = 1
_SHUTDOWN_SECONDS = 10


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket, backlog: int) -> AsyncIterator[None]:
    """Afterwards every stream is cut, not ended, so that its client cannot take it for complete."""
    connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_Connection(app, reader, writer).run())
        connections[task] = writer
        task.add_done_callback(connections.pop)

    server = await asyncio.start_server(accept, sock=listener, backlog=backlog)
    try:
        yield
    finally:
        server.close()
        for writer in connections.values():
            writer.transport.abort()
        if connections:
            await asyncio.wait(connections, timeout=_SHUTDOWN_SECONDS)


class _Connection:
    def __init__(
        self, app: ASGIApp, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._reader, self._writer = reader, writer
        self._tasks = TaskGroup(self._loop)
        self._protocol = http2.Protocol(app, self._tasks, self._send, self._set_idle)
        self._timer = self._loop.call_later(HEAD_SECONDS, self._close)

    async def run(self) -> None:
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                data = await self._reader.readexactly(len(_PREFACE_START))
                if data == _PREFACE_START:
                    await self._converse(data)
                else:
                    self._writer.write(bad_request("this port is for gRPC, and speaks only HTTP/2"))
        finally:
            self._close()

    async def _converse(self, data: bytes) -> None:
        async with self._tasks:
            try:
                self._set_idle(True)
                await self._protocol.open()
                with suppress(OSError):
                    while data and not self._writer.is_closing():
                        await self._protocol.handle(RawData(data))
                        data = await self._reader.read(_READ_BYTES)
            finally:
                self._close()
                await self._protocol.handle(Closed())

    async def _send(self, event: Event) -> None:
        if isinstance(event, Closed):
            self._close()
            await self._protocol.handle(event)
        elif isinstance(event, RawData) and not self._writer.is_closing():
            self._writer.write(event.data)
            with suppress(OSError):  # the reader finds out too
                await self._writer.drain()

    def _set_idle(self, idle: bool) -> None:
        self._timer.cancel()
        if idle and not self._writer.is_closing():
            self._timer = self._loop.call_later(IDLE_SECONDS, self._retire)

    def _retire(self) -> None:
        """GOAWAY tells the client that a request which crosses it may be sent again."""
        with suppress(ProtocolError):
            self._protocol.connection.close_connection()
        if not self._writer.is_closing():
            self._writer.write(self._protocol.connection.data_to_send())
        self._close()

    def _close(self) -> None:
        self._timer.cancel()
        if not self._writer.is_closing():
            self._writer.close()  # which waits for a client that may never read
            self._loop.call_later(_LINGER_SECONDS, self._writer.transport.abort)
