"""Reading a folder tree that a guest may be changing. No symlink is followed, nor mount crossed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import closing, opened

_RESOLVE = linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_SYMLINKS | linux.RESOLVE_NO_XDEV
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EXDEV, errno.ENAMETOOLONG, errno.ESTALE)
_PATH_MAX = 4096
_CHUNK = 1 << 18


def _open(root: int, path: str, flags: int) -> int:
    """A path may be longer than the kernel takes in one call."""
    rest = os.fsencode(path)
    with ExitStack() as held:
        while len(rest) >= _PATH_MAX:
            cut = rest.rindex(b"/", 0, _PATH_MAX)
            above = linux.openat2(root, rest[:cut], os.O_PATH | os.O_DIRECTORY, _RESOLVE)
            held.close()
            root, rest = held.enter_context(closing(above)), rest[cut + 1 :]
        return linux.openat2(root, rest, flags | os.O_NOFOLLOW, _RESOLVE)


class Folder:
    """An open folder, or with None one that is not there, and so is empty."""

    def __init__(self, fd: int | None) -> None:
        self._fd = fd

    @classmethod
    @contextmanager
    def at(cls, root: int, path: str) -> Iterator["Folder"]:
        with _found(root, path, os.O_DIRECTORY | os.O_NOATIME) as fd:
            yield cls(fd)

    def entries(self) -> Iterator[os.DirEntry[str]]:
        if self._fd is not None:
            with os.scandir(self._fd) as entries:
                try:
                    yield from entries
                except OSError as error:
                    if error.errno not in _ABSENT:
                        raise

    def names(self) -> Iterator[str]:
        return (entry.name for entry in self.entries())

    def status(self, name: str) -> os.stat_result | None:
        """None if it is not there, or is another mount."""
        with _found(self._fd, name, os.O_PATH) as fd:
            return None if fd is None else os.fstat(fd)

    def is_mount(self, name: str) -> bool:
        try:
            if self._fd is not None:
                os.close(_open(self._fd, name, os.O_PATH))
        except OSError as error:
            return error.errno == errno.EXDEV
        return False

    def attribute(self, name: str) -> bytes | None:
        if self._fd is None or name not in os.listxattr(self._fd):
            return None
        return os.getxattr(self._fd, name)

    def same_content(self, other: "Folder", name: str) -> bool:
        """Of a file or a symlink. Reads no further than the shorter of the two."""
        with _found(self._fd, name, os.O_PATH) as ours, _found(other._fd, name, os.O_PATH) as its:
            if ours is None or its is None:
                return False
            kinds = {stat.S_IFMT(os.fstat(fd).st_mode) for fd in (ours, its)}
            if kinds == {stat.S_IFLNK}:
                return os.readlink("", dir_fd=ours) == os.readlink("", dir_fd=its)
            return kinds == {stat.S_IFREG} and _same_bytes(ours, its)


@contextmanager
def _found(root: int | None, path: str, flags: int) -> Iterator[int | None]:
    try:
        fd = None if root is None else _open(root, path, flags)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        fd = None
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)


def _same_bytes(one: int, other: int) -> bool:
    """Takes O_PATH descriptors of regular files. By name, either could be a FIFO by now."""
    flags = os.O_RDONLY | os.O_NOATIME | os.O_NONBLOCK
    try:
        with (
            opened(f"/proc/self/fd/{one}", flags) as a,
            opened(f"/proc/self/fd/{other}", flags) as b,
        ):
            while (chunk := os.read(a, _CHUNK)) == os.read(b, _CHUNK):
                if not chunk:
                    return True
    except BlockingIOError:  # the guest holds a lease for writing it
        pass
    return False
