"""Writes a layer in one pass. Only folders are held in memory until the end."""

import hashlib
import os
import stat
import struct
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from sandlot.server.errors import InvalidArgument, TooLarge
from sandlot.server.layers import erofs
from sandlot.server.layers.erofs import BLOCK, DIRENT, INODE, SLOT, Meta, Parts, shown

MAX_ENTRIES = 2_000_000
MAX_ID = (1 << 24) - 1  # a guest has no others
PLAIN_FOLDER = Meta(stat.S_IFDIR | 0o755)

_NOBODY = 65534
_CHUNK = 256 * BLOCK
_ZEROS = bytes(_CHUNK)
_MAX_XATTR_BYTES = 60_000

Read = Callable[[int], bytes]  # gives exactly so many of a file's next bytes


@dataclass(frozen=True, slots=True)
class Leaf:
    nid: int
    kind: int
    target: str = ""  # of a symlink


@dataclass(slots=True)
class Folder:
    meta: Meta
    opaque: bool = False  # it hides what lower layers have in it
    entries: dict[str, "Folder | Leaf"] = field(default_factory=dict)
    nid: int = 0
    kind: int = stat.S_IFDIR


class Writer:
    """A later entry replaces an earlier one. The same entries always give the same bytes."""

    def __init__(self, fd: int, max_bytes: int) -> None:
        self.root = Folder(PLAIN_FOLDER)
        self._fd = fd
        self._max_bytes = max_bytes
        self._blocks = 1
        self._next_inode = BLOCK
        self._entries = self._inodes = 0
        self._identity = hashlib.blake2b(digest_size=16)
        self._checksum = 0
        self._whiteout: Leaf | None = None

    def find(self, path: Parts) -> Folder | Leaf | None:
        found: Folder | Leaf | None = self.root
        for name in path:
            found = found.entries.get(name) if isinstance(found, Folder) else None
        return found

    def folder(self, path: Parts, meta: Meta | None = None) -> Folder:
        """Makes it and its parents as need be. With `meta`, it replaces what is no folder."""
        folder = self.root
        for depth, name in enumerate(path, 1):
            child = folder.entries.get(name)
            if isinstance(child, Leaf) and child.kind != erofs.WHITEOUT:
                if not (meta and depth == len(path)):
                    what = "a symlink" if child.kind == stat.S_IFLNK else "not a folder"
                    raise InvalidArgument(f"a path leads through {shown(path[:depth])}, {what}")
                child = None
            if not isinstance(child, Folder):
                self._count(path[:depth])
                child = folder.entries[name] = Folder(PLAIN_FOLDER, opaque=child is not None)
            folder = child
        folder.meta = meta or folder.meta
        return folder

    def link(self, path: Parts, leaf: Leaf) -> Leaf:
        if not path:
            raise InvalidArgument("the root must be a folder")
        self._count(path)
        self.folder(path[:-1]).entries[path[-1]] = leaf
        return leaf

    def file(self, path: Parts, meta: Meta, size: int, read: Read) -> Leaf:
        """A regular file or a FIFO."""
        return self.link(path, Leaf(self._store(meta, size, read), meta.kind))

    def symlink(self, path: Parts, meta: Meta, target: str) -> Leaf:
        content = erofs.encode(target)
        if not 0 < len(content) < BLOCK or b"\0" in content:
            raise InvalidArgument(f"the symlink {shown(path)} has no valid target")
        nid = self._store(meta, len(content), lambda _: content)
        return self.link(path, Leaf(nid, stat.S_IFLNK, target))

    def whiteout(self, path: Parts) -> None:
        if self._whiteout is None:
            self._whiteout = Leaf(self._store(Meta(erofs.WHITEOUT), 0, bytes), erofs.WHITEOUT)
        self.link(path, self._whiteout)

    def _count(self, path: Parts) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise TooLarge(f"a layer can have at most {MAX_ENTRIES:,} files and folders")
        name = erofs.encode(path[-1])
        if len(name) > 255 or b"\0" in name or len(path) + sum(map(len, path)) >= BLOCK:
            raise InvalidArgument(f"{shown(path)} is too long a name or path, or holds a NUL")

    def _take_blocks(self, size: int) -> int:
        first, self._blocks = self._blocks, self._blocks + -(-size // BLOCK)
        if self._blocks * BLOCK > self._max_bytes:
            raise TooLarge(f"the layer would take more than {self._max_bytes >> 20:,} MiB")
        return first * BLOCK

    def _take_inode(self, size: int) -> int:
        """An inline tail must not cross into the next block."""
        if size > -self._next_inode % BLOCK:
            self._next_inode = self._take_blocks(size)
        at = self._next_inode
        self._next_inode += -(-size // SLOT) * SLOT
        return at // SLOT

    def _write(self, data: bytes, at: int) -> None:
        view = memoryview(data)
        while view:
            written = os.pwrite(self._fd, view, at)
            view, at = view[written:], at + written

    def _store(self, meta: Meta, size: int, read: Read) -> int:
        xattrs = _xattrs(meta)
        tail = _tail(size, xattrs)
        nid = self._take_inode(INODE.size + len(xattrs[1]) + tail)
        self._fill(nid, meta, xattrs, size, tail, read)
        return nid

    def _fill(
        self,
        nid: int,
        meta: Meta,
        xattrs: tuple[int, bytes],
        size: int,
        tail: int,
        read: Read,
        links: int = 1,
    ) -> None:
        start = self._take_blocks(size - tail) if size > tail else 0
        for offset in range(0, size - tail, _CHUNK):
            chunk = read(min(_CHUNK, size - tail - offset))
            if not _ZEROS.startswith(chunk):
                self._checksum = zlib.crc32(chunk, self._checksum)
                self._write(chunk, start + offset)
        self._inodes += 1
        ids = (each if 0 <= each <= MAX_ID else _NOBODY for each in (meta.uid, meta.gid))
        inode = INODE.pack(
            erofs.INLINE_TAIL if tail else erofs.PLAIN,
            *(xattrs[0], meta.mode, size, start // BLOCK, self._inodes, *ids),
            *divmod(min(max(meta.mtime_ns, 0), (1 << 63) - 1), 10**9),
            links,
        )
        inode += xattrs[1] + (read(tail) if tail else b"")
        self._identity.update(inode)
        self._write(inode, nid * SLOT)

    def finish(self) -> None:
        self.root.nid = erofs.ROOT_NID
        # A folder's listing names its children's inodes, so all are placed before any is written.
        folders, links = [(self.root, self.root, 0)], Counter[int]()
        for folder, _, _ in folders:
            for child in folder.entries.values():
                if isinstance(child, Leaf):
                    links[child.nid] += 1
                    continue
                xattrs = _xattrs(child.meta, child.opaque)
                tail = _tail(len(_listing(child, folder)), xattrs)
                child.nid = self._take_inode(INODE.size + len(xattrs[1]) + tail)
                folders.append((child, folder, tail))
        for folder, parent, tail in folders:
            listing = _listing(folder, parent)
            xattrs = (0, b"") if folder is self.root else _xattrs(folder.meta, folder.opaque)
            count = 2 + sum(isinstance(each, Folder) for each in folder.entries.values())
            self._fill(folder.nid, folder.meta, xattrs, len(listing), tail, reading(listing), count)
        for nid, count in links.items():
            if count > 1:
                self._write(struct.pack("<I", count), nid * SLOT + erofs.LINKS_AT)
        # The overlay tells its layers apart by their UUIDs.
        self._identity.update(self._checksum.to_bytes(4))
        fields = erofs.MAGIC, 12, erofs.ROOT_NID, self._inodes, self._blocks
        self._write(erofs.SUPERBLOCK.pack(*fields, self._identity.digest()), erofs.SUPERBLOCK_AT)
        os.ftruncate(self._fd, self._blocks * BLOCK)


def reading(content: bytes) -> Read:
    view = memoryview(content)

    def read(size: int) -> bytes:
        nonlocal view
        piece, view = view[:size], view[size:]
        return bytes(piece)

    return read


def _xattrs(meta: Meta, opaque: bool = False) -> tuple[int, bytes]:
    if not (meta.xattrs or opaque):
        return 0, b""
    sizes = [(len(erofs.encode(name)), len(value)) for name, value in meta.xattrs.items()]
    if sum(map(sum, sizes)) > _MAX_XATTR_BYTES or any(name > 255 for name, _ in sizes):
        raise TooLarge(f"a file's extended attributes exceed {_MAX_XATTR_BYTES:,} bytes")
    return erofs.pack_xattrs({**meta.xattrs, **({erofs.OPAQUE: b"y"} if opaque else {})})


def _tail(size: int, xattrs: tuple[int, bytes]) -> int:
    tail = size % BLOCK
    return tail if INODE.size + len(xattrs[1]) + tail <= BLOCK else 0


def _listing(folder: Folder, parent: Folder) -> bytes:
    """Blocks of entries and then their names, in the order in which the kernel bisects them."""
    entries = {".": folder, "..": parent, **folder.entries}
    blocks: list[list[tuple[bytes, Folder | Leaf]]] = []
    room = 0
    for name, entry in sorted((erofs.encode(name), entry) for name, entry in entries.items()):
        if (size := DIRENT.size + len(name)) > room:
            blocks.append([])
            room = BLOCK
        blocks[-1].append((name, entry))
        room -= size
    listing = bytearray()
    for block in blocks:
        listing += bytes(-len(listing) % BLOCK)
        name_at = DIRENT.size * len(block)
        for name, entry in block:
            listing += DIRENT.pack(entry.nid, name_at, erofs.DIRENT_TYPES[entry.kind])
            name_at += len(name)
        listing += b"".join(name for name, _ in block)
    return bytes(listing)
