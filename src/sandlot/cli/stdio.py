"""The standard streams: exact bytes for data, and harmless text for people."""

import io
import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from sandlot._shared.text import printable

STDIN, STDOUT, STDERR = 0, 1, 2
_PIECE = 1 << 20


class OutputClosed(Exception):
    """Nobody is reading. Typer would turn a BrokenPipeError into status 1."""


def prepare() -> None:
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # it is closed, and a socket would take its number
            os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r", closefd=False))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(line: str) -> None:
    emit(printable(line) + "\n")


def emit(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        raise OutputClosed from None


def tell(line: str, *, bold: bool = False) -> None:
    """On stderr, about how work is going. The work goes on if nobody is reading."""
    is_styled = bold and os.isatty(STDERR) and os.environ.get("TERM", "dumb") != "dumb"
    with suppress(OSError):
        shown = printable(line)
        print(f"\x1b[1m{shown}\x1b[0m" if is_styled else shown, file=sys.stderr, flush=True)


def remark(line: str) -> None:
    """Explains a result to a person who sees it. A script that captures it hears nothing."""
    if os.isatty(STDOUT):
        tell(line)


def warn(message: str, hint: str = "") -> None:
    lines = filter(None, (f"sandlot: {message}", hint))
    with suppress(OSError):
        print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # another program that shares it has set O_NONBLOCK
            select.select([], [fd], [])
        except BrokenPipeError:
            raise OutputClosed from None


def stdin_is_empty() -> bool:
    if sys.platform == "win32":
        return False
    return os.path.samestat(os.fstat(STDIN), os.stat(os.devnull))  # noqa: PTH116


def in_background() -> bool:
    """Whether this is a shell's background job, which is stopped if it touches the terminal."""
    if sys.platform == "win32":
        return False
    try:
        return os.tcgetpgrp(STDIN) != os.getpgrp()
    except OSError:
        return False


def stdin_pieces() -> Iterator[bytes]:
    while True:
        while in_background():
            time.sleep(0.2)
        try:
            piece = os.read(STDIN, _PIECE)
        except BlockingIOError:
            select.select([STDIN], [], [])
            continue
        if not piece:
            return
        yield piece
