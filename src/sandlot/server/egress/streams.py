"""A connection that can be read and written by a task, and then joined to another."""

import asyncio
import socket
import ssl
import struct
from contextlib import suppress
from typing import Self, cast

_READ_AHEAD = 128 << 10
_HANDSHAKE_SECONDS = 30
_QUIET_SECONDS = 5


class Stream(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.received = 0  # bytes
        self.ended = False  # nothing more will arrive
        self._unread = bytearray()
        self._failure: Exception | None = None
        self._closed = False
        self._full = False
        self._peer: Stream | None = None
        self._changed = asyncio.Event()

    @classmethod
    async def connect(cls, address: str, port: int) -> Self:
        transport, stream = await asyncio.get_running_loop().create_connection(cls, address, port)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return stream

    @classmethod
    async def of(cls, connection: socket.socket, tls: ssl.SSLContext | None = None) -> Self:
        """Takes over a connected socket. With `tls`, it answers a handshake."""
        timeout = _HANDSHAKE_SECONDS if tls else None
        stream = cls()  # with TLS, uvloop would return its own protocol in place of this one
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: stream, connection, ssl=tls, ssl_handshake_timeout=timeout
        )
        return stream

    async def start_tls(self, context: ssl.SSLContext, name: str | None) -> None:
        """Begins a handshake, as the client."""
        if self._unread or self.ended:
            raise ConnectionError("it spoke, or hung up, before the TLS handshake")
        secured = await asyncio.get_running_loop().start_tls(
            self.transport,
            self,
            context,
            server_hostname=name,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS,
        )
        self.transport = cast(asyncio.Transport, secured)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.received += len(data)
        if self._peer:
            self._peer._pass(data)
            return
        self._unread += data
        self._hold(len(self._unread) >= _READ_AHEAD)
        self._changed.set()

    def eof_received(self) -> bool:
        self.ended = True
        self._changed.set()
        if self._peer:
            self._peer._pass_end()
        return self.transport.can_write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended = self._closed = True
        self._failure = self._failure or exc
        self._changed.set()
        if self._peer:
            (self._peer.reset if self._failure else self._peer.close)()

    def pause_writing(self) -> None:
        self._full = True
        if self._peer:
            self._peer._hold(True)

    def resume_writing(self) -> None:
        self._full = False
        self._changed.set()
        if self._peer:
            self._peer._hold(False)

    def _hold(self, held: bool) -> None:
        if not (self.ended or self.transport.is_closing()):
            (self.transport.pause_reading if held else self.transport.resume_reading)()

    def _pass(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def _pass_end(self) -> None:
        if self.ended:
            self.close()
        elif not self.transport.can_write_eof():
            self._close_when_quiet(-1)
        elif not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()

    def _close_when_quiet(self, received: int) -> None:
        """asyncio's TLS cannot be half closed, so this waits for the rest of the answer."""
        if self._peer is None or self.transport.is_closing():
            return
        if received != self.received or self._full or self._peer._full:
            loop = asyncio.get_running_loop()
            loop.call_later(_QUIET_SECONDS, self._close_when_quiet, self.received)
        else:
            self._failure = ConnectionResetError("the answer may not be complete")
            self.close()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def read(self, limit: int | None = None) -> bytes:
        """Empty at the end. Raises OSError if the connection broke."""
        while not (self._unread or self.ended):
            await self._change()
        if self._failure and not self._unread:
            raise ConnectionResetError(str(self._failure) or "the connection broke")
        data = bytes(self._unread[:limit])
        del self._unread[:limit]
        self._hold(len(self._unread) >= _READ_AHEAD)
        return data

    async def read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := await self.read(size - len(data))):
                raise ConnectionResetError("it hung up")
            data += piece
        return data

    def unread(self, data: bytes) -> None:
        """Puts back what was read too far."""
        self._unread[:0] = data

    async def write(self, data: bytes) -> None:
        """Waits while the other side is behind. Raises OSError if it has gone."""
        if self.transport.is_closing():
            raise ConnectionResetError("the connection is closed")
        self.transport.write(data)
        await self.drain()

    async def drain(self) -> None:
        while self._full and not self._closed:
            await self._change()

    def reset_unless_closed(self, wanted: bool = True) -> None:
        """So that if the server dies, a stream that was cut short does not look complete."""
        if not self.transport.is_closing() and (raw := self.transport.get_extra_info("socket")):
            with suppress(OSError):
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", wanted, 0))

    def close(self) -> None:
        """After what has been written."""
        if not self.transport.is_closing():
            self.reset_unless_closed(False)
            self.transport.close()

    def reset(self) -> None:
        if not self._closed:
            self._failure = self._failure or ConnectionResetError("the connection was cut")
            self.reset_unless_closed()
            self.transport.abort()

    async def closed(self) -> None:
        while not self._closed:
            await self._change()


async def join(one: Stream, other: Stream) -> None:
    """Passes bytes, ends, resets and backpressure both ways, until both have closed."""
    one._peer, other._peer = other, one
    try:
        for source, target in ((one, other), (other, one)):
            if source._unread:
                target._pass(bytes(source._unread))
                source._unread.clear()
        for source, target in ((one, other), (other, one)):
            source._hold(target._full)
            if source._closed:
                source.connection_lost(None)
            elif source.ended:
                target._pass_end()
        await one.closed()
        await other.closed()
    finally:
        one.reset()
        other.reset()
        one._peer = other._peer = None
