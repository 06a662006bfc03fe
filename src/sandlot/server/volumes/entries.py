"""Describes what is in a volume, in guests' ids. Every function blocks."""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sandlot.server.errors import InvalidArgument, TooLarge
from sandlot.server.model import MIB, FileType
from sandlot.server.runtime.disks import FIRST_HOST_ID, ID_COUNT
from sandlot.server.volumes import paths

MAX_DEPTH = 64
MAX_ENTRIES = 100_000
MAX_LISTED_BYTES = 16 * MIB
_NOBODY = 65534
_TYPES = {stat.S_IFREG: FileType.FILE, stat.S_IFDIR: FileType.DIR, stat.S_IFLNK: FileType.SYMLINK}


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    type: FileType
    size: int
    mode: int
    uid: int
    gid: int
    accessed_at: int
    modified_at: int
    changed_at: int
    target: str | None


def _guest_id(host_id: int) -> int:
    return host_id - FIRST_HOST_ID if 0 <= host_id - FIRST_HOST_ID < ID_COUNT else _NOBODY


def describe(fd: int, path: str) -> Entry:
    status = os.fstat(fd)
    kind = _TYPES.get(stat.S_IFMT(status.st_mode), FileType.OTHER)
    return Entry(
        path=path,
        type=kind,
        size=status.st_size,
        mode=stat.S_IMODE(status.st_mode),
        uid=_guest_id(status.st_uid),
        gid=_guest_id(status.st_gid),
        accessed_at=status.st_atime_ns // 1000,
        modified_at=status.st_mtime_ns // 1000,
        changed_at=status.st_ctime_ns // 1000,
        target=os.readlink("", dir_fd=fd) if kind is FileType.SYMLINK else None,
    )


def at(root: int, path: str) -> Entry:
    """Of a symlink itself, not of what it leads to."""
    with paths.find(root, path, os.O_NOFOLLOW) as found:
        return describe(found, path)


def beneath(root: int, path: str, depth: int) -> list[Entry]:
    """In the order of their paths. Only `path` itself may be a symlink that is followed."""
    entries: list[Entry] = []
    size = 0
    with paths.find(root, path) as found:
        if describe(found, path).type is not FileType.DIR:
            raise InvalidArgument(f"{path!r} is not a folder")
        for entry in _walk(found, path, depth):
            entries.append(entry)
            size += len(os.fsencode(entry.path + (entry.target or "")))
            if len(entries) > MAX_ENTRIES or size > MAX_LISTED_BYTES:
                raise TooLarge(
                    f"the listing exceeds {MAX_ENTRIES:,} entries or {MAX_LISTED_BYTES // MIB} MiB "
                    "of paths; name a narrower path or a smaller depth"
                )
    return sorted(entries, key=lambda entry: entry.path)


def _walk(found: int, path: str, depth: int) -> Iterator[Entry]:
    with paths.folder(found, ".") as folder, os.scandir(folder) as children:
        for child in children:
            with suppress(FileNotFoundError), paths.find(folder, child.name, os.O_NOFOLLOW) as fd:
                yield (entry := describe(fd, posixpath.join(path, child.name)))
                if entry.type is FileType.DIR and depth > 1:
                    yield from _walk(fd, entry.path, depth - 1)
