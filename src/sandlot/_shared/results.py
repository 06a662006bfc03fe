"""What the SDK takes and returns about commands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypedDict, TypeVar

if TYPE_CHECKING:
    import typing_extensions

    OutputT = typing_extensions.TypeVar("OutputT", bound=str | bytes | None, default=str)
else:
    OutputT = TypeVar("OutputT")

T = TypeVar("T")
OutputHandler = Callable[[T], object]
"""A function or, for the async classes, a coroutine function."""

Stdout = str
Stderr = str
PtyOutput = bytes
Username = str


@dataclass
class CommandResult(Generic[OutputT]):
    """`stdout` and `stderr` are bytes after `text=False`, and None after `retain_output=False`."""

    stderr: OutputT
    stdout: OutputT
    exit_code: int
    """-1 if a signal ended it."""
    error: str | None
    """Unless it succeeded: its status, and any limit that it hit."""


@dataclass
class PtySize:
    rows: int
    cols: int


@dataclass
class ProcessInfo:
    """A running command, as it was asked for."""

    pid: int
    tag: str | None
    cmd: str
    args: list[str]
    envs: dict[str, str]
    cwd: str | None


class RunOptions(TypedDict, total=False):
    """The arguments of `commands.run` that do not affect the type of its result."""

    envs: Mapping[str, str] | None
    user: str | None
    cwd: str | None
    stdin: bool | None
    timeout: float | None
    request_timeout: float | None
    shell: Sequence[str] | None
