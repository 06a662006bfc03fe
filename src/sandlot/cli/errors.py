"""Every failure, as a line that says what went wrong and one that says what to do."""

import os
import re
import sys

from sandlot._local import SetupError
from sandlot.cli import stdio
from sandlot.exceptions import SandlotException

OWN_FAILURE = 125  # as for env, timeout and docker, where 1 could be the command's
CLOSED_PIPE = 141

# The SDK's words are for programs. These name the flags instead.
_HINTS = {
    "bad_archive": "Copy less at a time. A bad name means that its tar was tampered with.",
    "deadline_exceeded": "Check the server with `sandlot auth info`, and try again.",
    "failed_precondition": "",
    "invalid_argument": "",
    "not_found": "",
    "rate_limited": "Try again in a moment. `sandlot team info` shows the limit.",
    "restore_failed": "To start it from its files alone: sandlot sandbox resume --reboot ID",
    "sandbox_not_running": "`sandlot sandbox list` shows those that exist.",
    "sandbox_paused": "Resume it with `sandlot sandbox resume ID`.",
    "transfer_failed": "If the rights are lacking, pass --user root.",
    "unauthenticated": "`sandlot auth info` shows which key is in use.",
    "unavailable": "Try again in a moment.",
}
_PHRASES = {
    "allowOut": "--allow",
    "denyOut": "--deny",
    "egressProxy": "--egress-proxy",
    "limits.sandboxes": "--sandboxes",
    "limits.cpuCount": "--cpus",
    "limits.memoryMB": "--memory",
    "limits.diskMB": "--disk",
    "limits.lifetimeSeconds": "--lifetime",
    "limits.requestsPerMinute": "--rate",
    "subject_id": "--subject",
    "ask for one when you create a sandbox": "create one with --transcript",
    "cpuCount": "--cpus",
    "memoryMB": "--memory",
    "maxCpuCount": "max_cpus",
    "maxMemoryMB": "max_memory",
    "minFreeDiskMb": "free_disk",
    "sizeMB": "--size",
    "`size_mb`": "--size",
    "pausedRetentionSeconds": "--retention",
    ' To boot it from its files alone, connect with on_resume="reboot" (memory: false).': "",
    ", and connecting to it resumes it": "",
    "connect to it before": "resume it before",
    "(memory: false)": "(--files-only)",
    "`hibernate`": "--hibernate",
    'mode="filesystem"': "--files-only",
    ", or get that one with `Volume.connect`": "",
    "timeout must": "--timeout must",
    "`ignore`": "--ignore",
    "larger than `max_bytes`": "too large",
    "Pass api_key, set SANDLOT_API_KEY,": "Set SANDLOT_API_KEY,",
    "Send it in `headers`.": "Leave it out.",
    "the `proxy` option or ": "",
    "An iterator cannot be sent twice. Pass a file": "A pipe cannot be sent twice. Copy a file",
}


class Failure(Exception):
    def __init__(self, message: str, hint: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.hint = hint
        self.status = status


class UsageFailure(Failure):
    """The command line is wrong."""


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise SetupError(
            "the server runs only on Linux",
            "Run it in a Linux VM or on another machine, and set SANDLOT_URL and SANDLOT_API_KEY.",
        )


def is_expected(error: Exception) -> bool:
    return isinstance(error, Failure | SetupError | SandlotException)


def _reworded(text: str) -> str:
    """What is in quotes is a name or a path, and stays as it is."""
    pattern = "|".join([r"'[^']*'(?!\w)", *map(re.escape, _PHRASES)])
    return re.sub(pattern, lambda found: _PHRASES.get(found[0], found[0]), text)


def explain(error: Exception) -> tuple[str, str]:
    """The message and the hint."""
    if isinstance(error, SandlotException):
        if "has no user named" in error.message:
            return error.message, "Pass a --user that exists there, such as root."
        return _reworded(error.message), _HINTS.get(error.code, _reworded(error.hint))
    if isinstance(error, SetupError):
        return str(error), _reworded(error.hint)
    if isinstance(error, Failure):
        return str(error), error.hint
    if isinstance(error, OSError):
        subject = "" if error.filename is None else f"{error.filename}: "
        return f"{subject}{error.strerror or error}", ""
    if isinstance(error, UnicodeEncodeError):
        return "an argument is not valid UTF-8", ""
    return f"unexpected failure: {error!r}", "To see where, set SANDLOT_TRACEBACK=1."


def report(error: Exception, status: int | None = None) -> int:
    """Returns the exit status: the error's own, else `status`, else 2 for bad usage, else 1."""
    if isinstance(error, stdio.OutputClosed | BrokenPipeError):
        return CLOSED_PIPE
    if os.environ.get("SANDLOT_TRACEBACK"):
        import traceback

        traceback.print_exception(error)
    stdio.warn(*explain(error))
    own = error.status if isinstance(error, Failure) else None
    return own or status or (2 if isinstance(error, UsageFailure) else 1)
