"""Input that is sent as it comes. What piles up during one request goes together in the next."""

import asyncio
from functools import partial
from typing import Self

from sandlot._async import processes
from sandlot._async.link import AsyncLink
from sandlot._async.native.handles import spawn
from sandlot._async.processes import INPUT_PIECE
from sandlot._shared.encoding import as_bytes
from sandlot._shared.process_messages import InputKind
from sandlot.exceptions import SandboxException, SandlotException


class AsyncCommandInputHandle:
    """Close it, or use it with `async with`, to learn that all was delivered."""

    def __init__(
        self, link: AsyncLink, module: str, kind: InputKind, pid: int, timeout: float
    ) -> None:
        self._call = link.call(f"{module}.stream_input", timeout)
        self._feed = partial(processes.feed, link, self._call.operation, pid, kind, timeout=timeout)
        self._unsent = bytearray()
        self._sender: asyncio.Task[None] | None = None
        self._failure: SandlotException | None = None
        self._closed = False

    async def _send_all(self) -> None:
        try:
            while self._unsent:
                data, self._unsent = bytes(self._unsent), bytearray()
                await self._feed(data)
        except SandlotException as error:
            self._failure = error
        self._sender = None

    async def _drain(self) -> None:
        if self._sender:
            await asyncio.shield(self._sender)
        if self._failure:
            raise self._failure

    async def send(self, data: str | bytes) -> None:
        """Queues data, in order. It waits only while more than 4 MiB is queued.

        Raises:
            SandboxException: If this is closed, or earlier data could not be delivered.
        """
        if self._failure:
            raise self._failure
        if self._closed:
            hint = "Open another with `stream_input`."
            raise self._call.error(
                SandboxException, "the input handle is closed", code="closed", hint=hint
            )
        self._unsent += as_bytes(self._call, data)
        self._sender = self._sender or spawn(self._send_all())
        if len(self._unsent) > 4 * INPUT_PIECE:
            await self._drain()

    async def close(self) -> None:
        """Waits until all has been delivered. The command's stdin stays open."""
        self._closed = True
        await self._drain()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncInputStreaming:
    def __init__(self, link: AsyncLink, module: str, kind: InputKind) -> None:
        self._link = link
        self._module = module
        self._kind = kind

    def stream_input(self, pid: int, *, timeout: float | None = 60.0) -> AsyncCommandInputHandle:
        """Opens a handle that sends input, exactly once and in order, as it is given.

        `timeout` is how many seconds the command may take over one MiB: 60, or 0 for no limit.
        """
        return AsyncCommandInputHandle(self._link, self._module, self._kind, pid, timeout or 0)
