"""What a .dockerignore leaves out."""

import os
import re
from collections.abc import Iterator

from e2b_dockerfile_utils import PatternMatcher

from sandlot._shared.glob import SHORTHANDS, Glob, Step, Wildcard

_TOKEN = re.compile(r"(?s)\\(?P<escaped>.)|(?P<set>\[(?:\\.|[^]\\])+])|(?P<folders>\*\*/?)|.")
_PLAIN_ENDING = re.compile(r"\*\*(?!/)[^*?[\]\\]*")  # to Docker, `**.log` is any such ending


def _steps(pattern: str) -> Iterator[Step]:
    for token in _TOKEN.finditer(pattern):
        if token["folders"]:
            is_open = token.end() == len(pattern) or _PLAIN_ENDING.fullmatch(pattern)
            yield Wildcard.ANYTHING if is_open else Wildcard.FOLDERS
        elif token["set"]:
            yield re.compile(token["set"], re.ASCII)
        else:
            yield SHORTHANDS.get(token[0]) or token["escaped"] or token[0]


class DockerIgnore:
    """The library checks and cleans the lines, but its matching takes exponential time.

    Raises ValueError for a bad pattern.
    """

    def __init__(self, lines: list[str]) -> None:
        checked = PatternMatcher(lines, backslash_is_separator=os.sep == "\\")
        self.may_match_under = checked.may_match_under
        # Cleaned, `/!a` would pass for an exception.
        signs = [each.strip()[0] == "!" for each in lines if each.strip() and each[0] != "#"]
        self._rules = [
            (keeps, Glob(_steps(pattern[keeps:])))
            for keeps, pattern in zip(signs, checked.patterns, strict=True)
        ]

    def matches(self, path: str) -> bool:
        """From the top folder down. A line that changed a folder's fate holds for all beneath."""
        found = [(keeps, ends) for keeps, glob in self._rules if (ends := glob.ends(path))]
        holding: set[int] = set()
        ignored = False
        for slash in re.finditer("/", f"{path}/") if found else ():
            ignored = False
            for number, (keeps, ends) in enumerate(found):
                if number in holding or (keeps == ignored and slash.start() in ends):
                    holding.add(number)
                    ignored = not keeps
        return ignored
