"""COPY and ADD: files from one stack of layers, as a layer above another."""

import fnmatch
import hashlib
import posixpath
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sandlot.server.errors import InvalidArgument
from sandlot.server.layers import erofs
from sandlot.server.layers.editor import ROOT, Editor, Owner
from sandlot.server.layers.erofs import Meta, Parts, shown
from sandlot.server.layers.reader import Entry, Node, Stack, resolve

_WILDCARD = re.compile(r"[*?\[]")
_GLOB = re.compile(r"[*?\[{]")


@dataclass(frozen=True, slots=True)
class Copy:
    """E2B's clients choose the files themselves, so `e2b` copies all beneath a glob's prefix."""

    rules: Literal["copy", "add", "e2b"]
    sources: Sequence[str]
    destination: str  # absolute; a closing slash says that it is a folder
    owner: Owner | None = None
    mode: int | None = None


def _matches(source: Stack, pattern: str) -> list[str]:
    """Go's filepath.Match, for one name at a time."""
    found = [""]
    for part in filter(None, posixpath.normpath("/" + pattern).split("/")):
        wanted = re.sub(r"\\(.)|\[\^", lambda m: f"[{m[1]}]" if m[1] else "[!", part)
        found = [
            f"{path}/{name}"
            for path in _distinct(source, found)
            for name in (_names(source, path, wanted) if _WILDCARD.search(part) else [part])
        ]
    present = [path for path in found if source.follow(path)]
    if not present and found != [""] and not _WILDCARD.search(pattern):
        raise InvalidArgument(f"{pattern[:200]!r} was not found, or .dockerignore leaves it out")
    return present


def _distinct(source: Stack, paths: Sequence[str]) -> Iterator[str]:
    """Symlinks multiply the ways to one folder. The last is kept, since the last copy wins."""
    ways: dict[Parts, str] = {}
    for path in reversed(paths):
        ways.setdefault(resolve(path, source.target), path)
    return reversed(ways.values())


def _names(source: Stack, path: str, wanted: str) -> Iterator[str]:
    if (folder := source.follow(path)) and folder.is_folder:
        yield from (name for name, _ in folder.children() if fnmatch.fnmatchcase(name, wanted))


def _chosen(source: Stack, order: Copy) -> list[tuple[str, Entry]]:
    if order.rules != "e2b":
        paths = [path for pattern in order.sources for path in _matches(source, pattern)]
        return [(posixpath.basename(x), entry) for x in paths if (entry := source.follow(x))]
    (pattern,) = order.sources
    path = resolve(pattern, lambda _: None)
    if not source.find(path):
        path = path[: next((at for at, x in enumerate(path) if _GLOB.search(x)), len(path))]
    if not (entry := source.find(path)):
        raise InvalidArgument(f"{pattern[:200]!r} is not among the files that were uploaded")
    return [(path[-1] if path else "", entry)]


class Copier:
    def __init__(self, editor: Editor, order: Copy, open_archive: Callable[[Node], Entry | None]):
        self._editor = editor
        self._order = order
        self._open_archive = open_archive
        self._owner = (order.owner[0], order.owner[1]) if order.owner else ROOT
        self._hash = hashlib.sha256()

    def run(self, source: Stack) -> str:
        """Returns a digest of what was copied, in which times play no part."""
        order, editor = self._order, self._editor
        chosen = _chosen(source, order)
        destination = editor.resolve(order.destination)
        into = order.destination.endswith("/") or editor.is_folder(destination)
        if len(chosen) > 1 and not into:
            raise InvalidArgument("with several sources, the destination must end with a slash")
        for name, entry in chosen:
            editor.forget_links()
            if entry.is_folder:
                self._merge(entry, destination)
            elif order.rules == "add" and (archive := self._open_archive(entry.node)):
                self._merge(archive, destination)
            else:
                self._place((*destination, name) if into else destination, entry.node)
        return self._hash.hexdigest()

    def _meta(self, path: Parts, node: Node) -> Meta:
        meta, order = node.meta, self._order
        if order.owner:
            meta = replace(meta, uid=self._owner[0], gid=self._owner[1])
        if order.mode is not None and node.kind != stat.S_IFLNK:
            meta = replace(meta, mode=node.kind | order.mode)
        size = 0 if node.kind == stat.S_IFDIR else node.size
        self._hash.update(ascii((path, replace(meta, mtime_ns=0), size)).encode())
        return meta

    def _place(self, path: Parts, node: Node) -> None:
        self._editor.place(path, node, self._meta(path, node), self._owner)
        read = node.open()
        while chunk := read(1 << 20):
            self._hash.update(chunk)

    def _merge(self, folder: Entry, destination: Parts) -> None:
        editor = self._editor
        editor.make_folders(destination, self._owner)
        self._hash.update(ascii((destination, self._owner)).encode())
        real: dict[Parts, Parts] = {(): destination}
        for path, entry in folder.walk():
            node, target = entry.node, (*real[path[:-1]], path[-1])
            if node.kind == erofs.WHITEOUT:
                continue
            if node.kind != stat.S_IFDIR:
                self._place(target, node)
                continue
            meta = self._meta(target, node)
            if editor.kind(target) == stat.S_IFLNK:  # as /bin is, on most systems
                target = editor.resolve("/".join(target))
                editor.make_folders(target, self._owner)
            elif editor.kind(target) in (None, stat.S_IFDIR):
                editor.writer.folder(target, meta)
            else:
                raise InvalidArgument(f"cannot replace the file {shown(target)} with a folder")
            real[path] = target
