"""Connections to an agent. Each carries one operation."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from sandlot.server.agent.wire import (
    HEADER,
    MAX_FRAME,
    AgentError,
    Frame,
    MalformedReply,
    Reader,
    Repeated,
    u64,
)
from sandlot.server.errors import Interrupted, LimitReached, SandlotError, TooLarge

MAX_OPERATIONS = 1000
_DATA_FRAME = 256 << 10
_READ_AHEAD = 64 << 10
_SEND_BUFFER = 1 << 20
_FRAMES_PER_TURN = 16
_MAX_ERRNO = 4095


class Agent:
    """`explain` turns a failed or broken connection into the reason for it."""

    def __init__(
        self,
        dial: Callable[[], Awaitable[socket.socket]],
        explain: Callable[[OSError], Awaitable[SandlotError]],
    ) -> None:
        self._dial = dial
        self._explain = explain
        self._operations = 0
        self._channels: set[Channel] = set()

    def cut(self, why: str) -> None:
        """Closes every connection now, even that of a call which is waiting for its client."""
        for channel in self._channels:
            channel.cut(why)

    @asynccontextmanager
    async def open(
        self, operation: Frame, *fields: bytes, key: int = 0
    ) -> AsyncIterator["Channel"]:
        """A `key` other than 0 marks the retries of one call, which then takes effect once."""
        if self._operations >= MAX_OPERATIONS:
            raise LimitReached(f"the sandbox already has {MAX_OPERATIONS} calls in progress")
        self._operations += 1
        try:
            try:
                connection = await self._dial()
            except OSError as error:
                raise await self._explain(error) from error
            with connection:
                channel = Channel(connection, self._explain)
                self._channels.add(channel)
                try:
                    await channel.send(operation, b"".join(fields), key)
                    yield channel
                finally:
                    self._channels.remove(channel)
        finally:
            self._operations -= 1

    async def call(self, operation: Frame, *fields: bytes, key: int = 0) -> Reader:
        async with self.open(operation, *fields, key=key) as channel:
            return await channel.expect(Frame.OK)

    async def do(self, operation: Frame, *fields: bytes, key: int) -> None:
        """For an operation whose reply is empty."""
        with suppress(Repeated):
            await self.call(operation, *fields, key=key)


class Channel:
    """It reads only when asked, so a slow consumer slows the agent and memory stays flat."""

    def __init__(
        self, connection: socket.socket, explain: Callable[[OSError], Awaitable[SandlotError]]
    ) -> None:
        self._socket = connection
        self._explain = explain
        self._buffer = bytearray()
        self._closed_by_agent = False
        self._enlarged = False
        self._frames = 0
        self._waiting: dict[bool, asyncio.Event] = {}
        self._why_cut: str | None = None

    def cut(self, why: str) -> None:
        self._why_cut = self._why_cut or why
        for writing in list(self._waiting):
            self._stop_waiting(writing)
        self._socket.close()

    def _require_uncut(self) -> None:
        if self._why_cut:
            raise Interrupted(self._why_cut)

    def _stop_waiting(self, writing: bool) -> None:
        if ready := self._waiting.pop(writing, None):
            loop = asyncio.get_running_loop()
            (loop.remove_writer if writing else loop.remove_reader)(self._socket.fileno())
            ready.set()

    async def _ready(self, writing: bool = False) -> None:
        self._require_uncut()
        loop, fd = asyncio.get_running_loop(), self._socket.fileno()
        ready = self._waiting[writing] = asyncio.Event()
        (loop.add_writer if writing else loop.add_reader)(fd, ready.set)
        try:
            await ready.wait()
        finally:
            self._stop_waiting(writing)
        self._require_uncut()

    async def send(self, kind: Frame, payload: bytes | memoryview = b"", key: int = 0) -> None:
        """If the agent has hung up this does nothing, and the next `receive` says why."""
        if len(payload) > MAX_FRAME:
            raise TooLarge(f"the request is larger than {MAX_FRAME >> 20} MiB")
        header, rest = HEADER.pack(len(payload), kind), memoryview(payload)
        if key:
            header = HEADER.pack(8, Frame.KEY) + u64(key) + header
        while header or rest:
            try:
                sent = self._socket.sendmsg((header, rest), (), socket.MSG_NOSIGNAL)
            except BlockingIOError:
                await self._ready(writing=True)
            except OSError:
                self._closed_by_agent = True
                return
            else:
                header, rest = header[sent:], rest[max(0, sent - len(header)) :]

    async def send_data(self, data: bytes | memoryview) -> None:
        self._require_uncut()
        view = memoryview(data)
        if len(view) > _READ_AHEAD and not self._enlarged:
            # With room for several frames, the agent writes one while the next is on its way.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
            self._enlarged = True
        for start in range(0, len(view), _DATA_FRAME):
            await self.send(Frame.DATA, view[start : start + _DATA_FRAME])
            if self._closed_by_agent:
                await self.receive()
                raise MalformedReply

    async def finish(self) -> None:
        """Ends a run of `send_data`, and waits until the agent has dealt with all of it."""
        await self.send(Frame.END)
        await self.expect(Frame.OK)

    async def _read(self, size: int, wait: bool) -> bytes:
        while True:
            if wait:
                await self._ready()
            try:
                if data := self._socket.recv(size):
                    return data
                raise ConnectionResetError(errno.ECONNRESET, "the agent hung up")
            except BlockingIOError:
                wait = True
            except OSError as error:
                self._require_uncut()
                raise await self._explain(error) from error

    async def quiet_for(self, seconds: float) -> bool:
        """Waits for the next frame to begin. True if it has not in that time."""
        if not self._buffer:
            try:
                async with asyncio.timeout(seconds):
                    await self._ready()
            except TimeoutError:
                return True
            self._buffer += await self._read(_READ_AHEAD, wait=False)
        return False

    async def _header(self, read_ahead: int) -> tuple[int, int]:
        """The next frame's size and kind. It stays in the buffer."""
        self._frames += 1
        if self._frames % _FRAMES_PER_TURN == 0:  # one read can bring thousands
            await asyncio.sleep(0)
        while len(self._buffer) < HEADER.size:
            # Waiting first lets other tasks run even when the agent never pauses.
            self._buffer += await self._read(read_ahead, wait=True)
        size, kind = HEADER.unpack_from(self._buffer)
        if size > MAX_FRAME:
            raise MalformedReply
        return size, kind

    async def data(self) -> AsyncIterator[bytes]:
        """Yields the bytes of DATA frames as they arrive, up to the closing OK."""
        while True:
            missing, kind = await self._header(read_ahead=HEADER.size)
            if kind != Frame.DATA:
                await self.expect(Frame.OK)
                return
            piece = bytes(self._buffer[HEADER.size : HEADER.size + missing])
            del self._buffer[: HEADER.size + missing]
            while missing:
                piece = piece or await self._read(min(missing, _DATA_FRAME), wait=False)
                missing -= len(piece)
                yield piece
                piece = b""

    async def receive(self) -> tuple[int, Reader]:
        """Raises AgentError for an error frame."""
        buffer = self._buffer
        size, kind = await self._header(_READ_AHEAD)
        pieces = [bytes(buffer[HEADER.size : HEADER.size + size])]
        del buffer[: HEADER.size + size]
        missing = size - len(pieces[0])
        while missing:
            pieces.append(await self._read(missing, wait=False))
            missing -= len(pieces[-1])
        reply = Reader(b"".join(pieces))
        if kind == Frame.ERROR:
            error = AgentError(min(reply.u32(), _MAX_ERRNO), reply.text())
            raise Repeated if error.step == "repeat" else error
        return kind, reply

    async def expect(self, wanted: Frame) -> Reader:
        kind, reply = await self.receive()
        if kind != wanted:
            raise MalformedReply
        return reply

    async def each(self, wanted: Frame, max_bytes: int) -> AsyncIterator[Reader]:
        """Yields frames of one kind up to the closing OK."""
        total = 0
        while True:
            kind, reply = await self.receive()
            if kind == Frame.OK:
                return
            if kind != wanted:
                raise MalformedReply
            total += HEADER.size + len(reply)
            if total > max_bytes:
                raise TooLarge(f"the answer is larger than {max_bytes >> 20} MiB")
            yield reply
