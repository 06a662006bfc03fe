"""Tables for people and JSON for scripts. Nothing in either can act on a terminal."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from enum import Enum
from typing import Any

from sandlot._shared.quantities import size as size
from sandlot._shared.text import printable
from sandlot.cli import stdio

_UNWRAPPED = 1 << 20


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    return value.value if isinstance(value, Enum) else asdict(value)


def as_json(value: object, indent: int | None = 2) -> None:
    stdio.emit(json.dumps(value, default=_plain, indent=indent, ensure_ascii=True) + "\n")


def table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Only a terminal's rows are wrapped, and never in the first column."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(*headings or (), box=None, pad_edge=False, show_header=bool(headings))
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    for column in grid.columns:
        column.overflow = "fold"
    grid.columns[0].no_wrap = True
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as capture:
        console.print(grid)
    stdio.emit("".join(f"{line.rstrip()}\n" for line in capture.get().splitlines()))


def pairs(metadata: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in metadata.items()]


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)}{unit}"
    return f"{max(0, round(seconds))}s"


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def marked(text: str, isolation: str | None) -> str:
    """For a list, in which a container goes without saying."""
    return f"{text} (microvm)" if isolation == "microvm" else text
