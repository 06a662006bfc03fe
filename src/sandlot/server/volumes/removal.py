"""Removes a tree of any depth, with few descriptors, while guests may be changing it."""

import errno
import os
import posixpath
from collections.abc import Generator, Iterator
from contextlib import suppress

from sandlot.server.errors import WrongState
from sandlot.server.volumes import paths

_OPEN_LEVELS = 32
_STEP = 1000
_SPARE_PASSES = 100
_CHANGED = (FileNotFoundError, NotADirectoryError)  # by a guest; the next pass sees what is there


def remove(root: int, path: str) -> Generator[bool, None, None]:
    """Blocks, and yields between short stretches of work. No symlink in the tree is followed."""
    above, name = posixpath.split(path)
    with paths.folder(root, above) as parent:
        os.lstat(name, dir_fd=parent)
        for count, _ in enumerate(_passes(parent, name), 1):
            if count % _STEP == 0:
                yield True
        os.fsync(parent)


def _passes(parent: int, name: str) -> Iterator[None]:
    # Left in peace, each pass but the last removes at least _OPEN_LEVELS folders.
    usage = os.fstatvfs(parent)
    for _ in range((usage.f_files - usage.f_ffree) // _OPEN_LEVELS + _SPARE_PASSES):
        if _unlink(parent, name):
            return
        with suppress(*_CHANGED), paths.folder(parent, name, os.O_NOFOLLOW) as top:
            yield from _empty(top, top, _OPEN_LEVELS)
    raise WrongState(f"{name!r} is being filled as fast as it is removed")


def _empty(folder: int, top: int, levels: int) -> Iterator[None]:
    """A folder that lies too deep is moved up into `top`, for the next pass."""
    with os.scandir(folder) as children:
        for child in children:
            yield
            if _unlink(folder, child.name):
                continue
            with suppress(*_CHANGED):
                if levels:
                    with paths.folder(folder, child.name, os.O_NOFOLLOW) as below:
                        yield from _empty(below, top, levels - 1)
                    _unlink(folder, child.name)
                else:
                    os.rename(child.name, os.urandom(8).hex(), src_dir_fd=folder, dst_dir_fd=top)


def _unlink(folder: int, name: str) -> bool:
    """False if it is still there: a folder that is not empty."""
    try:
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.ENOTDIR):
            return False
        if error.errno != errno.ENOENT:
            raise
    return True
