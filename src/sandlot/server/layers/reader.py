"""Reads layers, one by one or as the overlay would show them."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from sandlot.server.errors import InvalidArgument
from sandlot.server.layers import erofs
from sandlot.server.layers.erofs import BLOCK, DIRENT, INODE, SLOT, Meta, Parts
from sandlot.server.layers.writer import Read

_MAX_SYMLINKS, _MAX_NAMES = 40, 256


class Node:
    """A file or folder of one layer."""

    def __init__(self, fd: int, nid: int = erofs.ROOT_NID) -> None:
        self.identity = fd, nid
        self._fd = fd
        layout, count, mode, size, block, _, uid, gid, seconds, nanoseconds, links = INODE.unpack(
            os.pread(fd, INODE.size, nid * SLOT)
        )
        self.size: int = size
        self.links: int = links
        xattrs_at, xattrs_size = nid * SLOT + INODE.size, erofs.xattrs_size(count)
        xattrs = dict(erofs.unpack_xattrs(os.pread(fd, xattrs_size, xattrs_at))) if count else {}
        self.opaque = xattrs.pop(erofs.OPAQUE, None) is not None
        self.meta = Meta(mode, uid, gid, seconds * 10**9 + nanoseconds, xattrs)
        self.kind = self.meta.kind
        self._start: int = block * BLOCK
        self._in_blocks: int = size - size % BLOCK if layout == erofs.INLINE_TAIL else size
        self._tail_at = xattrs_at + xattrs_size

    def open(self) -> Read:
        offset = 0

        def read(size: int) -> bytes:
            nonlocal offset
            start, offset = offset, min(offset + size, self.size)
            middle = min(max(start, self._in_blocks), offset)
            data = os.pread(self._fd, middle - start, self._start + start)
            if offset > middle:
                tail_at = self._tail_at + middle - self._in_blocks
                data += os.pread(self._fd, offset - middle, tail_at)
            return data

        return read

    @property
    def target(self) -> str:
        return erofs.decode(self.open()(BLOCK))

    @cached_property
    def names(self) -> dict[str, int]:
        names, read = {}, self.open()
        while block := read(BLOCK):
            entries = list(DIRENT.iter_unpack(block[: DIRENT.unpack_from(block)[1]]))
            ends = [name_at for _, name_at, _ in entries[1:]] + [len(block)]
            for (nid, name_at, _), end in zip(entries, ends, strict=True):
                names[erofs.decode(block[name_at:end].rstrip(b"\0"))] = nid
        del names["."], names[".."]
        return names

    def child(self, name: str) -> "Node | None":
        return Node(self._fd, self.names[name]) if name in self.names else None


class Entry:
    """What a stack of layers has at one path."""

    def __init__(self, nodes: Sequence[Node], hides: bool = False) -> None:
        """`nodes` come highest first. With `hides`, layers beneath the stack do not show here."""
        self.node = nodes[0]
        self.is_folder = self.node.kind == stat.S_IFDIR
        self.hides = hides
        self._nodes = nodes
        self._visited: dict[str, Entry] = {}

    def visit(self, name: str) -> "Entry | None":
        """As `child`. A folder is remembered, with its listings."""
        found = self._visited.get(name) or self.child(name)
        if found and found.is_folder:
            self._visited[name] = found
        return found

    def child(self, name: str) -> "Entry | None":
        """It may be a whiteout."""
        folders: list[Node] = []
        for node in filter(None, (each.child(name) for each in self._nodes)):
            if node.kind != stat.S_IFDIR:
                return Entry(folders or [node], hides=True)
            folders.append(node)
            if node.opaque:
                return Entry(folders, hides=True)
        return Entry(folders) if folders else None

    def children(self) -> Iterator[tuple[str, "Entry"]]:
        for name in sorted({name for node in self._nodes for name in node.names}):
            if child := self.child(name):
                yield name, child

    def walk(self, folders_only: bool = False) -> Iterator[tuple[Parts, "Entry"]]:
        """All that is beneath it, whiteouts too. A folder comes before what it holds."""
        pending: list[tuple[Parts, Entry]] = [((), self)]
        while pending:
            path, folder = pending.pop()
            for name, entry in folder.children():
                if entry.is_folder or not folders_only:
                    yield (*path, name), entry
                if entry.is_folder:
                    pending.append(((*path, name), entry))


class Stack:
    def __init__(self, fds: Sequence[int]) -> None:
        """Open layers, lowest first."""
        self._root = Entry([Node(fd) for fd in reversed(fds)]) if fds else None

    def find(self, path: Parts) -> Entry | None:
        """Follows no symlink."""
        found = self._root
        for name in path:
            if found is None or not found.is_folder:
                return None
            found = found.visit(name)
        return None if found is None or found.node.kind == erofs.WHITEOUT else found

    def target(self, path: Parts) -> str | None:
        entry = self.find(path)
        return entry.node.target if entry and entry.node.kind == stat.S_IFLNK else None

    def follow(self, path: str) -> Entry | None:
        return self.find(resolve(path, self.target))

    def read(self, path: str, max_bytes: int) -> bytes | None:
        """None unless it leads to a regular file of at most that size."""
        entry = self.follow(path)
        if entry and entry.node.kind == stat.S_IFREG and entry.node.size <= max_bytes:
            return entry.node.open()(max_bytes)
        return None


def resolve(path: str, target_of: Callable[[Parts], str | None]) -> Parts:
    """Where a path really leads, which need not exist. Nothing leads above the root."""
    real: Parts = ()
    pending, followed = path.split("/")[::-1], 0
    for _ in range(_MAX_NAMES):
        if not pending:
            return real
        if (name := pending.pop()) == "..":
            real = real[:-1]
        elif name not in ("", "."):
            if (target := target_of((*real, name))) is None:
                real = (*real, name)
                continue
            if (followed := followed + 1) > _MAX_SYMLINKS:
                raise InvalidArgument(f"{path[:200]!r} leads through too many symlinks")
            real = () if target.startswith("/") else real
            pending += target.split("/")[::-1]
    raise InvalidArgument(f"{path[:200]!r} leads through more than {_MAX_NAMES} folders")
