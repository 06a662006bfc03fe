"""The options for pausing and resuming a sandbox, and their form in the control plane's JSON."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

from sandlot.exceptions import InvalidArgumentException

SnapshotMode = Literal["full", "filesystem"]
"""What is kept: files, memory and processes; or files alone."""
SandboxPauseState = Literal["frozen", "hibernated", "stopped"]
"""Where a paused sandbox's memory is: still in the host's, on disk, or gone."""
SandboxOnResume = Literal["restore", "reboot"]


class SandboxOnResumeOptions(TypedDict, total=False):
    action: SandboxOnResume
    memory_mb: int
    cpu_count: int


class _OnTimeout(TypedDict):
    action: Literal["pause", "kill"]
    mode: NotRequired[SnapshotMode]
    keep_memory: NotRequired[bool]


SandboxOnTimeout = Literal["pause", "kill"] | _OnTimeout


class SandboxLifecycle(TypedDict, total=False):
    on_timeout: SandboxOnTimeout
    """By default "kill". `{"action": "pause", "mode": "filesystem"}` keeps only its files."""
    auto_resume: bool
    """Has any request to its commands, files or ports resume it. It must pause with its memory."""
    paused_retention: int
    """Seconds that it may stay paused before it is deleted. By default for ever."""


def keeps_memory(mode: SnapshotMode | None, keep_memory: bool | None = None) -> bool | None:
    """None leaves it to the server."""
    if mode is not None and keep_memory is not None:
        raise InvalidArgumentException("give mode or keep_memory, its old spelling, but not both")
    if mode not in (None, "full", "filesystem"):
        raise InvalidArgumentException(f'mode must be "full" or "filesystem", not {mode!r}')
    return keep_memory if mode is None else mode == "full"


def checked_retention(seconds: int | None) -> int | None:
    if seconds is not None and type(seconds) is not int:
        raise InvalidArgumentException("paused_retention must be a whole number of seconds")
    return seconds


def _expanded(value: object, keys: set[str], problem: str) -> Mapping[str, Any]:
    """A bare action is short for `{"action": ...}`."""
    options = value if isinstance(value, Mapping) else {"action": value}
    if options.keys() - {"action", *keys}:
        raise InvalidArgumentException(problem)
    return options


def lifecycle_fields(lifecycle: SandboxLifecycle, auto_pause: bool) -> dict[str, object]:
    problem = 'a lifecycle has on_timeout ("pause" or "kill"), auto_resume and paused_retention'
    if not isinstance(lifecycle, Mapping) or lifecycle.keys() - SandboxLifecycle.__optional_keys__:
        raise InvalidArgumentException(problem)
    on_timeout = _expanded(
        lifecycle.get("on_timeout") or ("pause" if auto_pause else "kill"),
        {"mode", "keep_memory"},
        "on_timeout has an action and a mode",
    )
    if on_timeout.get("action") not in ("pause", "kill"):
        raise InvalidArgumentException(problem)
    pauses = on_timeout["action"] == "pause"
    if not pauses and len(on_timeout) > 1:
        raise InvalidArgumentException('only the action "pause" takes further options')
    memory = keeps_memory(on_timeout.get("mode"), on_timeout.get("keep_memory"))
    if lifecycle.get("auto_resume") and (not pauses or memory is False):
        raise InvalidArgumentException('auto_resume needs on_timeout "pause", with the mode "full"')
    return {
        "autoPause": pauses or None,
        "autoPauseMemory": memory,
        "autoResume": {"enabled": True} if lifecycle.get("auto_resume") else None,
        "pausedRetentionSeconds": checked_retention(lifecycle.get("paused_retention")),
    }


def resume_fields(on_resume: SandboxOnResume | SandboxOnResumeOptions | None) -> dict[str, object]:
    problem = 'on_resume is "restore" or "reboot", or a dict of action, cpu_count and memory_mb'
    options = _expanded(on_resume, {"cpu_count", "memory_mb"}, problem)
    if options.get("action") not in (None, "restore", "reboot"):
        raise InvalidArgumentException(problem)
    for name in ("cpu_count", "memory_mb"):
        if (size := options.get(name)) is not None and (type(size) is not int or size < 1):
            raise InvalidArgumentException(f"on_resume's {name} must be a whole number, 1 or more")
    return {
        "memory": False if options.get("action") == "reboot" else None,
        "cpuCount": options.get("cpu_count"),
        "memoryMB": options.get("memory_mb"),
    }
