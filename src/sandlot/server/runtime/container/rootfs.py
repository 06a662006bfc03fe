"""Readying a root filesystem for runc. A guest may have written it, and runc trusts it."""

import errno
import os
import secrets
import stat
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePosixPath

from sandlot.server.errors import InvalidArgument
from sandlot.server.model import MIB
from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import closing, opened
from sandlot.server.runtime.disks import FIRST_HOST_ID

_IN_THE_WAY = (errno.ELOOP, errno.ENOTDIR)
_MAX_ACCOUNTS_BYTES, _MAX_ACCOUNT_LINE = 4 * MIB, 65_000


def _open(root: int, path: str, flags: int, resolve: int = 0) -> AbstractContextManager[int]:
    return closing(linux.openat2(root, path, flags, linux.RESOLVE_IN_ROOT | resolve))


def _folder(root: int, path: PurePosixPath) -> AbstractContextManager[int]:
    return _open(root, str(path), os.O_DIRECTORY, linux.RESOLVE_NO_SYMLINKS)


def _move_aside(folder: int, name: str) -> None:
    aside = f"{name[:50]}.moved-{secrets.token_hex(4)}"
    os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)


def make_mount_point(rootfs: Path, path: str, insist: bool) -> None:
    """A symlink could lead runc into /proc. With `insist`, what is in the way is renamed."""
    wanted = PurePosixPath(path)
    try:
        with opened(rootfs, os.O_DIRECTORY) as root:
            for step in (*reversed(wanted.parents[:-1]), wanted):
                with _folder(root, step.parent) as above:
                    with suppress(FileNotFoundError):
                        if insist and not stat.S_ISDIR(os.lstat(step.name, dir_fd=above).st_mode):
                            _move_aside(above, step.name)
                    with suppress(FileExistsError):
                        os.mkdir(step.name, 0o755, dir_fd=above)
                        os.chown(step.name, FIRST_HOST_ID, FIRST_HOST_ID, dir_fd=above)
            with _folder(root, wanted):
                return
    except OSError as error:
        if error.errno not in (*_IN_THE_WAY, errno.ENAMETOOLONG):
            raise
        raise InvalidArgument(
            f"cannot mount a volume at {path}: a part of it is a file, a symlink or too long"
        ) from error


def tame_accounts(rootfs: Path) -> None:
    """runc reads these whole. One that would hang it, fill it or fail it is renamed."""
    with opened(rootfs, os.O_DIRECTORY) as root:
        for name in ("passwd", "group"):
            if not _is_plain(root, f"/etc/{name}"):
                try:
                    with _open(root, "/etc", os.O_DIRECTORY) as etc:
                        _move_aside(etc, name)
                except OSError as error:
                    if error.errno not in (*_IN_THE_WAY, errno.ENOENT):
                        raise


def _is_plain(root: int, path: str) -> bool:
    try:
        with _open(root, path, os.O_PATH) as found:
            status = os.fstat(found)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_ACCOUNTS_BYTES:
                return False
            content = Path(f"/proc/self/fd/{found}").read_bytes()
    except OSError:  # a link into /dev leads nowhere yet
        return False
    return max(map(len, content.split(b"\n"))) < _MAX_ACCOUNT_LINE
