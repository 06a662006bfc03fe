"""A guest's own account of its memory and disk, asked for by datagram."""

import select
import socket
import struct
import threading
from contextlib import ExitStack, suppress
from typing import NamedTuple

from sandlot.server.runtime.microvm.links import CONTROL, INIT_PORT

_REPORT = struct.Struct("<5Q")
_PATIENCE_MS = 100
_MOST_READ = 16


class Report(NamedTuple):
    """In bytes. Nothing makes a guest tell the truth."""

    memory_used: int = 0
    memory_cache: int = 0
    disk_used: int = 0
    disk_total: int = 0
    unwritten: int = 0


class Gauge:
    """Make it on a thread that is in QEMU's net namespace."""

    def __init__(self) -> None:
        self.last = Report()
        self._asking = threading.Lock()
        self._unanswered = False
        self._patience_ms = 10 * _PATIENCE_MS  # until it has first answered
        with ExitStack() as undo:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            self._socket = undo.enter_context(socket.socket(socket.AF_INET, kind))
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 13)
            self._socket.bind((CONTROL.host, INIT_PORT))
            self.close = undo.pop_all().close

    def fileno(self) -> int:
        """It is readable once a guest that is booting has finished."""
        return self._socket.fileno()

    def take(self) -> None:
        with suppress(BlockingIOError, struct.error):
            for _ in range(_MOST_READ):
                self.last = Report(*_REPORT.unpack_from(self._socket.recv(256)))
                self._unanswered, self._patience_ms = False, _PATIENCE_MS

    def read(self) -> Report:
        """Blocks briefly, and not at all for a guest that has yet to answer the last question."""
        with self._asking:
            self.take()
            patient, self._unanswered = not self._unanswered, True
            with suppress(BlockingIOError):
                self._socket.sendto(b"?", (CONTROL.guest, INIT_PORT))
            if patient:
                poll = select.poll()
                poll.register(self._socket, select.POLLIN)
                poll.poll(self._patience_ms)
                self.take()
            return self.last
