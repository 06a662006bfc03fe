"""Checks on what the builder is given, and on the files that it names."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from sandlot._shared import text
from sandlot.exceptions import InvalidArgumentException, TemplateException

StrPath = str | os.PathLike[str]

_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


def caller() -> tuple[str, int]:
    """The file and the line of the program that is using the SDK."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def word(value: object, name: str) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str):
        raise InvalidArgumentException(f"{name} must be a string, not {type(value).__name__}")
    if not value.strip() or "\0" in value:
        raise InvalidArgumentException(f"{name} is empty or holds a NUL")
    return value


def words(values: StrPath | Iterable[StrPath], name: str) -> list[str]:
    """One, or a list of at least one."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [word(values, name)]
    if not (found := [word(each, name) for each in values]):
        raise InvalidArgumentException(f"{name} is an empty list")
    return found


def whole(value: object, name: str, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
        raise InvalidArgumentException(f"{name} must be a whole number from {lowest} to {highest}")
    return value


def octal(mode: object) -> str:
    if isinstance(mode, bool) or not isinstance(mode, int) or not 0 <= mode <= 0o7777:
        raise InvalidArgumentException("mode must be a number from 0 to 0o7777, such as 0o755")
    return f"{mode:04o}"


def invalid(message: str, hint: str) -> TemplateException:
    return TemplateException(message, code="invalid_template", hint=hint)


def read_text(path: Path) -> str:
    try:
        return text.read(path)
    except OSError as error:
        raise invalid(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except ValueError as error:
        raise invalid(str(error), "Check that it is the right file, saved as UTF-8.") from None
