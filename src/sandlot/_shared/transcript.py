"""A cell's stream of JSON lines, gathered into an `Execution` however often it is replayed."""

import json
from collections import Counter
from collections.abc import Iterator
from types import NoneType
from typing import Any

from sandlot._shared.call import Call
from sandlot.code_interpreter.models import Execution, ExecutionError, OutputMessage, Result
from sandlot.exceptions import SandboxException

_MAX_LINE = 17 << 20  # a result of 16 MiB, and what the server adds to it
_STRINGS = ("text", "html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "javascript")
_RESULT_FIELDS: dict[str, type] = {
    **dict.fromkeys(_STRINGS, str),
    **dict.fromkeys(("data", "chart", "extra"), dict),
    "json": object,
    "is_main_result": bool,
}

Event = tuple[str, OutputMessage | Result | ExecutionError]


def _field(line: dict[str, Any], name: str, *kinds: type) -> Any:
    if not isinstance(value := line.get(name), kinds):
        raise TypeError(f"its `{name}` is missing or of the wrong type")
    return value


class Transcript:
    """Results come from the guest unchecked, so nothing about a line is taken for granted."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.execution = Execution()
        self.complete = False
        self._kept: Counter[str] = Counter()  # characters of each stream; results; errors
        self.rewind()

    def rewind(self) -> None:
        """What comes next is the stream from its beginning, with its text perhaps cut otherwise."""
        self._to_skip = dict(self._kept)
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> Iterator[Event]:
        """What is new in the next piece of the stream, with the type of its line."""
        *lines, rest = data.split(b"\n")
        if lines and self._pieces:
            lines[0] = b"".join([*self._pieces, lines[0]])
            self._pieces, self._size = [], 0
        for line in lines:
            try:
                event = self._take(json.loads(line.decode()))
            except RecursionError:
                raise self._unreadable("it is nested too deeply") from None
            except (ValueError, TypeError, LookupError) as error:
                raise self._unreadable(str(error)) from None
            if event:
                # Only news counts, or a stream that always breaks at one place would never fail.
                self._call.healthy()
                yield event
            if self.complete:
                return
        if rest:
            self._pieces.append(rest)
            self._size += len(rest)
            if self._size > _MAX_LINE:
                raise self._unreadable("it is larger than 16 MiB")

    def _unreadable(self, reason: str) -> SandboxException:
        return self._call.error(
            SandboxException,
            f"a line of the cell's output cannot be read: {reason}",
            code="bad_output",
            hint="Have the cell display something simpler, or write it to a file.",
        )

    def _repeated(self, kind: str, amount: int = 1) -> int:
        """How much of this amount has been seen before."""
        if skipped := min(self._to_skip.get(kind, 0), amount):
            self._to_skip[kind] -= skipped
        self._kept[kind] += amount - skipped
        return skipped

    def _take(self, line: Any) -> Event | None:
        if not isinstance(line, dict):
            raise TypeError("it is not an object")
        execution = self.execution
        match kind := line.get("type"):
            case "stdout" | "stderr":
                text, timestamp = _field(line, "text", str), _field(line, "timestamp", int)
                if text := text[self._repeated(kind, len(text)) :]:
                    getattr(execution.logs, kind).append(text)
                    return kind, OutputMessage(text, timestamp, kind == "stderr")
            case "result" if not self._repeated(kind):
                given = line.keys() & _RESULT_FIELDS.keys()
                fields = {key: _field(line, key, _RESULT_FIELDS[key], NoneType) for key in given}
                execution.results.append(result := Result(**fields))
                return kind, result
            case "error" if not self._repeated(kind):
                parts = (_field(line, key, str) for key in ("name", "value", "traceback"))
                execution.error = ExecutionError(*parts)
                return kind, execution.error
            case "number_of_executions":
                execution.execution_count = _field(line, "execution_count", int)
            case "keepalive":  # which comes only once a replay has caught up
                self._call.healthy()
            case "end_of_execution":
                self.complete = True
        return None
