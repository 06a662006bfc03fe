"""Input that is sent as it comes. What piles up during one request goes together in the next."""

import threading
from collections.abc import Callable, Iterable

from sandlot._shared.encoding import as_bytes
from sandlot._shared.process_messages import InputKind
from sandlot._sync import processes
from sandlot._sync.link import Link
from sandlot._sync.processes import INPUT_PIECE


class _Sender:
    """Sends on a thread of its own, so that the caller's iterator stays on the caller's."""

    def __init__(self, feed: Callable[[bytes], None]) -> None:
        self._feed = feed
        self._changed = threading.Condition()
        self._unsent = bytearray()
        self._closed = False
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="sandlot-input", daemon=True)
        self._thread.start()

    def _take(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._unsent or self._closed)
            data, self._unsent = bytes(self._unsent), bytearray()
            self._changed.notify()
            return data

    def _run(self) -> None:
        try:
            while data := self._take():
                self._feed(data)
        except Exception as error:
            with self._changed:
                self._failure = error
                self._changed.notify()

    def send(self, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._unsent) < INPUT_PIECE or self._failure)
            if self._failure:
                raise self._failure
            self._unsent += data
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def join(self) -> None:
        self._thread.join()
        if self._failure:
            raise self._failure


class InputStreaming:
    def __init__(self, link: Link, module: str, kind: InputKind) -> None:
        self._link = link
        self._module = module
        self._kind = kind

    def stream_input(
        self, pid: int, data: Iterable[str | bytes], *, timeout: float | None = 60.0
    ) -> None:
        """Sends each piece as it comes, exactly once and in order. Stdin stays open afterwards.

        `timeout` is how many seconds the command may take over one MiB: 60, or 0 for no limit.

        Raises:
            NotFoundException: If no such command is running.
        """
        link, limit = self._link, timeout or 0
        call = link.call(f"{self._module}.stream_input", limit)
        if isinstance(data, str | bytes | bytearray | memoryview):
            raise call.invalid(
                "data must be an iterable of pieces", hint="For one, use `send_stdin`."
            )
        sender = _Sender(
            lambda piece: processes.feed(link, call.operation, pid, self._kind, piece, limit)
        )
        try:
            for piece in data:
                sender.send(as_bytes(call, piece))
        finally:
            sender.close()
        sender.join()
