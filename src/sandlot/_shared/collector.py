"""A command's output, decoded and kept."""

import codecs
from typing import Any, Literal, NamedTuple

from sandlot._shared.call import Call
from sandlot._shared.results import CommandResult
from sandlot.exceptions import CommandExitException

Stream = Literal["stdout", "stderr", "pty"]

_Decoder = codecs.getincrementaldecoder("utf-8")


class Chunk(NamedTuple):
    stream: Stream
    data: Any  # bytes, or once decoded, str


class End(NamedTuple):
    exit_code: int
    error: str | None


class Collector:
    def __init__(self, text: bool, retain: bool) -> None:
        streams: tuple[Stream, ...] = ("stdout", "stderr")
        self.end: End | None = None
        self._empty: Any = "" if text else b""
        self._decoders = {name: _Decoder("replace") for name in streams if text}
        self._kept: dict[Stream, list[Any]] = {name: [] for name in streams if retain}

    def take(self, event: Chunk | End) -> list[Chunk]:
        """Returns what to pass on. A character that is split between chunks comes whole."""
        if isinstance(event, End):
            self.end = event
            chunks = [Chunk(name, each.decode(b"", True)) for name, each in self._decoders.items()]
        elif decoder := self._decoders.get(event.stream):
            chunks = [Chunk(event.stream, decoder.decode(event.data))]
        else:
            chunks = [event]
        for stream, data in chunks:
            if stream in self._kept:
                self._kept[stream].append(data)
        return [chunk for chunk in chunks if chunk.data]

    def kept(self, stream: Stream) -> Any:
        return self._empty.join(self._kept[stream]) if stream in self._kept else None

    def result(self, call: Call) -> CommandResult[Any]:
        assert self.end is not None
        fields = self.kept("stderr"), self.kept("stdout"), *self.end
        if self.end.exit_code:
            raise call.claim(CommandExitException(*fields))
        return CommandResult(*fields)
