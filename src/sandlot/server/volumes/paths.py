"""Finds things in a volume that guests may be changing. No path or symlink leads out of it."""

import errno
import os
import posixpath
from contextlib import AbstractContextManager

from sandlot.server.errors import InvalidArgument
from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import closing

MAX_PATH_BYTES = 4095
MAX_NAME_BYTES = 255
_RESOLVE = linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_XDEV
_MAX_SYMLINKS = 40
_ATTEMPTS = 1000


def clean(path: str) -> str:
    """Absolute, with no `.` or `..`. Bytes that are not UTF-8 are held as surrogates."""
    cleaned = posixpath.normpath("/" + path.lstrip("/"))
    encoded = os.fsencode(cleaned)
    if "\0" in path:
        raise InvalidArgument("a path cannot hold a NUL character")
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        raise InvalidArgument(
            f"a path is at most {MAX_PATH_BYTES} bytes long, and each name in it {MAX_NAME_BYTES}"
        )
    return cleaned


def find(root: int, path: str, flags: int = 0) -> AbstractContextManager[int]:
    """An O_PATH descriptor. Making one opens nothing, so no FIFO or lease can hold it up."""
    return closing(_open(root, path, os.O_PATH | flags))


def folder(root: int, path: str, flags: int = 0) -> AbstractContextManager[int]:
    """Open for reading. The kernel refuses anything but a folder before it would open it."""
    return closing(_open(root, path, os.O_DIRECTORY | flags))


def _open(root: int, path: str, flags: int) -> int:
    # The kernel gives up on a `..` if anything on the host is renamed or mounted meanwhile. With no
    # mount in a volume, EXDEV can only mean that what it found was just moved from under `root`.
    for _ in range(_ATTEMPTS):
        try:
            return linux.openat2(root, path, flags, _RESOLVE)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EXDEV):
                raise
    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))


def itself(found: int) -> str:
    """A path to the very file that was found. Its name may lead to another by now."""
    return f"/proc/self/fd/{found}"


def followed(root: int, path: str) -> str:
    """Where the symlinks at the end of `path` lead, whether or not anything is there."""
    for _ in range(_MAX_SYMLINKS):
        try:
            with find(root, path, os.O_NOFOLLOW) as link:
                target = os.readlink("", dir_fd=link)
        except FileNotFoundError:  # also what readlink says of a descriptor that is no symlink
            return path
        path = posixpath.join(posixpath.dirname(path), target)
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
