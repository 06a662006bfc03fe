"""A local port that leads to a sandbox's. The sync half runs this too, in a thread."""

import asyncio
import socket
import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from sandlot._async.net.stream import AsyncStream
from sandlot._async.net.upgrade import upgrade
from sandlot._shared import frames
from sandlot._shared.call import Busy, Call
from sandlot._shared.http import Broken
from sandlot._shared.previews import check_port
from sandlot.exceptions import SandlotException

OnError = Callable[[SandlotException], object]

_HOST = "127.0.0.1"
_RESET = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
_ACCEPT_PAUSE_SECONDS = 0.1


class AsyncForward:
    """A port on this machine that leads to one in a sandbox. As a context manager, it is closed."""

    host: str
    """Always 127.0.0.1."""
    port: int
    """The local port."""

    def __init__(
        self,
        listener: socket.socket,
        call: Call,
        headers: Mapping[str, str],
        port: int,
        on_error: OnError | None,
    ) -> None:
        self.host, self.port = listener.getsockname()
        self._listener = listener
        self._call = call
        self._headers = headers
        self._target = f"{frames.PATH}{port}"
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._tasks = {asyncio.create_task(self._accept())}

    @classmethod
    async def _open(
        cls,
        call: Call,
        headers: Mapping[str, str],
        port: int,
        local_port: int,
        on_error: OnError | None,
    ) -> Self:
        check_port(call, port)
        check_port(call, local_port, "the local port", least=0)
        try:
            listener = socket.create_server((_HOST, local_port), backlog=socket.SOMAXCONN)
        except OSError as error:
            reason = str(error.strerror).partition(" (")[0]
            raise call.invalid(
                f"cannot listen on local port {local_port}: {reason}; 0 picks a free one"
            ) from None
        listener.setblocking(False)
        return cls(listener, call, headers, port, on_error)

    def __repr__(self) -> str:
        return f"<AsyncForward {self.host}:{self.port}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stops listening, and resets the connections that are open."""
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.wait(self._tasks)
        finally:
            self._listener.close()

    async def _accept(self) -> None:
        while True:
            try:
                local, _ = await self._loop.sock_accept(self._listener)
            except OSError:  # out of descriptors, or that client has already left
                await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
            else:
                self._start(local)

    def _start(self, local: socket.socket) -> None:
        def finish(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if task.cancelled() or task.exception():
                with suppress(OSError):
                    local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            local.close()
            if not task.cancelled() and isinstance(error := task.exception(), SandlotException):
                self._report(error)

        task = asyncio.create_task(self._carry(local))
        self._tasks.add(task)
        task.add_done_callback(finish)

    def _report(self, error: SandlotException) -> None:
        if self._on_error:
            self._on_error(error)
        elif logger := self._call.config.logger:
            logger.warning("%s: %s", self._call.operation, error.message)

    async def _carry(self, local: socket.socket) -> None:
        call = Call(self._call.config, self._call.operation, self._call.sandbox_id)
        local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            remote, early = await upgrade(call, self._target, self._headers, frames.PROTOCOL)
        except (Broken, Busy) as problem:  # as with TCP, trying again is up to whoever connected
            raise call.final(problem) from None
        try:
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(self._send(local, remote))
                await self._receive(remote, local, early)
                # The server hangs up once both directions have ended, or the guest has failed.
                if not sending.done():
                    raise Broken("the connection was reset")
        finally:
            remote.close()

    async def _send(self, local: socket.socket, remote: AsyncStream) -> None:
        while data := await self._loop.sock_recv(local, frames.MAX_BYTES):
            await remote.write(frames.frame(data), None)
        await remote.write(frames.END, None)

    async def _receive(self, remote: AsyncStream, local: socket.socket, early: bytes) -> None:
        decoder = frames.Decoder()
        data = early or await remote.read(None)
        while data:
            await self._loop.sock_sendall(local, decoder.feed(data))
            if decoder.ended:
                local.shutdown(socket.SHUT_WR)
            data = await remote.read(None)
        if not decoder.ended:
            raise Broken("the connection was reset")
