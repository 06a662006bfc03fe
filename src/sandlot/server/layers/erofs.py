"""The part of EROFS that layers use: extended inodes, inline attributes, no compression.

The kernel's fs/erofs/erofs_fs.h defines it. An inode's number, its nid, is its offset over 32.
"""

import stat
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

BLOCK = 4096
SLOT = 32
MAGIC = 0xE0F5E1E2
SUPERBLOCK_AT = 1024
# magic, log2 of BLOCK, root's nid, inodes, blocks, UUID
SUPERBLOCK = struct.Struct("<I8xBxHQ12xI8x16s64x")
ROOT_NID = (SUPERBLOCK_AT + SUPERBLOCK.size) // SLOT
# format, attributes' size, mode, size, first block, serial, uid, gid, seconds, nanoseconds, links
INODE = struct.Struct("<HHH2xQIIIIqII16x")
LINKS_AT = 44
PLAIN, INLINE_TAIL = 1, 5  # formats: with the second, what follows the last whole block is inline
DIRENT = struct.Struct("<QHBx")  # nid, where its name is in the block, type
DIRENT_TYPES = {stat.S_IFREG: 1, stat.S_IFDIR: 2, stat.S_IFCHR: 3, stat.S_IFIFO: 5, stat.S_IFLNK: 7}
WHITEOUT = stat.S_IFCHR  # layers hold no devices
OPAQUE = "trusted.overlay.opaque"
CAPABILITY = "security.capability"

_XATTR_HEADER = 12
_XATTR = struct.Struct("<BBH")  # name's length, prefix, value's length
_PREFIXES = {1: "user.", 4: "trusted.", 6: "security."}

Parts = tuple[str, ...]  # a path from the root, with no "." or ".."


@dataclass(frozen=True, slots=True)
class Meta:
    mode: int  # with the type
    uid: int = 0
    gid: int = 0
    mtime_ns: int = 0
    xattrs: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode)


def is_kept(xattr: str) -> bool:
    """Others would instruct the overlay, or mean nothing on another host."""
    return xattr == CAPABILITY or xattr.startswith("user.")


def encode(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def shown(path: Parts) -> str:
    return repr(("/" + "/".join(path))[:200])


def pack_xattrs(xattrs: Mapping[str, bytes]) -> tuple[int, bytes]:
    """The number that the inode holds, and the bytes that follow it."""
    if not xattrs:
        return 0, b""
    packed = b""
    for name, value in sorted(xattrs.items()):
        index = next(index for index, prefix in _PREFIXES.items() if name.startswith(prefix))
        rest = encode(name.removeprefix(_PREFIXES[index]))
        packed += _XATTR.pack(len(rest), index, len(value)) + rest + value
        packed += bytes(-len(packed) % 4)
    return len(packed) // 4 + 1, bytes(_XATTR_HEADER) + packed


def xattrs_size(count: int) -> int:
    return count and _XATTR_HEADER + (count - 1) * 4


def unpack_xattrs(packed: bytes) -> Iterator[tuple[str, bytes]]:
    at = _XATTR_HEADER
    while at < len(packed):
        name_size, index, size = _XATTR.unpack_from(packed, at)
        value_at = at + _XATTR.size + name_size
        name = _PREFIXES[index] + decode(packed[value_at - name_size : value_at])
        yield name, packed[value_at : value_at + size]
        at = -(-(value_at + size) // 4) * 4
