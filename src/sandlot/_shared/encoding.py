"""Callers' arguments on their way to the wire."""

from collections.abc import Callable, Sequence
from typing import ParamSpec

from sandlot._shared.call import Call

DEFAULT_SHELL = ("/bin/bash", "-l", "-c")

P = ParamSpec("P")


def encoded(call: Call, encode: Callable[P, bytes], *args: P.args, **kwargs: P.kwargs) -> bytes:
    try:
        return encode(*args, **kwargs)
    except (TypeError, ValueError, OverflowError) as error:
        raise call.invalid(f"an argument cannot be sent: {error}") from None


def as_bytes(call: Call, data: object) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, str):
        raise call.invalid(f"data must be str or bytes, not {type(data).__name__}")
    try:
        return data.encode()
    except UnicodeEncodeError as error:
        raise call.invalid(f"the text is not valid Unicode: {error}") from None


def argv_of(call: Call, cmd: str | Sequence[str], shell: Sequence[str] | None) -> list[str]:
    if isinstance(cmd, str):
        shell = DEFAULT_SHELL if shell is None else shell
        if isinstance(shell, str) or not shell or not shell[0]:
            raise call.invalid(
                '`shell` must be a list that begins with a program: ["/bin/sh", "-c"]'
            )
        return [*shell, cmd]
    if shell is not None:
        raise call.invalid("a list of arguments is run with no shell, so `shell` cannot be given")
    if not (isinstance(cmd, Sequence) and cmd and all(isinstance(each, str) for each in cmd)):
        raise call.invalid("a command is a string, or a list of strings that begins with a program")
    return list(cmd)
