"""The names of languages, and a request as each one's kernel reads it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sandlot.server.errors import InvalidArgument
from sandlot.server.sandboxes.kernels import request_line

NAME = r"[a-z0-9][a-z0-9_.+#-]{0,63}"
_ALIASES = {
    "py": "python",
    "python3": "python",
    "js": "javascript",
    "node": "javascript",
    "ts": "typescript",
    "sh": "bash",
    "shell": "bash",
}
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELL_SYNTAX = "\\'\"`$\n\t ;&|<>()"  # the backslash must be first


@dataclass(frozen=True, slots=True)
class Cell:
    code: str
    envs: Mapping[str, str]


def canonical(name: str | None) -> str:
    language = (name or "python").strip().lower()
    if not re.fullmatch(NAME, language):
        raise InvalidArgument(f"{language[:100]!r} is not the name of a language")
    return _ALIASES.get(language, language)


def _quoted(text: str) -> str:
    """One word on one line, even without its quotes.

    An interrupt makes bash drop what it has read of a line, and take the rest for a new one.
    """
    for special in _SHELL_SYNTAX:
        text = text.replace(special, f"\\x{ord(special):02x}")
    return f"$'{text}'"


def greeting(language: str, request_id: str, variables: Mapping[str, str]) -> bytes:
    if language != "bash":
        return request_line(id=request_id, variables=variables)
    pairs = (_quoted(f"{k}={v}") for k, v in variables.items() if _SHELL_NAME.fullmatch(k))
    return f"\n__sandlot_variables {request_id} {' '.join(pairs)}\n".encode()


def request(language: str, request_id: str, cell: Cell) -> bytes:
    if language != "bash":
        return request_line(id=request_id, code=cell.code, envs=cell.envs)
    if "\0" in cell.code:
        raise InvalidArgument("bash code cannot contain a NUL character")
    for name in cell.envs:
        if not _SHELL_NAME.fullmatch(name):
            raise InvalidArgument(f"{name[:100]!r} is not a name that bash allows for a variable")
    envs = "".join(f"{name}={_quoted(value)} " for name, value in cell.envs.items())
    run = f"{envs}builtin source /dev/fd/254 254<<<{_quoted(cell.code)}"
    # The end has a line of its own, since an interrupt abandons the rest of its line.
    return (
        f"\n__sandlot_begin {request_id}; {run} </dev/null 2>&$__sandlot_err\n"
        f"__sandlot_end {request_id} $?\n"
    ).encode()
