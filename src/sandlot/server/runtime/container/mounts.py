"""A container's volumes: where they go, and what its processes hold of them. All of this blocks."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePosixPath

from sandlot.server.errors import InvalidArgument
from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import closing, opened
from sandlot.server.runtime.disks import FIRST_HOST_ID

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_WATCHED_DEVICE = re.compile(rb"^inotify .* sdev:([0-9a-f]+) ", re.MULTILINE)


def make_point(rootfs: Path, path: str) -> None:
    """In files that a guest may have written, where a symlink could lead runc into /proc."""
    wanted = PurePosixPath(path)
    try:
        with opened(rootfs, _FOLDER) as root:
            for step in (*reversed(wanted.parents[:-1]), wanted):
                with _folder(root, str(step.parent)) as above, suppress(FileExistsError):
                    os.mkdir(step.name, 0o755, dir_fd=above)
                    os.chown(step.name, FIRST_HOST_ID, FIRST_HOST_ID, dir_fd=above)
            with _folder(root, path):
                return
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise
        raise InvalidArgument(
            f"cannot mount a volume at {path}: a part of it is a file, a symlink or too long"
        ) from error


def _folder(root: int, path: str | bytes) -> AbstractContextManager[int]:
    resolve = linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_SYMLINKS
    return closing(linux.openat2(root, path, _FOLDER, resolve))


def _mounted(pid: int) -> dict[int, bytes]:
    """Each volume's device and path. No other mount of a guest's is ext4."""
    found = {}
    for line in Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n"):
        if b" - ext4 " in line:
            _, _, device, _, path, *_ = line.split(b" ")
            path = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), path)
            found[os.makedev(*map(int, device.split(b":")))] = path
    return found


def sync(pid: int, root: int) -> None:
    """The guest's own disk, and its volumes."""
    for path in (b"/", *_mounted(pid).values()):
        with _folder(root, path) as folder:
            linux.syncfs(folder)


def volume_in_use(agent: int, pids: Iterable[int]) -> str | None:
    """The path of one that these frozen processes hold a file or folder of."""
    if volumes := _mounted(agent):
        for pid in pids:
            with suppress(FileNotFoundError, ProcessLookupError):  # a zombie
                for device in _devices_held(Path(f"/proc/{pid}")):
                    if device in volumes:
                        return os.fsdecode(volumes[device])
    return None


def _devices_held(process: Path) -> Iterator[int]:
    for link in (process / "cwd", process / "root", *(process / "fd").iterdir()):
        yield link.stat().st_dev
        if link.readlink().name == "anon_inode:inotify":
            for device in _WATCHED_DEVICE.findall((process / "fdinfo" / link.name).read_bytes()):
                yield os.makedev(*divmod(int(device, 16), 1 << 20))  # the kernel's own encoding
    for line in (process / "maps").read_bytes().split(b"\n")[:-1]:
        yield os.makedev(*(int(number, 16) for number in line.split()[3].split(b":")))
