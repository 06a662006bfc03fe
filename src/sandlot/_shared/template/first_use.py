"""How a create tells of the build that it has to wait for."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from sandlot._shared.template.logs import LogEntry, OnLogs, line_for

if TYPE_CHECKING:
    from logging import Logger

_QUIET_SECONDS = 10


def _to_stderr(line: str) -> None:
    if sys.stderr:  # without one, print would use stdout
        with suppress(OSError, ValueError):
            print(line, file=sys.stderr, flush=True)


def brief_log(logger: "Logger | None") -> OnLogs:
    """Shows each step, and only enough of their output to show that the build is alive."""
    began = shown = time.monotonic()

    def show(entry: LogEntry) -> None:
        nonlocal shown
        now = time.monotonic()
        is_due = now - shown >= _QUIET_SECONDS and entry.message.strip()
        if entry.level == "debug" or (entry.kind == "output" and not is_due):
            return
        shown, line = now, line_for(entry, now - began)
        line = line if len(line) <= 120 else f"{line[:117]}..."
        (logger.info if logger else _to_stderr)(line)

    return show
