"""How a container's files differ from its template's.

The overlay's upper folder only says where to look. Each verdict comes from comparing what the guest
sees with what the template holds, so whiteouts and copies that changed nothing need no rules.
"""

import os
import posixpath
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

from sandlot.server.errors import InvalidArgument
from sandlot.server.model import ChangeKind, FileChange, FileType
from sandlot.server.runtime.container.tree import Folder

_TYPES = {stat.S_IFREG: FileType.FILE, stat.S_IFDIR: FileType.DIR, stat.S_IFLNK: FileType.SYMLINK}

Status = os.stat_result | None


def changes(
    root: int, template: int, upper: int, linked: Mapping[str, Collection[str]], top: str
) -> Iterator[FileChange]:
    """At and beneath `top`, in no order. `linked` has further names to look at, by folder."""
    if top == "/" and _ownership(os.fstat(root)) != _ownership(os.fstat(template)):
        yield FileChange("/", ChangeKind.CHANGED, FileType.DIR)
    # With each folder: whether all above it are the template's own, and not moved or made anew.
    pending = [("/", True)]
    while pending:
        folder, in_place = pending.pop()
        with (
            Folder.at(root, folder) as now,
            Folder.at(template, folder) as then,
            Folder.at(upper, folder) as written,
        ):
            in_place = in_place and _in_place(written, folder)
            names: Iterable[str]
            if len(folder) < len(top):
                names = [top[len(folder) :].lstrip("/").partition("/")[0]]
            elif in_place:
                names = chain(written.names(), linked.get(folder, ()))
            else:
                names = chain(now.names(), then.names())
            for name in _once(names):
                path = posixpath.join(folder, name)
                new, old = now.status(name), then.status(name)
                if new is None and now.is_mount(name):
                    continue
                if len(path) < len(top):
                    if new and stat.S_ISLNK(new.st_mode) and not _is_folder(old):
                        raise InvalidArgument(
                            f"{path} is a symlink; name the path that it leads to"
                        )
                    pending.append((path, in_place))
                    continue
                if new and old:
                    if _differs(now, then, name, new, old, in_place):
                        yield _change(path, ChangeKind.CHANGED, new)
                elif new:
                    yield _change(path, ChangeKind.ADDED, new)
                elif old:
                    yield _change(path, ChangeKind.DELETED, old)
                if _is_folder(new):
                    pending.append((path, in_place))


def _once(names: Iterable[str]) -> Iterator[str]:
    seen = set()
    for name in names:
        if name not in seen:
            seen.add(name)
            yield name


def _in_place(written: Folder, path: str) -> bool:
    """Whether all that is not in this upper folder is as the template has it at the same path."""
    if written.attribute("trusted.overlay.opaque"):
        return False
    origin = written.attribute("trusted.overlay.redirect")
    return origin is None or os.fsdecode(origin) in (path, posixpath.basename(path))


def _is_folder(status: Status) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def _ownership(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_uid, status.st_gid


def _differs(
    now: Folder, then: Folder, name: str, new: os.stat_result, old: os.stat_result, in_place: bool
) -> bool:
    if _ownership(new) != _ownership(old):
        return True
    # A guest cannot set a ctime. But a template's files may all share one, and can be moved.
    if _is_folder(new) or (in_place and new.st_ctime_ns == old.st_ctime_ns):
        return False
    if (new.st_size, new.st_mtime_ns) != (old.st_size, old.st_mtime_ns):
        return True
    return stat.S_IFMT(new.st_mode) in _TYPES and not now.same_content(then, name)


def _change(path: str, kind: ChangeKind, status: os.stat_result) -> FileChange:
    return FileChange(path, kind, _TYPES.get(stat.S_IFMT(status.st_mode), FileType.OTHER))


def hard_links(template: int) -> dict[str, set[str]]:
    """By folder, the names that lead to a file with several names.

    A write through one of them changes them all, and the upper folder shows only that one.
    """
    by_inode: dict[int, list[str]] = {}
    pending = ["/"]
    while pending:
        with Folder.at(template, above := pending.pop()) as folder:
            for entry in folder.entries():
                path = posixpath.join(above, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(path)
                else:
                    by_inode.setdefault(entry.inode(), []).append(path)

    linked: dict[str, set[str]] = {}
    for path in chain.from_iterable(paths for paths in by_inode.values() if len(paths) > 1):
        with Folder.at(template, posixpath.dirname(path)) as folder:
            status = folder.status(posixpath.basename(path))
        if status and status.st_nlink > 1:  # layers number their inodes independently
            while path != "/":
                path, name = posixpath.split(path)
                linked.setdefault(path, set()).add(name)
    return linked
