"""Drives the real `sandlot` command, through pipes or a terminal."""

import fcntl
import os
import select
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager
from subprocess import DEVNULL, PIPE

from tests import harness


def with_setup(code):
    """The command, with some Python run before it."""
    return (sys.executable, "-c", f"{code}\nfrom sandlot.cli import main; main()")


def sandlot(*arguments, command=harness.SANDLOT, **options):
    """By default on the shared server, which the test must have asked for."""
    defaults = {"stdout": PIPE, "stderr": PIPE, "text": True}
    defaults |= {} if "input" in options else {"stdin": DEVNULL}
    return subprocess.run([*command, *arguments], timeout=60, check=False, **defaults | options)


def output(*arguments, **options):
    result = sandlot(*arguments, **options)
    # On a busy host a server is slow to start, and its log is then shown.
    said = [line for line in result.stderr.splitlines() if " INFO " not in os.fsdecode(line)]
    assert (result.returncode, said) == (0, []), result.stderr
    return result.stdout


def complaint(result, status=1):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.startswith("sandlot: "), result.stderr
    assert len(result.stderr.splitlines()) <= 2, result.stderr
    return result.stderr


@contextmanager
def started(*arguments, command=harness.SANDLOT, **options):
    streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
    with subprocess.Popen([*command, *arguments], **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.resize(24, 80)
        self.modes_at_first = self.modes()
        self.unread = b""

    def modes(self):
        return termios.tcgetattr(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        """Returns all that was shown before it."""
        deadline = time.monotonic() + 20
        while text.encode() not in self.unread:
            left = max(0, deadline - time.monotonic())
            assert select.select([self.master], [], [], left)[0], self.unread
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def hang_up(self):
        """Closes the master, and leaves a descriptor in its place."""
        os.dup2(self.slave, self.master)


@contextmanager
def in_terminal(*arguments, command=harness.SANDLOT, **options):
    terminal = Terminal()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.slave)
    try:
        command = ("setsid", "--ctty", *command)
        with started(*arguments, command=command, **streams | options) as terminal.process:
            yield terminal
    finally:
        os.close(terminal.master)
        os.close(terminal.slave)
