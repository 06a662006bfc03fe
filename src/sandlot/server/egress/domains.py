"""Host names, and the patterns that match them."""

import re
from collections.abc import Container, Iterator

_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}", re.ASCII)


def normal(name: str) -> str | None:
    """In lower case and without a last dot; None if it is not a name, or could be an address."""
    name = name.lower().removesuffix(".") if name.isascii() else ""
    is_numeric = re.fullmatch(r"[0-9]+|0x[0-9a-f]*", name.rpartition(".")[2])
    return name if _NAME.fullmatch(name) and not is_numeric else None


def pattern(text: str) -> str | None:
    """`a.com`; `*.a.com`, for any depth beneath it; or `*`."""
    if text == "*":
        return text
    name = normal(text.removeprefix("*."))
    return name and ("*." if text.startswith("*.") else "") + name


def _candidates(name: str) -> Iterator[str]:
    yield name
    while name := name.partition(".")[2]:
        yield f"*.{name}"
    yield "*"


def best_match(name: str, patterns: Container[str]) -> str | None:
    return next((each for each in _candidates(name) if each in patterns), None)
