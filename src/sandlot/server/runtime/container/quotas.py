"""Kernel limits that neither cgroups nor runc can set for a sandbox."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sandlot.server import programs
from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import opened, read, write

# Otherwise System V memory outlives its processes, where no OOM kill can free it.
_FREE_ORPHANED_SHM = "/proc/sys/kernel/shm_rmid_forced"


def _inotify_share(name: str) -> int:
    """One sandbox's cap. What all sandboxes use is also counted against the host's root."""
    return max(1, int(read(f"/proc/sys/user/max_inotify_{name}")) // 4)


def apply(pid: int, pidfd: int) -> None:
    values = {
        f"/proc/sys/user/max_inotify_{n}": _inotify_share(n) for n in ("instances", "watches")
    }
    _set(pid, pidfd, 1, values | {"/proc/sys/user/max_user_namespaces": 0})


@contextmanager
def shm_kept(pid: int, pidfd: int) -> Iterator[None]:
    """For saving. CRIU would restore the setting, and lose each segment as it filled it."""
    with _in_its_ipc(pidfd):
        has_segments = read("/proc/sysvipc/shm").count("\n") > 1
    with ExitStack() as undo:
        if has_segments:
            undo.callback(_set, pid, pidfd, 1, {})
            _set(pid, pidfd, 0, {})
        yield


@contextmanager
def _in_its_ipc(pidfd: int) -> Iterator[None]:
    with opened("/proc/thread-self/ns/ipc") as own:
        linux.setns(pidfd, linux.CLONE_NEWIPC)
        try:
            yield
        finally:
            linux.setns(own, linux.CLONE_NEWIPC)


def _set(pid: int, pidfd: int, free_orphaned_shm: int, values: dict[str, int]) -> None:
    try:
        with _in_its_ipc(pidfd):
            write(_FREE_ORPHANED_SHM, free_orphaned_shm)
    except PermissionError:  # newer kernels give it to the namespace's root instead
        values = values | {_FREE_ORPHANED_SHM: free_orphaned_shm}
    # These files answer for the writer's user namespace, which a threaded process cannot change.
    if script := " && ".join(f"echo {value} >{path}" for path, value in values.items()):
        programs.run("nsenter", "--user", "--ipc", f"--target={pid}", "/bin/sh", "-c", script)
