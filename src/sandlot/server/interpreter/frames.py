"""Tells a kernel's frames from the output around them. The kernel may be hostile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sandlot.server.agent.processes import Output, Stream

MAX_MESSAGE = 16 << 20
_MAX_FRAME = 4096
_MAX_DIGITS = 15
_PRINTABLE = bytes(range(0x20, 0x7F))
_KINDS: dict[bytes, Literal["result", "error"]] = {b"R": "result", b"E": "error"}


@dataclass(frozen=True, slots=True)
class Began:
    count: int


@dataclass(frozen=True, slots=True)
class Message:
    kind: Literal["result", "error"]
    json: bytes  # it looks like an object that has members, and is printable ASCII


Event = Began | Output | Message


class Frames:
    """For one request. Output from before its cell began, or after it ended, is dropped."""

    def __init__(self, request_id: str) -> None:
        self._marker = b"\x1e" + request_id.encode()
        self._unfinished: dict[Stream, bytes] = {}
        self._begun: set[Stream] = set()
        self._ended: set[Stream] = set()
        self._message: bytearray | None = None

    @property
    def began(self) -> bool:
        return bool(self._begun)

    @property
    def done(self) -> bool:
        return self._ended >= {Stream.STDOUT, Stream.STDERR}

    def feed(self, output: Output) -> Iterator[Event]:
        stream = output.stream
        data, at = self._unfinished.pop(stream, b"") + output.data, 0
        while at < len(data) and stream not in self._ended:
            start = data.find(self._marker, at)
            if start < 0:
                start = data.rfind(b"\x1e", max(at, len(data) - len(self._marker)))
                start = start if start >= 0 and self._marker.startswith(data[start:]) else len(data)
            if start > at and stream in self._begun:
                yield Output(stream, data[at:start])
            end = data.find(b"\n", start, start + _MAX_FRAME)
            if end >= 0:
                body, at = data[start + len(self._marker) : end], end + 1
                if event := self._take(stream, body[:1], body[1:]):
                    yield event
            elif len(data) - start < _MAX_FRAME:
                self._unfinished[stream] = data[start:]
                return
            else:
                at = start + _MAX_FRAME

    def _take(self, stream: Stream, letter: bytes, payload: bytes) -> Event | None:
        if letter == b"Z":
            self._ended.add(stream)
        elif letter == b"B":
            is_first = not self._begun
            self._begun.add(stream)
            if is_first and payload.isdigit() and len(payload) <= _MAX_DIGITS:
                return Began(int(payload))
        elif letter in (b"<", b"+"):
            message = bytearray() if letter == b"<" else self._message
            self._message = None
            fits = message is not None and len(message) + len(payload) <= MAX_MESSAGE
            if fits and message is not None and not payload.translate(None, _PRINTABLE):
                message += payload
                self._message = message
        elif letter in _KINDS:
            message, self._message = self._message, None
            if message and message.startswith(b'{"') and message.endswith(b"}"):
                return Message(_KINDS[letter], bytes(message))
        return None
