"""Paths with wildcards, as a COPY names them."""

import posixpath
import re

from sandlot._shared.glob import SHORTHANDS, Glob, Step
from sandlot._shared.template.arguments import invalid

Part = str | Glob | None
"""One component: a name, a pattern for names, or None for any number of folders."""

_TOKEN = re.compile(r"\\(?P<escaped>.)|\[(?P<negated>\^?)(?P<set>(?:\\.|[^]\\])+)]|.", re.DOTALL)


def _in_set(found: re.Match[str]) -> str:
    return "-" if found[0] == "-" else re.escape(found[0][-1])


def _step(token: re.Match[str]) -> Step:
    if token["set"]:
        members = re.sub(r"(?s)\\?.", _in_set, token["set"])
        return re.compile(f"[{token['negated']}{members}]")
    return SHORTHANDS.get(token[0]) or token["escaped"] or token[0]


def _part(component: str) -> Part:
    if not re.search(r"[*?[\\]", component):
        return component
    try:
        return Glob(map(_step, _TOKEN.finditer(component)))
    except re.error as error:
        raise invalid(f"{component!r} is not a pattern: {error.msg}", "Correct it.") from None


def of_dockerfile(pattern: str) -> list[Part]:
    """As Go's `filepath.Match` reads it."""
    return [*map(_part, pattern.split("/"))]


def of_builder(pattern: str) -> list[Part]:
    """As a shell with `globstar` and `dotglob` reads it."""
    components = posixpath.normpath(pattern).replace("[!", "[^").split("/")
    return [None if each == "**" else _part(each) for each in components]
