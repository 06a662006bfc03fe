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


class BaseSocket:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._owner = os.getpid()
        self._buffer = bytearray(_FIRST_READ)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def _own(self) -> socket.socket:
        if self._owner != os.getpid():
            raise Broken("the connection belongs to the process that this one was forked from")
        return self._socket

    def _received(self, size: int) -> memoryview:
        """Good until the next read. A large buffer for each read would cost more than the read."""
        data = memoryview(self._buffer)[:size]
        if size == len(self._buffer) < _LARGEST_READ:
            self._buffer = bytearray(4 * size)
        return data

    def read_now(self) -> memoryview | None:
        """Without waiting: None if nothing has arrived, and empty at the end."""
        try:
            self._own().setblocking(False)
            return self._received(self._socket.recv_into(self._buffer))
        except BlockingIOError:
            return None
        except OSError as error:
            raise broken(error) from error

    def close(self) -> None:
        # This wakes a thread that is reading, and ends the connection even if a child has a copy.
        if self._owner == os.getpid():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def __del__(self) -> None:
        self._socket.close()
