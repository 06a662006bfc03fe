"""Values that must not be arguments, where other users would see them."""

import getpass
import os
import sys

from sandlot.cli.errors import Failure

_MAX_STDIN_BYTES = 1 << 18  # the server's limits are lower


def _from_stdin(noun: str) -> str:
    if sys.stdin.isatty():
        try:
            return getpass.getpass(f"{noun.capitalize()}: ")
        except EOFError:
            return ""
    content = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)
    if len(content) > _MAX_STDIN_BYTES:
        raise Failure(f"stdin is too long to be a {noun}")
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    # With its line break, it could not go in a header.
    return content.decode("utf-16" if is_utf16 else "utf-8-sig").rstrip("\r\n")


def read(noun: str, variable: str | None, option: str) -> str:
    """From the variable that `option` has named, else from a prompt or stdin."""
    if variable is not None:
        if not os.environ.get(variable):  # not quoted, since `--from-env $KEY` is an easy slip
            raise Failure(f"the variable that {option} names is unset or empty", "Leave out the $.")
        return os.environ[variable]
    try:
        value = _from_stdin(noun)
    except UnicodeDecodeError:
        raise Failure(f"the {noun} is not UTF-8 text") from None
    if not value:
        hint = f"Type it at the prompt, pipe it in, or use {option}."
        raise Failure(f"no {noun} was given", hint)
    return value
