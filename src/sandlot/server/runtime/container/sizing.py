"""Changing a container's size under its running processes. All of this blocks."""

import errno
import os
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress

from sandlot.server.errors import WrongState
from sandlot.server.model import MIB
from sandlot.server.runtime import disks
from sandlot.server.runtime.cgroups import Cgroup
from sandlot.server.runtime.container import hardware

_RECLAIM_ATTEMPTS = 10
_PINNING_PASSES = 10


def set_memory(cgroup: Cgroup, root: int, memory_mb: int) -> None:
    """If what the guest holds would not fit, raises WrongState and leaves all as it was."""
    size, before = memory_mb * MIB, cgroup.memory_limit()
    if size >= before:
        cgroup.limit_memory(size)
        hardware.limit_shm(root, memory_mb)
        return
    if cgroup.held_memory() > size:
        raise _in_use(cgroup, memory_mb)
    with ExitStack() as undo:
        _shrink_shm(root, memory_mb)
        undo.callback(hardware.limit_shm, root, before // MIB)
        undo.callback(cgroup.limit_memory, before)
        if not _lower_limit(cgroup, root, size):
            raise _in_use(cgroup, memory_mb)
        undo.pop_all()


def _lower_limit(cgroup: Cgroup, root: int, size: int) -> bool:
    for _ in range(_RECLAIM_ATTEMPTS):
        if cgroup.lower_memory_limit(size):
            return True
        if cgroup.held_memory() > size:
            break
        # Dirty cache cannot be dropped, and the kernel does not wait for a slow disk to take it.
        disks.sync(root)
        time.sleep(0.05)
    return False


def _shrink_shm(root: int, memory_mb: int) -> None:
    try:
        hardware.limit_shm(root, memory_mb)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        size, files = hardware.shm_content(root)
        raise WrongState(
            f"memory cannot shrink to {memory_mb} MiB: /dev/shm shrinks with it, to half of that, "
            f"and has {_mib(size)} MiB in use in {files} files"
        ) from error


def _in_use(cgroup: Cgroup, memory_mb: int) -> WrongState:
    message = f"memory cannot shrink to {memory_mb} MiB: {_mib(cgroup.memory()[0])} MiB is in use"
    if tcp := cgroup.separate_tcp_memory() // MIB:
        message += f", and {tcp} MiB of TCP buffers, which may take a quarter as much as memory"
    return WrongState(message)


def _mib(size: int) -> int:
    return -(-size // MIB)


def pin_threads(cgroup: Cgroup, cpus: Collection[int]) -> None:
    """A thread that is born meanwhile inherits its parent's old CPUs, so this takes passes."""
    for _ in range(_PINNING_PASSES):
        settled = True
        for thread in cgroup.threads():
            with suppress(ProcessLookupError):
                if os.sched_getaffinity(thread) != set(cpus):
                    settled = False
                    os.sched_setaffinity(thread, cpus)
        if settled:
            return
