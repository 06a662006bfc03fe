"""--env, --env-file and --build-arg."""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

from sandlot._shared.text import MAX_BYTES, decoded
from sandlot.cli.errors import Failure

_NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"


def gather(assignments: Iterable[str] | None, files: Iterable[Path] | None) -> dict[str, str]:
    """A later one wins, and --env wins over any file."""
    variables: dict[str, str] = {}
    for path in files or ():
        variables |= _parse(_read(path), path)
    return variables | assigned(assignments, "--env")


def assigned(assignments: Iterable[str] | None, option: str) -> dict[str, str]:
    """A name alone passes on this process's variable."""
    variables = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not (equals or name in os.environ):
            message = f"{option} {name}: no such variable is set here"
            raise Failure(message, "Write it as NAME=VALUE.")
        variables[name] = value if equals else os.environ[name]
    return variables


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Failure(f"cannot read the --env-file {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise Failure(f"{path} is larger than 1 MiB, so it is not a file of variables")
    return decoded(content)


def _parse(text: str, path: Path) -> dict[str, str]:
    """No error quotes its line, which may hold a secret."""
    # `dotenv_values` would skip a bad line with a warning.
    from dotenv.parser import parse_stream

    variables = {}
    for name, value, original, is_bad in parse_stream(io.StringIO(text)):
        if name is None and not is_bad:
            continue
        source = original.string  # with any blank lines before it
        number = original.line + source.removesuffix(source.lstrip()).count("\n")
        if {"\0", "\N{REPLACEMENT CHARACTER}"} & set(source):
            raise Failure(f"{path}, line {number}, is not UTF-8 text", "Save the file as UTF-8.")
        # A bare name is refused too: a stranger's file must not pass on this user's variables.
        if name is None or value is None or not re.fullmatch(_NAME, name):
            raise Failure(
                f"{path}, line {number}, is not NAME=VALUE",
                "Look for a missing =, an unclosed quote, or an odd character in the name.",
            )
        variables[name] = value
    return variables
