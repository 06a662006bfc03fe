"""How a command ended, as a shell's exit status."""

import re

from sandlot import InvalidArgumentException, SandlotException, TimeoutException
from sandlot.cli.errors import Failure

TIMED_OUT, CANNOT_RUN, NOT_FOUND = 124, 126, 127

# The server names a signal as Linux's strsignal does. This system's names and numbers may differ.
_SIGNALS = """
    hangup, interrupt, quit, illegal instruction, trace/breakpoint trap, aborted, bus error,
    floating point exception, killed, user defined signal 1, segmentation fault,
    user defined signal 2, broken pipe, alarm clock, terminated, stack fault, child exited,
    continued, stopped (signal), stopped, stopped (tty input), stopped (tty output),
    urgent i/o condition, cpu time limit exceeded, file size limit exceeded, virtual timer expired,
    profiling timer expired, window changed, i/o possible, power failure, bad system call
"""
_SIGRTMIN = 34


def _signal_number(name: str) -> int:
    names = [each.strip() for each in _SIGNALS.split(",")]
    if name in names:
        return names.index(name) + 1
    if found := re.fullmatch(r"(real-time signal )?(\d\d?)", name):
        return int(found[2]) + (_SIGRTMIN if found[1] else 0)
    return 0


def conclude(exit_code: int, error: str | None) -> tuple[int, str]:
    """The status, and any limit that the command hit."""
    how, _, limits = (error or "").partition(" (")
    if exit_code < 0:
        exit_code = 128 + _signal_number(how.removeprefix("signal: "))
    return min(exit_code, 255), limits.removesuffix(")")


def advice(limits: str) -> str:
    if "out of memory:" in limits:
        return "Give it more with --memory, on `run`, `sandbox create` or `sandbox resize`."
    return ""


def explained(error: SandlotException) -> Exception:
    """Failures that are the command's own have statuses of their own."""
    if isinstance(error, InvalidArgumentException) and error.message.startswith("cannot run "):
        if error.message.endswith("no such file or directory"):
            hint = "For a pipe or a builtin, name a shell: bash -c '...'"
            return Failure(error.message, hint, NOT_FOUND)
        return Failure(error.message, "Check that it is a program, and executable.", CANNOT_RUN)
    if isinstance(error, TimeoutException) and error.message.startswith("the command reached"):
        return Failure(error.message, "Pass a larger --timeout, or none.", TIMED_OUT)
    return error
