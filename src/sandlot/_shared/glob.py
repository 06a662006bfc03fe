"""Matching wildcards, in a time that is at worst the pattern's length times the path's.

Every way to match is followed at once. As a regular expression, a few wildcards could take hours
over one name.
"""

import re
from collections.abc import Iterable
from enum import Enum
from itertools import groupby


class Wildcard(Enum):
    IN_NAME = "any characters but /"
    ANYTHING = "any characters"
    FOLDERS = "nothing, or any characters that end with /"


Step = str | re.Pattern[str] | Wildcard
"""Plain text, a set from which one character is taken, or a wildcard."""

ONE = re.compile("[^/]")
SHORTHANDS: dict[str, Step] = {"*": Wildcard.IN_NAME, "?": ONE}


def _after(step: Step, path: str, places: set[int]) -> set[int]:
    """Where `step` can end, if it begins at any of `places`."""
    if isinstance(step, str):
        return {at + len(step) for at in places if path.startswith(step, at)}
    if isinstance(step, re.Pattern):
        return {at + 1 for at in places if step.match(path, at)}
    if step is Wildcard.ANYTHING:
        return {*range(min(places), len(path) + 1)}
    found: set[int] = set()
    if step is Wildcard.FOLDERS:
        at = min(places)
        while at := path.find("/", at) + 1:
            found.add(at)
        return found | places
    for at in sorted(places):
        if at not in found:
            slash = path.find("/", at)
            found.update(range(at, (len(path) if slash < 0 else slash) + 1))
    return found


class Glob:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps: list[Step] = []
        for is_text, run in groupby(steps, lambda step: isinstance(step, str)):
            alike = [*run]
            self._steps += ["".join(map(str, alike))] if is_text else alike
        # What every match holds. Looking for it settles most paths.
        self._fixed = max((x for x in self._steps if isinstance(x, str)), key=len, default="")

    def ends(self, path: str) -> set[int]:
        """The length of each beginning of `path` that matches."""
        places = {0} if self._fixed in path else set()
        for step in self._steps:
            if not places:
                break
            places = _after(step, path, places)
        return places

    def matches(self, path: str) -> bool:
        return len(path) in self.ends(path)
