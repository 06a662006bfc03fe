"""A DataFrame as columns of values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .values import plain

_MAX_CELLS = 250_000


def columns(frame: Any, note: Callable[[str], None]) -> dict[str, list[Any]]:
    width = min(len(frame.columns), _MAX_CELLS // 100)
    part = frame.iloc[: _MAX_CELLS // max(width, 1), :width]
    if part.shape != frame.shape:
        sizes = ("{:,} rows by {:,} columns".format(*each.shape) for each in (frame, part))
        note("a table's data was cut from {} to {}".format(*sizes))
    table: dict[str, list[Any]] = {}
    for label, values in part.items():
        name = base = " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label)
        repeat = 0
        while name in table:  # as read_csv names them
            repeat += 1
            name = f"{base}.{repeat}"
        table[name] = plain(values.tolist(), or_text=True)
    return table
