"""Callers' arguments on their way to the wire."""

from collections.abc import Callable, Sequence
from typing import Any

from protobuf import Message, Oneof

from sandlot._shared.call import Call

DEFAULT_SHELL = ("/bin/bash", "-l", "-c")

# mypy cannot match a field's name against the union of literals that a message asks for.
oneof: Callable[[str, object], Any] = Oneof


def encoded(call: Call, message: Message[Any]) -> bytes:
    """protobuf checks types and ranges only here."""
    try:
        return message.to_binary()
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
