"""Loop devices. Each clears itself once it is neither open nor mounted, so none can leak."""

import errno
import fcntl
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import closing, opened, read

BLOCK_SIZE = 4096
_ATTEMPTS = 100
_CLEARING_SECONDS = 30
_CLEARED = (errno.ENOENT, errno.ENXIO, errno.ENODEV)
_choosing = threading.Lock()


def _open_device(name: str, flags: int) -> int:
    if not Path("/dev", name).exists():  # a /dev that is not devtmpfs, as in a container
        major, minor = map(int, read(f"/sys/block/{name}/dev").split(":"))
        with suppress(FileExistsError):
            os.mknod(f"/dev/{name}", stat.S_IFBLK | 0o600, os.makedev(major, minor))
    return os.open(f"/dev/{name}", flags)


def _configure(backing: int, access: int) -> tuple[int, str]:
    # Direct I/O, or each block would be cached twice, once at nobody's expense.
    flags = linux.LO_FLAGS_AUTOCLEAR | linux.LO_FLAGS_DIRECT_IO
    if access == os.O_RDONLY:
        flags |= linux.LO_FLAGS_READ_ONLY
    with _choosing, opened("/dev/loop-control", os.O_RDWR) as control:
        for _ in range(_ATTEMPTS):
            name = f"loop{fcntl.ioctl(control, linux.LOOP_CTL_GET_FREE)}"
            with ExitStack() as undo:
                try:
                    device = undo.enter_context(closing(_open_device(name, access)))
                    linux.loop_configure(device, backing, BLOCK_SIZE, flags)
                except OSError as error:
                    if error.errno in (errno.EBUSY, errno.ENXIO):  # another program got it first
                        continue
                    raise
                return os.dup(device), f"/dev/{name}"
    raise OSError(errno.EBUSY, "no loop device stayed free long enough to be used")


@contextmanager
def attach(image: Path, access: int = os.O_RDWR) -> Iterator[str]:
    """Yields the device's path. Mount it before leaving the block."""
    with opened(image, access) as backing:
        device, path = _configure(backing, access)
    with closing(device):
        yield path


@contextmanager
def opened_alone(disk: Path) -> Iterator[int]:
    """Once its last user has let go: two would corrupt it. The lock goes with the descriptor."""
    deadline = time.monotonic() + _CLEARING_SECONDS
    with opened(disk, os.O_RDWR) as backing:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(backing, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise OSError(errno.EBUSY, "its disk is still in use")
            time.sleep(0.002)
        yield backing


@contextmanager
def attach_alone(disk: Path) -> Iterator[str]:
    """As `attach`, once the disk's last device has cleared itself."""
    with opened_alone(disk) as backing:
        device, path = _configure(backing, os.O_RDWR)
    with closing(device):
        yield path


@contextmanager
def attach_shared(image: Path) -> Iterator[str]:
    """Read-only. Reuses the device of older sandboxes, so that all share one page cache."""
    for name in _named_like(image.name):
        with _holding(name, image) as flags:
            if flags is not None and flags & linux.LO_FLAGS_READ_ONLY:
                yield f"/dev/{name}"
                return
    with attach(image, os.O_RDONLY) as path:
        yield path


@contextmanager
def attach_once(image: Path) -> Iterator[str]:
    """Writable. Reuses the image's device if it has one. Mount it before leaving the block.

    A device that is found is held open, so it cannot clear itself. One that is already clearing
    has no filesystem left on it, and has written everything back.
    """
    # The lock has a descriptor to itself: a device keeps the one that it is given.
    with opened(image) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            for name in _named_like(image.name):
                with _holding(name, image) as flags:
                    if flags is not None:
                        yield f"/dev/{name}"
                        return
            with attach(image) as path:
                yield path
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a child that has yet to exec shares the descriptor


def settle(image: Path) -> bool:
    """For another host to take it over: true if no device has it, and all of it is written."""
    with _unless_cleared():  # it has been deleted
        if any(True for _ in _named_like(image.name)):
            return False
        with opened(image) as file:
            os.fsync(file)
    return True


@contextmanager
def attached(disk: Path) -> Iterator[str]:
    """Yields the path of the device that a machine has for its disk, which stays so meanwhile."""
    with _holding(name := _device_of(disk), disk) as flags:
        if flags is None:
            raise OSError(errno.ENXIO, "its disk is no longer attached")
        yield f"/dev/{name}"


@lru_cache(maxsize=4096)  # the search takes as long as the host has sandboxes
def _device_of(disk: Path) -> str:
    for name in _named_like(f"{disk.parent.name}/{disk.name}"):
        with _holding(name, disk) as flags:
            if flags is not None:
                return name
    raise OSError(errno.ENXIO, "its disk is not attached")


@contextmanager
def _unless_cleared() -> Iterator[None]:
    """Any other failure, such as a lack of descriptors, must not pass for "not attached"."""
    try:
        yield
    except OSError as error:
        if error.errno not in _CLEARED:
            raise


def _named_like(ending: str) -> Iterator[str]:
    for device in Path("/sys/block").iterdir():
        backing = b""
        with _unless_cleared(), opened(f"{device}/loop/backing_file") as fd:
            backing = os.read(fd, 1 << 16)
        if backing.rstrip(b"\n").endswith(os.fsencode(ending)):
            yield device.name


@contextmanager
def _holding(name: str, image: Path) -> Iterator[int | None]:
    """Keeps a device from clearing itself. Yields its LO_FLAGS, or None unless it has `image`."""
    status, found = image.stat(), None
    with ExitStack() as held:
        with _unless_cleared():
            device = held.enter_context(closing(_open_device(name, os.O_RDONLY)))
            backing_device, inode, flags = linux.loop_get_status64(device)
            if (backing_device, inode) == (status.st_dev, status.st_ino):
                found = flags
        yield found
