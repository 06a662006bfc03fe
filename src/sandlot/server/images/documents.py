"""Reading JSON that a stranger wrote."""

import hashlib
import json
from typing import Any, NoReturn

from sandlot.server.errors import InvalidArgument, TooLarge

MAX_DOCUMENT = 4 << 20
_MAX_DEPTH = 32


def digest_of(raw: bytes) -> str:
    return "sha256:" + hashlib.sha256(raw).hexdigest()


def verify(raw: bytes, digest: str, what: str) -> None:
    if (found := digest_of(raw)) != digest:
        raise InvalidArgument(f"{what} has the wrong digest: {found} in place of {digest}")


def check_size(size: int, what: str) -> None:
    if size > MAX_DOCUMENT:
        raise TooLarge(f"{what} is larger than {MAX_DOCUMENT >> 20} MiB")


def shown(value: object) -> str:
    """Short, and harmless in a terminal."""
    return "".join(each if each.isprintable() else " " for each in str(value)[:200]).strip()


def _no_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for each in level
            if isinstance(each, dict | list)
            for child in (each.values() if isinstance(each, dict) else each)
        ]
    if level:
        raise RecursionError


def parse(raw: bytes, what: str) -> object:
    check_size(len(raw), what)
    try:
        value = json.loads(raw.decode(), parse_constant=_no_constant)
        _check_depth(value)
    except RecursionError:
        raise InvalidArgument(f"{what} is nested more than {_MAX_DEPTH} deep") from None
    except ValueError:
        raise InvalidArgument(f"{what} is not valid JSON") from None
    return value


def mapping(value: object, what: str) -> dict[str, Any]:
    """Go, in which most image tools are written, writes an empty one as null."""
    if not isinstance(value, dict | None):
        raise InvalidArgument(f"{what} must be a JSON object")
    return value or {}


def sequence(value: object, what: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise InvalidArgument(f"{what} must be a list")
    return value or []


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidArgument(f"{what} must be a string")
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise InvalidArgument(f"{what} holds a NUL or is not valid Unicode")
    return value


def texts(value: object, what: str) -> list[str]:
    return [text(each, f"each entry of {what}") for each in sequence(value, what)]
