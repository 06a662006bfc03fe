"""A cell's events as E2B's lines of JSON, within limits."""

import codecs
import json
import math
import time

from sandlot.server.agent.processes import Output, Stream
from sandlot.server.interpreter.frames import Began, Event, Message

MAX_TEXT = 8 << 20  # of each stream
MAX_RESULTS, MAX_RESULT_BYTES = 1000, 64 << 20
_MAX_ERRORS = 10
_TAIL = 16 << 10
# Programs written for E2B often take logs.stdout[0] for all that a short cell printed.
_GATHER_SECONDS, _GATHER_BYTES = 0.05, 256 << 10


def line(kind: str, **fields: object) -> bytes:
    """It is ASCII, which matters: E2B's Python client also splits lines at U+2028."""
    return json.dumps({"type": kind, **fields}).encode() + b"\n"


def error_line(name: str, value: str) -> bytes:
    return line("error", name=name, value=value, traceback=f"{name}: {value}\n")


class _Text:
    """Beyond its limit only the end is kept, which is where a failure shows."""

    def __init__(self, kind: str) -> None:
        self.gathered = bytearray()
        self._kind = kind
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._total = 0
        self._tail = b""

    def add(self, data: bytes) -> None:
        room = max(0, MAX_TEXT - self._total)
        self._total += len(data)
        self.gathered += data[:room]
        if len(data) > room:
            self._tail = (self._tail + data[room:])[-_TAIL:]

    def flush(self, final: bool = False) -> bytes:
        if final and self._tail:
            if cut := self._total - MAX_TEXT - len(self._tail):
                limit = f"the limit is {MAX_TEXT >> 20} MiB"
                self.gathered += f"\n[sandlot: {cut:,} bytes were cut: {limit}]\n".encode()
            self.gathered += self._tail
        text = self._decoder.decode(self.gathered, final)
        self.gathered.clear()
        return line(self._kind, text=text, timestamp=time.time_ns()) if text else b""


class Transcript:
    def __init__(self) -> None:
        self._texts = {Stream.STDOUT: _Text("stdout"), Stream.STDERR: _Text("stderr")}
        self._lines: list[bytes] = []
        self._due = math.inf
        self._results = self._result_bytes = self._errors = self._dropped = 0

    def add(self, event: Event) -> None:
        match event:
            case Began(count):
                self._lines.append(line("number_of_executions", execution_count=count))
            case Output(stream, data) if stream in self._texts:
                (text := self._texts[stream]).add(data)
                if len(text.gathered) > _GATHER_BYTES:
                    self._due = 0
            case Message() if self._has_room(event):
                self._lines += [each.flush() for each in self._texts.values()]
                self._lines += [b'{"type":"%s",' % event.kind.encode(), event.json[1:], b"\n"]
                if len(event.json) > _GATHER_BYTES:
                    self._due = 0
        self._due = min(self._due, time.monotonic() + _GATHER_SECONDS)

    def _has_room(self, message: Message) -> bool:
        if message.kind == "error":
            self._errors += 1
            return self._errors <= _MAX_ERRORS
        if self._results >= MAX_RESULTS or self._result_bytes >= MAX_RESULT_BYTES:
            self._dropped += 1
            return False
        self._results += 1
        self._result_bytes += len(message.json)
        return True

    def patience(self) -> float:
        """Seconds until what it holds should be taken."""
        return self._due - time.monotonic()

    def take(self, final: bool = False) -> bytes:
        lines, self._lines, self._due = self._lines, [], math.inf
        return b"".join(lines + [each.flush(final) for each in self._texts.values()])

    def end(self, notes: list[str]) -> bytes:
        """Notes come last, so that all before them is the same if the cell is read again."""
        if self._dropped:
            limit = f"{MAX_RESULTS:,} results or {MAX_RESULT_BYTES >> 20} MiB"
            notes = [*notes, f"{self._dropped:,} results were cut: the limit is {limit}"]
        said = (line("stderr", text=f"[sandlot: {x}]\n", timestamp=time.time_ns()) for x in notes)
        return self.take(final=True) + b"".join(said)
