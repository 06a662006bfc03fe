"""A build's log."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self, get_args

from sandlot._shared.text import printable, without_escapes
from sandlot.exceptions import InvalidArgumentException

LogEntryLevel = Literal["debug", "info", "warn", "error"]
LogEntryKind = Literal["step", "cached", "output", "note"]


@dataclass
class LogEntry:
    timestamp: datetime
    level: LogEntryLevel
    message: str
    """Without colours. It can hold other control characters."""
    kind: LogEntryKind = field(default="note", kw_only=True)
    """A `step` begins, that step was `cached`, a line of its `output`, or a `note`."""

    def __post_init__(self) -> None:
        self.message = without_escapes(self.message)

    def __str__(self) -> str:
        return f"[{self.timestamp.isoformat()}] [{self.level}] {self._shown()}"

    def _shown(self) -> str:
        """As one harmless line. Of a progress bar, only the last state."""
        return printable(self.message.rstrip().rpartition("\r")[2].expandtabs())

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        moment = datetime.fromisoformat(data["timestamp"])
        return cls(moment, data["level"], data["message"], kind=data["kind"])


@dataclass
class LogEntryStart(LogEntry):
    """The first that `build` gives."""

    level: LogEntryLevel = field(default="debug", init=False)


@dataclass
class LogEntryEnd(LogEntry):
    """The last that `build` gives, however it ends."""

    level: LogEntryLevel = field(default="debug", init=False)


OnLogs = Callable[[LogEntry], object]


def note(on_logs: OnLogs | None, message: str) -> None:
    if on_logs:
        on_logs(LogEntry(datetime.now(UTC), "info", message))


def line_for(entry: LogEntry, seconds: float) -> str:
    marks = {"step": "", "cached": "  CACHED", "output": "  | ", "note": "  "}
    level = f"{entry.level}: " if entry.kind == "note" and entry.level in ("warn", "error") else ""
    words = "" if entry.kind == "cached" else entry._shown()
    return f"{seconds:6.1f}s {marks.get(entry.kind, '')}{level}{words}".rstrip()


def default_build_logger(min_level: LogEntryLevel | None = None) -> Callable[[LogEntry], None]:
    """For `on_build_logs`. It prints each entry of at least `min_level`, by default "info"."""
    levels = get_args(LogEntryLevel)
    if min_level not in (None, *levels):
        raise InvalidArgumentException(f"min_level must be one of {', '.join(levels)}")
    hidden = levels[: levels.index(min_level or "info")]
    began = time.monotonic()

    def log(entry: LogEntry) -> None:
        nonlocal began
        if isinstance(entry, LogEntryStart):
            began = time.monotonic()
        elif not isinstance(entry, LogEntryEnd) and entry.level not in hidden:
            print(line_for(entry, time.monotonic() - began), flush=True)

    return log
