"""Kernel limits that neither cgroups nor runc can set for a sandbox."""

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
    values["/proc/sys/user/max_user_namespaces"] = 0
    with opened("/proc/thread-self/ns/ipc") as own:
        linux.setns(pidfd, linux.CLONE_NEWIPC)
        try:
            write(_FREE_ORPHANED_SHM, 1)
        except PermissionError:  # newer kernels give it to the namespace's root instead
            values[_FREE_ORPHANED_SHM] = 1
        finally:
            linux.setns(own, linux.CLONE_NEWIPC)

    script = " && ".join(f"echo {value} >{path}" for path, value in values.items())
    # These files answer for the writer's user namespace, which a threaded process cannot change.
    programs.run("nsenter", "--user", "--ipc", f"--target={pid}", "/bin/sh", "-c", script)
