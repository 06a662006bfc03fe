"""The hardware that a guest sees: its own CPUs and memory, in place of the host's.

/sys is made up too. The real one names the host's devices and every other sandbox's disk.
"""

import os
import time
import uuid
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import closing, read

MOUNTS = ("sys", "proc/cpuinfo", "proc/meminfo", "proc/stat")
_CPU = "sys/devices/system/cpu"
BOOT_ID = "proc/sys/kernel/random/boot_id"  # runc refuses to mount here
_REWRITTEN = (f"{_CPU}/online", *MOUNTS[1:], BOOT_ID)
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class CpuSpread:
    """Spreads sandboxes over the host's CPUs. `nproc` and most runtimes count a process's CPUs."""

    def __init__(self) -> None:
        self._users = Counter(dict.fromkeys(sorted(os.sched_getaffinity(0)), 0))

    def take(self, count: int) -> list[int]:
        cpus = sorted(sorted(self._users, key=self._users.__getitem__)[:count])
        self.adopt(cpus)
        return cpus

    def adopt(self, cpus: Collection[int]) -> None:
        self._users.update(cpu for cpu in cpus if cpu in self._users)

    def give_back(self, cpus: Collection[int]) -> None:
        self._users.subtract(cpu for cpu in cpus if cpu in self._users)


def lay_out(bundle: Path, cgroup_views: Collection[str], texts: Mapping[str, str]) -> None:
    """Makes the files that MOUNTS names, empty or as once `shown`, for the `show_` functions."""
    for folder in (
        BOOT_ID.rpartition("/")[0],
        _CPU,
        *(f"sys/fs/cgroup/{view}" for view in cgroup_views),
    ):
        (bundle / folder).mkdir(parents=True)
    for name in ("possible", "present", "kernel_max"):
        (bundle / _CPU / name).write_text(read(f"/{_CPU}/{name}"))
    for path in _REWRITTEN:
        (bundle / path).write_text(texts.get(path, ""))


def give_boot_id(bundle: Path, pidfd: int) -> None:
    """Programs tell by it that they have been rebooted. Leaves the thread in the guest's root."""
    (bundle / BOOT_ID).write_text(f"{uuid.uuid4()}\n")
    with closing(linux.open_tree(bundle / BOOT_ID, linux.OPEN_TREE_CLONE)) as file:
        linux.mount_setattr(file, linux.MOUNT_ATTR_RDONLY)
        linux.setns(pidfd, linux.CLONE_NEWNS)
        linux.move_mount(file, Path("/", BOOT_ID))


def shown(root: int) -> dict[str, str]:
    texts = {}
    for path in _REWRITTEN:
        with _open(root, path, os.O_RDONLY | os.O_NONBLOCK) as fd:
            texts[path] = os.read(fd, os.fstat(fd).st_size).decode()
    return texts


def show_cpus(root: int, cpus: Collection[int]) -> None:
    _rewrite(root, f"{_CPU}/online", ",".join(map(str, cpus)) + "\n")
    _rewrite(root, "proc/cpuinfo", "".join(_host_cpuinfo().get(cpu, "") for cpu in cpus))


def limit_shm(root: int, memory_mb: int) -> None:
    """No kill can free what is in /dev/shm, so it must never be able to take all the memory.

    Fails with EINVAL if it holds more already.
    """
    with _open(root, "dev/shm", os.O_PATH) as shm, closing(linux.fspick(shm)) as tmpfs:
        linux.fsconfig(tmpfs, linux.FSCONFIG_SET_STRING, "size", f"{memory_mb // 2}m")
        linux.fsconfig(tmpfs, linux.FSCONFIG_SET_STRING, "nr_inodes", str(memory_mb * 64))
        linux.fsconfig(tmpfs, linux.FSCONFIG_CMD_RECONFIGURE)


def shm_content(root: int) -> tuple[int, int]:
    """In bytes, and in files."""
    with _open(root, "dev/shm", os.O_PATH) as shm:
        room = os.fstatvfs(shm)
    return (room.f_blocks - room.f_bfree) * room.f_frsize, room.f_files - room.f_ffree - 1


def show_memory(root: int, total: int, used: int, cached: int) -> None:
    rows = {
        "MemTotal": total,
        "MemFree": max(0, total - used - cached),
        "MemAvailable": max(0, total - used),
        "Buffers": 0,
        "Cached": cached,
        "SwapCached": 0,
        "Active": used,
        "Inactive": cached,
        "SwapTotal": 0,
        "SwapFree": 0,
        "Shmem": 0,
        "Slab": 0,
        "SReclaimable": 0,
    }
    # Fixed widths: a reader that meets a rewrite still finds every line whole.
    lines = (f"{name + ':':<16}{size // 1024:>12} kB\n" for name, size in rows.items())
    _rewrite(root, "proc/meminfo", "".join(lines))


def show_cpu_time(root: int, cpus: Collection[int], used_ns: int) -> None:
    """Node counts the CPUs in /proc/stat. All that the sandbox has used is shown as user time."""
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
    busy = used_ns * _TICKS_PER_SECOND // (10**9 * len(cpus))
    idle = max(0, int(uptime * _TICKS_PER_SECOND) - busy)
    rows = {"cpu ": len(cpus)} | {f"cpu{cpu}": 1 for cpu in cpus}
    text = "".join(f"{name} {busy * n} 0 0 {idle * n} 0 0 0 0 0 0\n" for name, n in rows.items())
    text += f"intr 0\nctxt 0\nbtime {int(time.time() - uptime)}\nprocesses 0\n"
    _rewrite(root, "proc/stat", f"{text}procs_running 1\nprocs_blocked 0\nsoftirq 0\n")


@cache
def _host_cpuinfo() -> dict[int, str]:
    sections = Path("/proc/cpuinfo").read_text().split("\n\n")
    return {
        int(text.split()[2]): f"{text}\n\n" for text in sections if text.startswith("processor")
    }


def _open(root: int, path: str, flags: int) -> AbstractContextManager[int]:
    resolve = linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_SYMLINKS
    return closing(linux.openat2(root, path, flags, resolve))


def _rewrite(root: int, path: str, text: str) -> None:
    """Every step of `path` is a mount point or a folder of the host's, so no guest can swap it."""
    with _open(root, path, os.O_WRONLY | os.O_NONBLOCK) as fd:
        os.ftruncate(fd, os.write(fd, text.encode()))
