"""Which of the context's files a build needs."""

import os
import posixpath
import stat
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from sandlot._shared.template.arguments import invalid, read_text
from sandlot._shared.template.dockerignore import DockerIgnore
from sandlot._shared.template.patterns import Part

Links = Literal["keep", "resolve", "confine"]
"""What becomes of a symlink that is named. `confine` is Docker's way: the link is kept, and so is
what it would lead to if the context were the root."""

_MAX_LINKS = 40  # in one path, as in Linux
_MAX_WAYS = 256  # to one link, each of which gives what is behind it another path
_REMEMBERED = 4096  # paths, since each is judged when it is listed and again when it is taken


def _rooted(pattern: str, root: Path) -> str:
    """E2B takes absolute paths among a program's patterns."""
    sign, path = ("!", Path(pattern[1:])) if pattern.startswith("!") else ("", Path(pattern))
    return sign + path.relative_to(root).as_posix() if root in path.parents else pattern


def ignored_in(root: Path, dockerfile: Path | None, more: Iterable[str]) -> DockerIgnore:
    files = [Path(f"{dockerfile}.dockerignore")] if dockerfile else []
    file = next(filter(Path.exists, [*files, root / ".dockerignore"]), None)
    lines = read_text(file).split("\n") if file else []
    lines += [_rooted(each, root) for each in more]
    try:
        return DockerIgnore(lines)
    except ValueError as error:
        raise invalid(str(error), f"Correct it in {file or 'the program'}.") from None


class Selection:
    """Paths are relative to the root, with `/` between their parts. The root's own is empty."""

    def __init__(self, root: Path, ignored: DockerIgnore, links: Links) -> None:
        if not root.is_dir():
            raise invalid(f"the build's context, {root}, is not a folder", "Check the path.")
        self.root = root
        self.entries: dict[str, os.stat_result] = {}
        self._is_ignored = lru_cache(_REMEMBERED)(ignored.matches)
        self._may_match_under = ignored.may_match_under
        self._links = links
        self._visited: set[tuple[tuple[Part, ...], str, int]] = set()
        self._ways: dict[Path, set[str]] = {}  # to each link to a folder, by where it really is

    def add(self, parts: Sequence[Part], folder: str = "", links: int = 0) -> None:
        """Takes what matches beneath `folder`, with all that is in it and the folders above it."""
        # With several `**`, `..` or links, the ways that lead to one folder multiply.
        if (visit := (tuple(parts), folder, links)) in self._visited:
            return
        self._visited.add(visit)
        if not parts:
            self._take_all(folder)
            return
        part, *rest = parts
        if part in ("", "."):
            self.add(rest, folder, links)
        elif part == "..":
            self._take(folder)
            self.add(rest, posixpath.dirname(folder), links)
        elif part is None:
            self.add(rest, folder)
            for path in self._children(folder) if rest else ():
                if stat.S_ISDIR((self.root / path).lstat().st_mode):
                    self.add(parts, path)
        elif isinstance(part, str):
            self._enter(posixpath.join(folder, part), rest, links)
        else:
            for path in self._children(folder):
                if part.matches(posixpath.basename(path)):
                    self._enter(path, rest, links)

    def _enter(self, path: str, rest: Sequence[Part], links: int) -> None:
        place = self.root / path
        if not (self._is_of_use(path) and os.path.lexists(place)):
            return
        if self._links == "confine" and place.is_symlink():
            if self._take(path) and links < _MAX_LINKS:
                target = place.readlink()
                start = "" if target.anchor else posixpath.dirname(path)
                self.add([*target.parts[bool(target.anchor) :], *rest], start, links + 1)
        elif not rest or place.is_dir():
            if rest and place.is_symlink():
                self._pass(path)
            self.add(rest, path, links)

    def _pass(self, path: str) -> None:
        place = self.root / path
        ways = self._ways.setdefault(link := place.parent.resolve() / place.name, set())
        ways.add(path)
        if len(ways) > _MAX_WAYS:
            message = f"the pattern reaches the symlink {link} in more than {_MAX_WAYS} ways"
            raise invalid(message, "Ignore it, or use fewer wildcards.")

    def _is_of_use(self, path: str) -> bool:
        return not self._is_ignored(path) or self._may_match_under(path)

    def _children(self, folder: str) -> list[str]:
        paths = (posixpath.join(folder, each) for each in os.listdir(self.root / folder))  # noqa: PTH208
        return [*filter(self._is_of_use, paths)]

    def _status(self, path: str) -> os.stat_result:
        place = self.root / path
        follow = not path or (self._links == "resolve" and place.exists())
        return place.stat(follow_symlinks=follow)

    def _take(self, path: str, status: os.stat_result | None = None) -> bool:
        if not path or self._is_ignored(path):
            return False
        self.entries[path] = status or self._status(path)
        while path := posixpath.dirname(path):
            if path in self.entries and stat.S_ISDIR(self.entries[path].st_mode):
                break
            self.entries[path] = (self.root / path).stat()
        return True

    def _take_all(self, top: str) -> None:
        pending: list[tuple[str, tuple[os.stat_result, ...]]] = [(top, ())]
        while pending:
            path, above = pending.pop()
            status = self._status(path)
            if stat.S_ISDIR(status.st_mode):
                if any(os.path.samestat(status, each) for each in above):
                    message = f"{self.root / path} leads back to a folder above it"
                    raise invalid(message, "Ignore it, or do not resolve symlinks.")
                pending += [(each, (*above, status)) for each in self._children(path)]
            elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                continue  # a socket, pipe or device
            self._take(path, status)
