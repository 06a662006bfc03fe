"""Makes files and folders in a volume, and sets their owners and modes. Everything blocks."""

import errno
import os
import posixpath
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Self

from sandlot.server.errors import AlreadyExists, InvalidArgument
from sandlot.server.model import MIB, FileType
from sandlot.server.runtime.descriptors import closing
from sandlot.server.runtime.disks import FIRST_HOST_ID, ID_COUNT
from sandlot.server.runtime.volumes import USER_ID
from sandlot.server.volumes import entries, paths
from sandlot.server.volumes.entries import Entry

# The host's free space shows only what has reached its disk.
_UNSYNCED_BYTES = 64 * MIB


@dataclass(frozen=True, slots=True)
class Metadata:
    """The ids are the guest's. None leaves a field as it is, or to its default."""

    uid: int | None = None
    gid: int | None = None
    mode: int | None = None

    def __post_init__(self) -> None:
        for name, end in (("uid", ID_COUNT), ("gid", ID_COUNT), ("mode", 0o10000)):
            if not 0 <= (getattr(self, name) or 0) < end:
                raise InvalidArgument(f"{name} must be from 0 to {end - 1}")

    def over(self, other: Self) -> Self:
        given = {name: getattr(self, name) for name in ("uid", "gid", "mode")}
        return replace(other, **{name: value for name, value in given.items() if value is not None})

    def apply(self, fd: int) -> None:
        """The owner comes first, since changing it clears the set-id bits."""
        uid, gid = (-1 if each is None else FIRST_HOST_ID + each for each in (self.uid, self.gid))
        if (uid, gid) != (-1, -1):
            os.chown(paths.itself(fd), uid, gid)
        if self.mode is not None:
            os.chmod(paths.itself(fd), self.mode)  # noqa: PTH101


_NEW_FILE = Metadata(USER_ID, USER_ID, 0o644)
_NEW_FOLDER = Metadata(USER_ID, USER_ID, 0o755)


def update(root: int, path: str, metadata: Metadata) -> Entry:
    with paths.find(root, path) as found:
        metadata.apply(found)
        return entries.describe(found, path)


def make_folder(root: int, path: str, metadata: Metadata, force: bool) -> Entry:
    """With `force`, also the folders above it; and one that exists is left as it is."""
    if force:
        _make_parents(root, path, metadata)
    try:
        _mkdir(root, path, metadata)
    except FileExistsError:
        if not force:
            raise
    with paths.find(root, path) as found:
        if (entry := entries.describe(found, path)).type is not FileType.DIR:
            raise AlreadyExists(f"{path!r} already exists, and is not a folder")
        with paths.folder(found, ".") as folder:
            os.fsync(folder)
        return entry


def _make_parents(root: int, path: str, metadata: Metadata) -> None:
    missing = []
    while (path := posixpath.dirname(path)) != "/":
        with suppress(FileNotFoundError), paths.find(root, path):
            break
        missing.append(path)
    for each in reversed(missing):
        with suppress(FileExistsError):
            _mkdir(root, each, replace(metadata, mode=None))


def _mkdir(root: int, path: str, metadata: Metadata) -> None:
    above, name = posixpath.split(path)
    with paths.folder(root, above) as parent:
        os.mkdir(name or ".", 0o755, dir_fd=parent)
        with paths.folder(parent, name, os.O_NOFOLLOW) as made:
            metadata.over(_NEW_FOLDER).apply(made)


def _unnamed(folder: int) -> int:
    try:
        return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=folder)
    except PermissionError:  # ext4's answer if a guest has removed the folder meanwhile
        if os.fstat(folder).st_nlink:
            raise
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT)) from None


class Draft:
    """A file that has no name until all of it is on disk, so a failure or crash leaves nothing."""

    def __init__(
        self, root: int, held: ExitStack, path: str, metadata: Metadata, force: bool
    ) -> None:
        """With `force` it replaces a file, keeping its owner and mode, and makes its folders."""
        self._path, self._force = path, force
        self._unsynced = 0
        if force:
            _make_parents(root, path, metadata)
            path = paths.followed(root, path)
        self._metadata = metadata.over(self._inherited(root, path))
        above, self._name = posixpath.split(path)
        self._folder = held.enter_context(paths.folder(root, above))
        self._fd = held.enter_context(closing(_unnamed(self._folder)))

    def _inherited(self, root: int, path: str) -> Metadata:
        try:
            old = entries.at(root, path)
        except FileNotFoundError:
            return _NEW_FILE
        if not self._force:
            raise AlreadyExists(f"{self._path!r} already exists; `force` replaces a file")
        if old.type is not FileType.FILE:
            raise AlreadyExists(f"{self._path!r} already exists, and is not a regular file")
        return Metadata(old.uid, old.gid, old.mode & 0o777)

    def require_room(self, size: int) -> None:
        usage = os.fstatvfs(self._fd)
        if size > usage.f_bavail * usage.f_frsize:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write(self, data: bytes | bytearray) -> None:
        written = 0
        while written < len(data):
            written += os.write(self._fd, memoryview(data)[written:])
        self._unsynced += written
        if self._unsynced >= _UNSYNCED_BYTES:
            os.fdatasync(self._fd)
            self._unsynced = 0

    def publish(self) -> Entry:
        self._metadata.apply(self._fd)
        os.fsync(self._fd)
        try:
            self._link(self._name)
        except FileExistsError:
            if not self._force:
                raise
            self._replace()
        os.fsync(self._folder)
        return entries.describe(self._fd, self._path)

    def _link(self, name: str) -> None:
        os.link(paths.itself(self._fd), name, dst_dir_fd=self._folder, follow_symlinks=True)

    def _replace(self) -> None:
        """A link cannot take the place of another, and only a file with a name can be renamed."""
        self._link(passing := f".sandlot-{os.urandom(8).hex()}")
        try:
            os.rename(passing, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        except OSError:
            with suppress(OSError):
                os.unlink(passing, dir_fd=self._folder)
            raise
