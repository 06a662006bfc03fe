"""Which of a folder's entries to leave out, by patterns as in a .gitignore."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sandlot._shared.glob import ONE, SHORTHANDS, Glob, Step, Wildcard

MAX_PATTERNS = 10_000

_TOKEN = re.compile(r"(?s)\\(?P<escaped>.)|\[(?P<negated>[!^]?+)(?P<set>]?+[^]]*+)]|.")


class _Rule(NamedTuple):
    glob: Glob
    keeps: bool
    only_folders: bool
    all_beneath: bool  # it is `*`, which names each entry at any depth


def _name_steps(name: str) -> Iterator[Step]:
    if name == "*":
        yield ONE
    for token in _TOKEN.finditer(name):
        if token["set"]:
            members = re.sub(r"[\\[&~|]", r"\\\g<0>", token["set"])
            yield re.compile(f"[{token['negated'] and '^'}{members}]")
        else:
            yield SHORTHANDS.get(token[0]) or token["escaped"] or token[0]


def _steps(names: list[str]) -> Iterator[Step]:
    for name in names[:-1]:
        yield from [Wildcard.FOLDERS] if name == "**" else [*_name_steps(name), "/"]
    yield from [Wildcard.ANYTHING] if names[-1] == "**" else _name_steps(names[-1])


def _rule(line: str) -> _Rule | None:
    written = line if line.endswith("\\ ") else line.rstrip()
    if written in ("", "/") or written.startswith("#"):
        return None
    keeps, path = written.startswith("!"), written.removeprefix("!")
    if not path:
        raise ValueError(f"{line!r} is not a pattern: nothing follows the !")
    only_folders, path = path.endswith("/"), path.removesuffix("/")
    names = path.removeprefix("/").split("/") if "/" in path else ["**", path or "**"]
    if only_folders and names[-1] == "**":  # which means the folder that it is in, or any
        while names and names[-1] == "**":
            names.pop()
        names = names or ["**", "*"]
    is_any_name = names[-1] == "*" and {*names[:-1]} == {"**"}
    for token in (token[0] for name in names for token in _TOKEN.finditer(name)):
        if token == "[":  # git passes over a line with one that nothing closes
            return None
        if token == "\\":
            raise ValueError(f"{line!r} is not a pattern: a \\ has nothing to escape")
    try:
        glob = Glob(_steps(names))
    except re.error as error:
        raise ValueError(f"{line!r} is not a pattern: {error.msg}") from None
    return _Rule(glob, keeps, only_folders, is_any_name and not only_folders)


class Ignore:
    """Raises ValueError for a bad pattern."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        if isinstance(patterns, str):
            patterns = patterns.removeprefix("\ufeff").splitlines()
        self._lines = list(patterns)
        if len(self._lines) > MAX_PATTERNS:
            raise ValueError(f"there are more than {MAX_PATTERNS} patterns")
        if not all(isinstance(line, str) for line in self._lines):
            raise ValueError("each pattern must be a string")
        self._rules = [*filter(None, map(_rule, reversed(self._lines)))]

    def matches(self, name: str, is_folder: bool) -> bool:
        """`name` is relative. The last line for it decides, or else the last for a folder above."""
        path = f"{name}/" if is_folder else name
        by_folder: bool | None = None
        for rule in self._rules:
            if not (ends := rule.glob.ends(path)):
                continue
            if rule.all_beneath or (len(path) in ends and not rule.only_folders):
                return not rule.keeps
            if by_folder is None and any(path.startswith("/", end) for end in ends):
                by_folder = not rule.keeps
        return bool(by_folder)

    def plain_names(self) -> list[str]:
        """Patterns that mean the same to tar, such as `node_modules`. It need not send those."""
        if any(line.startswith("!") for line in self._lines):
            return []
        return [line for line in self._lines if re.fullmatch(r"\.?\w[\w.-]*", line)]
