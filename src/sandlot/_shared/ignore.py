"""Which of a folder's entries to leave out."""

import re
from collections.abc import Iterable

from pathspec import GitIgnoreSpec

MAX_PATTERNS = 10_000


class Ignore:
    """Raises ValueError for a bad pattern."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        if isinstance(patterns, str):
            patterns = patterns.removeprefix("\ufeff").splitlines()
        self._lines = list(patterns)
        if len(self._lines) > MAX_PATTERNS:
            raise ValueError(f"there are more than {MAX_PATTERNS} patterns")
        self._spec = GitIgnoreSpec.from_lines(self._lines)

    def matches(self, name: str, is_folder: bool) -> bool:
        """`name` is relative. As in git, all that is in a folder that matches is ignored too."""
        return bool(self._lines) and self._spec.match_file(f"{name}/" if is_folder else name)

    def plain_names(self) -> list[str]:
        """Patterns that mean the same to tar, such as `node_modules`. It need not send those."""
        if any(line.startswith("!") for line in self._lines):
            return []
        return [line for line in self._lines if re.fullmatch(r"\.?\w[\w.-]*", line)]
