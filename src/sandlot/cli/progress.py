"""A line on stderr that shows how long work is going, if that is a terminal."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sandlot._shared.text import printable
from sandlot.cli import stdio

_QUIET_SECONDS = 0.5
_FRAME_SECONDS = 0.1


@dataclass
class Meter:
    """In bytes."""

    done: int = 0
    total: int | None = None


@contextmanager
def shown(label: str, *, wanted: bool = True) -> Iterator[Meter]:
    meter, over = Meter(), threading.Event()
    if not (wanted and os.isatty(stdio.STDERR)):
        yield meter
        return
    painter = threading.Thread(target=_paint, args=(label, meter, over), daemon=True)
    painter.start()
    try:
        yield meter
    finally:
        over.set()
        painter.join()


def _paint(label: str, meter: Meter, over: threading.Event) -> None:
    began = time.monotonic()
    if over.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    from sandlot.cli.display import size

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}", markup=False),
    )
    with Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(printable(label), total=None, amount="")
        while not over.is_set():
            done, total = meter.done, meter.total
            amount = size(done) + (f" of {size(total)}" if total else "")
            amount = f"{amount}, {size(done / (time.monotonic() - began))}/s" if done else ""
            progress.update(task, completed=done, total=total, amount=amount, refresh=True)
            over.wait(_FRAME_SECONDS)
