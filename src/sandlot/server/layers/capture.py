"""A layer from a folder that nothing is changing: an overlay's upper one, or a whole system."""

import os
import stat
import struct
from collections.abc import Collection

from sandlot.server.errors import InvalidArgument
from sandlot.server.layers import erofs
from sandlot.server.layers.erofs import Meta, Parts
from sandlot.server.layers.writer import Folder, Leaf, Writer

_NAMESPACED = 24  # the size of a capability that names its root, which version 2 does not
_VERSION_2 = 0x02000000


def _meta(path: str, status: os.stat_result, first_id: int) -> tuple[Meta, bool]:
    names = os.listxattr(path, follow_symlinks=False)
    xattrs = {
        name: os.getxattr(path, name, follow_symlinks=False)
        for name in names
        if erofs.is_kept(name) or name == erofs.OPAQUE
    }
    if len(granted := xattrs.get(erofs.CAPABILITY, b"")) == _NAMESPACED:
        xattrs[erofs.CAPABILITY] = struct.pack("<I", _VERSION_2 | granted[0]) + granted[4:20]
    opaque = xattrs.pop(erofs.OPAQUE, None) == b"y"
    owner = status.st_uid - first_id, status.st_gid - first_id
    return Meta(status.st_mode, *owner, status.st_mtime_ns, xattrs), opaque


def capture(writer: Writer, first_id: int, omit: Collection[Parts], stubs: list[Parts]) -> None:
    """Reads this process's root. `stubs` are folders to leave out if they end up empty."""
    linked: dict[int, Leaf] = {}
    pending: list[Parts] = [()]
    while pending:
        above = pending.pop()
        for path in ((*above, name) for name in sorted(os.listdir("/" + "/".join(above)))):  # noqa: PTH208
            name = "/" + "/".join(path)
            if len(erofs.encode(name)) >= erofs.BLOCK:
                raise InvalidArgument(f"{erofs.shown(path)} is too long a path")
            if path in omit:
                continue
            status = os.lstat(name)
            if stat.S_ISCHR(status.st_mode) and status.st_rdev == 0:
                writer.whiteout(path)
            elif stat.S_ISDIR(status.st_mode):
                meta, opaque = _meta(name, status, first_id)
                writer.folder(path, meta).opaque = opaque
                pending.append(path)
            elif status.st_ino in linked:
                writer.link(path, linked[status.st_ino])
            elif stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO):
                leaf = _add(writer, path, name, _meta(name, status, first_id)[0], status.st_size)
                if status.st_nlink > 1:
                    linked[status.st_ino] = leaf
    drop_if_empty(writer, stubs)


def drop_if_empty(writer: Writer, stubs: list[Parts]) -> None:
    for path in sorted(stubs, key=len, reverse=True):
        if isinstance(folder := writer.find(path), Folder) and not folder.entries:
            del writer.folder(path[:-1]).entries[path[-1]]


def _add(writer: Writer, path: Parts, name: str, meta: Meta, size: int) -> Leaf:
    if meta.kind == stat.S_IFLNK:
        return writer.symlink(path, meta, os.readlink(name))  # noqa: PTH115
    if not size:
        return writer.file(path, meta, 0, bytes)
    with open(name, "rb") as file:  # noqa: PTH123
        return writer.file(path, meta, size, file.read)
