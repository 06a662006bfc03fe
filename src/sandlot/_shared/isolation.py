"""What keeps a sandbox from its host: a container, or a virtual machine with its own kernel."""

from collections.abc import Mapping
from typing import Any, Literal

from sandlot.exceptions import InvalidArgumentException

Isolation = Literal["container", "microvm"]


def parse_isolation(text: object) -> Isolation:
    if text == "container":
        return "container"
    if text == "microvm":
        return "microvm"
    raise ValueError(f"write it as container or microvm, not {text!r:.80}")


def checked_isolation(value: Isolation | None, operation: str) -> Isolation | None:
    """None leaves it to the server."""
    try:
        return None if value is None else parse_isolation(value)
    except ValueError as error:
        raise InvalidArgumentException(f"isolation: {error}", operation=operation) from None


def isolation_in(data: Mapping[str, Any]) -> Isolation:
    """A server that does not say has only containers."""
    found: Isolation = data.get("isolation", "container")
    return found
