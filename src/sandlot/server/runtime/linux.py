"""System calls and ioctls that Python lacks, under the kernel's names."""

import ctypes
import fcntl
import os
import struct
from pathlib import Path

CLONE_FS = 0x200
CLONE_NEWNS = 0x20000
CLONE_NEWIPC = 0x8000000
CLONE_NEWNET = 0x40000000

MS_RDONLY = 0x1
MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_REC = 0x4000
MS_SLAVE = 0x80000
MNT_DETACH = 0x2

AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000
OPEN_TREE_CLONE = 0x1
MOVE_MOUNT_F_EMPTY_PATH = 0x4
MOUNT_ATTR_RDONLY = 0x1
MOUNT_ATTR_NOSUID = 0x2
MOUNT_ATTR_NODEV = 0x4
MOUNT_ATTR_IDMAP = 0x100000
FSOPEN_CLOEXEC = 0x1
FSMOUNT_CLOEXEC = 0x1
FSPICK_CLOEXEC = 0x1
FSPICK_EMPTY_PATH = 0x8
FSCONFIG_SET_FLAG = 0
FSCONFIG_SET_STRING = 1
FSCONFIG_CMD_CREATE = 6
FSCONFIG_CMD_RECONFIGURE = 7
RESOLVE_NO_XDEV = 0x1
RESOLVE_NO_SYMLINKS = 0x4
RESOLVE_IN_ROOT = 0x10

LOOP_CONFIGURE = 0x4C0A
LOOP_GET_STATUS64 = 0x4C05
LOOP_CTL_GET_FREE = 0x4C82
LO_FLAGS_READ_ONLY = 0x1
LO_FLAGS_AUTOCLEAR = 0x4
LO_FLAGS_DIRECT_IO = 0x10

TUNSETIFF = 0x400454CA
IFF_TAP = 0x2
IFF_NO_PI = 0x1000
IFF_VNET_HDR = 0x4000

# Calls added since Linux 5.1 have one number on every architecture that Sandlot runs on.
_NUMBERS = {
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsconfig": 431,
    "fsmount": 432,
    "fspick": 433,
    "openat2": 437,
    "mount_setattr": 442,
}
_LOOP_INFO64 = struct.Struct("=5Q4I176x")

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int | bytes | str | Path | None) -> int:
    values = [
        ctypes.c_long(value) if isinstance(value, int) else value and os.fsencode(value)
        for value in arguments
    ]
    if name in _NUMBERS:
        result: int = _libc.syscall(ctypes.c_long(_NUMBERS[name]), *values)
    else:
        result = getattr(_libc, name)(*values)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def unshare(flags: int) -> None:
    _call("unshare", flags)


def setns(fd: int, kind: int) -> None:
    _call("setns", fd, kind)


def syncfs(fd: int) -> None:
    _call("syncfs", fd)


def mount(
    source: str | None, target: Path, kind: str | None, flags: int = 0, options: str | None = None
) -> None:
    _call("mount", source, target, kind, flags, options)


def umount2(target: Path, flags: int) -> None:
    _call("umount2", target, flags)


def open_tree(path: Path, flags: int) -> int:
    return _call("open_tree", AT_FDCWD, path, flags | os.O_CLOEXEC)


def mount_setattr(tree: int, attributes: int, userns: int = 0) -> None:
    attr = struct.pack("=4Q", attributes, 0, 0, userns)
    _call("mount_setattr", tree, b"", AT_EMPTY_PATH, attr, len(attr))


def move_mount(tree: int, target: Path) -> None:
    _call("move_mount", tree, b"", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH)


def fsopen(kind: str) -> int:
    return _call("fsopen", kind, FSOPEN_CLOEXEC)


def fsmount(fd: int, attributes: int) -> int:
    return _call("fsmount", fd, FSMOUNT_CLOEXEC, attributes)


def fspick(fd: int) -> int:
    return _call("fspick", fd, b"", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH)


def fsconfig(fd: int, command: int, key: str | None = None, value: str | None = None) -> None:
    _call("fsconfig", fd, command, key, value, 0)


def openat2(folder: int, path: str | bytes, flags: int, resolve: int) -> int:
    how = struct.pack("=3Q", flags | os.O_CLOEXEC, 0, resolve)
    return _call("openat2", folder, path, how, len(how))


def malloc_trim() -> None:
    """glibc keeps what each thread has freed, up to the most that it ever held. musl does not."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(ctypes.c_size_t(0))


def tunsetiff(tun: int, name: str, flags: int) -> None:
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("=16sH22x", name.encode(), flags))


def loop_configure(device: int, backing: int, block_size: int, flags: int) -> None:
    info = _LOOP_INFO64.pack(0, 0, 0, 0, 0, 0, 0, 0, flags)
    fcntl.ioctl(device, LOOP_CONFIGURE, struct.pack("=II", backing, block_size) + info + bytes(64))


def loop_get_status64(device: int) -> tuple[int, int, int]:
    """The backing file's device and inode numbers, and the LO_FLAGS."""
    fields = _LOOP_INFO64.unpack(fcntl.ioctl(device, LOOP_GET_STATUS64, bytes(_LOOP_INFO64.size)))
    return fields[0], fields[1], fields[8]
