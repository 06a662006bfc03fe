"""The user's terminal, while a command in a sandbox has it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sandlot import PtySize
from sandlot.cli import stdio
from sandlot.cli.stdio import STDERR, STDIN, STDOUT

# The main screen, a cursor, plain text, ordinary keys, and no reports of mouse, focus or paste.
_PLAIN = b"\x1b[?1047l\x1b[?25h\x1b[m\x1b[?1l\x1b>\x1b[?1000;1002;1003;1004;1006;2004l\r\n"


def is_interactive() -> bool:
    if sys.platform == "win32":
        return False
    return os.isatty(STDIN) and os.isatty(STDOUT) and not stdio.in_background()


def size() -> PtySize:
    for fd in (STDOUT, STDIN, STDERR):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(fd)
            if columns and rows:
                return PtySize(rows=rows, cols=columns)
    return PtySize(rows=24, cols=80)


@contextmanager
def raw() -> Iterator[None]:
    if sys.platform == "win32" or not os.isatty(STDIN):
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(STDIN)
    try:
        tty.setraw(STDIN, termios.TCSANOW)  # by default, what was typed ahead is lost
        yield
    finally:
        with suppress(termios.error):  # it has hung up
            termios.tcsetattr(STDIN, termios.TCSANOW, before)


def reset_screen() -> None:
    """Undoes what an editor would have, had it not been cut off."""
    if os.isatty(STDOUT):
        with suppress(OSError):
            os.write(STDOUT, _PLAIN)
