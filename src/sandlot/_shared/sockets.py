"""What a blocking and an asyncio socket have in common."""

import os
import socket
from contextlib import suppress

from sandlot._shared.http import Broken, Stalled

_FIRST_READ, _LARGEST_READ = 16 << 10, 1 << 20


def broken(error: OSError) -> Broken:
    if isinstance(error, TimeoutError):
        return Stalled("it stopped answering")
    return Broken(error.strerror or str(error))


class _Socket(socket.socket):
    """Is closed when its last user lets go.

    Closed any sooner, its number could go to another connection while a thread still waits on it.
    """

    def __del__(self) -> None:
        self.close()


class BaseSocket:
    def __init__(self, original: socket.socket) -> None:
        connected = _Socket(original.family, original.type, original.proto, original.detach())
        connected.setblocking(False)
        self._socket: _Socket | None = connected
        self._owner = os.getpid()
        self._buffer = bytearray(_FIRST_READ)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def _own(self) -> socket.socket:
        if self._owner != os.getpid():
            raise Broken("the connection belongs to the process that this one was forked from")
        if (connected := self._socket) is None:
            raise Broken("the connection was closed")
        return connected

    def _received(self, size: int) -> memoryview:
        """Good until the next read. A large buffer for each read would cost more than the read."""
        data = memoryview(self._buffer)[:size]
        if size == len(self._buffer) < _LARGEST_READ:
            self._buffer = bytearray(4 * size)
        return data

    def read_now(self) -> memoryview | None:
        """Without waiting: None if nothing has arrived, and empty at the end."""
        try:
            (connected := self._own()).setblocking(False)
            return self._received(connected.recv_into(self._buffer))
        except BlockingIOError:
            return None
        except OSError as error:
            raise broken(error) from error

    def close(self) -> None:
        connected, self._socket = self._socket, None
        # This wakes whoever is reading, and ends the connection even if a child has a copy.
        if connected and self._owner == os.getpid():
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)
