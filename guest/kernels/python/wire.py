"""Requests from the server and frames to it, as docs/kernel-protocol.md describes them."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

MAX_MESSAGE = 16 << 20
_MAX_ERROR_TEXT = 32 << 10
_PIECE = 4000  # with its frame, less than PIPE_BUF


def shortened(text: str, limit: int) -> str:
    """Keeps both ends, since the end of a long text is often the point of it."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[sandlot: {len(text) - 2 * half:,} characters were cut]\n{text[-half:]}"


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # a child, such as Node, has changed the mode of the shared pipe
            os.set_blocking(descriptor, True)


def _encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


class Wire:
    def __init__(self) -> None:
        # Copies, so that a cell may close or redirect its own.
        self._input, self._stdout, self._stderr = os.dup(0), os.dup(1), os.dup(2)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        self._cell: str | None = None
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    def requests(self, wait: Callable[[int], None] | None = None) -> Iterator[dict[str, Any]]:
        """`wait` is given a descriptor, and may do other work until that is readable."""
        pieces: list[bytes] = []
        while True:
            if wait:
                wait(self._input)
            if not (data := os.read(self._input, 1 << 16)):
                return
            *ends, rest = data.split(b"\n")
            for end in ends:
                line, pieces = b"".join([*pieces, end]), []
                try:
                    request = json.loads(line) if line else None
                except ValueError:  # the server stopped in the middle of it
                    continue
                if isinstance(request, dict) and "id" in request:
                    yield request
            pieces.append(rest)

    def _mark(self, request_id: str, frame: str) -> None:
        for descriptor in (self._stderr, self._stdout):
            _write(descriptor, f"\x1e{request_id}{frame}\n".encode())

    def begin(self, request_id: str, count: int) -> None:
        os.set_blocking(self._stdout, True)
        os.set_blocking(self._stderr, True)
        self._mark(request_id, f"B{count}")
        self._cell = request_id

    def end(self, request_id: str) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # a cell can have put anything there
                stream.flush()
        with self._lock:
            self._cell = None
            self._mark(request_id, "Z")

    def note(self, text: str) -> None:
        _write(self._stderr, f"[sandlot: {text}]\n".encode(errors="replace"))

    def _send(self, letter: bytes, message: bytes) -> None:
        with self._lock:
            if self._cell is None:  # it is from a thread that has outlived its cell
                return
            head = b"\x1e" + self._cell.encode()
            for start in range(0, len(message), _PIECE):
                last = head + letter + b"\n" if start + _PIECE >= len(message) else b""
                piece = (b"+" if start else b"<") + message[start : start + _PIECE]
                _write(self._stdout, head + piece + b"\n" + last)

    def result(self, fields: dict[str, Any]) -> None:
        fields = dict(fields)
        while len(message := _encode(fields)) > MAX_MESSAGE:
            largest = max(fields, key=lambda name: len(_encode(fields[name])))
            del fields[largest]
            self.note(f"a result's {largest} was cut: the limit is {MAX_MESSAGE >> 20} MiB")
        self._send(b"R", message)

    def error(self, name: str, value: str, traceback: str) -> None:
        texts = {"name": name, "value": value, "traceback": traceback}
        self._send(b"E", _encode({k: shortened(v, _MAX_ERROR_TEXT) for k, v in texts.items()}))
