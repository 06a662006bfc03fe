"""Control groups, on v1, hybrid and v2 hosts."""

import errno
import os
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server.model import MIB
from sandlot.server.runtime.descriptors import closing, read, write

UNIFIED = ""  # the v2 hierarchy, as /proc/self/cgroup names it
_V1_CONTROLLERS = ("cpu", "cpuacct", "memory", "pids", "freezer", "devices")
_V2_CONTROLLERS = ("cpu", "memory", "pids")
_CPU_PERIOD_US = 100_000
_REMOVAL_SECONDS = 60
_FREEZE_SECONDS = 60


def _counters(path: str) -> dict[str, int]:
    words = read(path).split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


class Cgroup(ABC):
    """One sandbox's group: its folder in each hierarchy, by controller."""

    def __init__(self, folders: Mapping[str, str]) -> None:
        self.folders = folders

    @abstractmethod
    def _folder(self, controller: str) -> str: ...

    @abstractmethod
    def views(self) -> dict[str, str]:
        """What the guest sees, read-only: paths under its /sys/fs/cgroup, and their folders."""

    @abstractmethod
    def limit_memory(self, size: int) -> None: ...

    @abstractmethod
    def lower_memory_limit(self, size: int) -> bool:
        """Drops cache, and kills nothing. After False, `limit_memory` must restore the limit."""

    @abstractmethod
    def limit_cpu(self, cpus: int) -> None: ...

    @abstractmethod
    def unwritten(self) -> int:
        """Bytes of files that have yet to reach the disk."""

    @abstractmethod
    def cpu_ns(self) -> int: ...

    @abstractmethod
    def memory(self) -> tuple[int, int]:
        """Bytes in use, and bytes of cache that could be dropped."""

    @abstractmethod
    def peak_memory(self) -> int:
        """The most that it has held, cache included."""

    @abstractmethod
    def shared_memory(self) -> int:
        """What tmpfs files and shared mappings hold."""

    @abstractmethod
    def held_memory(self) -> int:
        """The part of what is in use that the kernel is sure to be unable to drop."""

    def separate_tcp_memory(self) -> int:
        """Bytes of TCP's buffers that `memory` does not count."""
        return 0

    @abstractmethod
    def memory_limit(self) -> int: ...

    @abstractmethod
    def oom_kills(self) -> int: ...

    @abstractmethod
    def reached_memory_limit(self) -> bool:
        """Since this was last asked."""

    @abstractmethod
    def threads(self) -> list[int]: ...

    def limit_processes(self, count: int) -> None:
        write(f"{self._folder('pids')}/pids.max", count)

    def pids(self) -> list[int]:
        try:
            return list(map(int, Path(self._folder("pids"), "cgroup.procs").read_text().split()))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV):
                return []
            raise

    @property
    def freezer(self) -> str:
        """On a hybrid host too it is v2's, under which CRIU can attach to a stopped process."""
        return self.folders.get(UNIFIED) or self.folders["freezer"]

    def set_frozen(self, frozen: bool) -> None:
        if UNIFIED in self.folders:
            write(f"{self.freezer}/cgroup.freeze", int(frozen))
        else:
            write(f"{self.freezer}/freezer.state", "FROZEN" if frozen else "THAWED")

    def is_frozen(self) -> bool:
        """Or is on its way to being."""
        if UNIFIED in self.folders:
            return read(f"{self.freezer}/cgroup.freeze") == "1\n"
        return read(f"{self.freezer}/freezer.state") != "THAWED\n"

    def _has_frozen(self) -> bool:
        if UNIFIED in self.folders:
            return _counters(f"{self.freezer}/cgroup.events")["frozen"] == 1
        return read(f"{self.freezer}/freezer.state") == "FROZEN\n"

    def wait_until_frozen(self) -> None:
        deadline = time.monotonic() + _FREEZE_SECONDS
        while not self._has_frozen():
            if time.monotonic() > deadline:
                raise TimeoutError(errno.EBUSY, "its processes will not freeze")
            time.sleep(0.0005)
            self.set_frozen(True)  # v1 can miss a process that was just being born

    def kill(self) -> None:
        _kill_members(Path(self._folder("pids"), "cgroup.procs"))

    def remove(self) -> None:
        """Kills whatever is still inside. Blocks until it has gone."""
        deadline = time.monotonic() + _REMOVAL_SECONDS
        for folder in set(self.folders.values()):
            while not _try_rmdir(folder):
                if time.monotonic() > deadline:
                    raise TimeoutError(errno.EBUSY, f"processes in {folder} will not die")
                _kill_members(Path(folder, "cgroup.procs"))
                time.sleep(0.005)


def _try_rmdir(folder: str | Path) -> bool:
    try:
        Path(folder).rmdir()
    except OSError as error:
        if error.errno == errno.EBUSY:
            return False
        if error.errno != errno.ENOENT:
            raise
    return True


def _kill_members(procs: Path) -> None:
    for pid in procs.read_text().split():
        with suppress(ProcessLookupError), closing(os.pidfd_open(int(pid))) as process:
            if pid in procs.read_text().split():  # the number was not reused before it was opened
                signal.pidfd_send_signal(process, signal.SIGKILL)


class _V1(Cgroup):
    _earlier_peak = 0  # since the kernel's is reset to see whether the limit is reached again

    def _folder(self, controller: str) -> str:
        return self.folders[controller]

    def views(self) -> dict[str, str]:
        return {name: self.folders[name] for name in ("cpu", "memory", "pids")}

    def limit_memory(self, size: int) -> None:
        memory = f"{self.folders['memory']}/memory"
        files = [f"{memory}.limit_in_bytes"]
        if Path(f"{memory}.memsw.limit_in_bytes").exists():
            # Memory plus swap may never be below memory, not even between the two writes.
            growing = size > self.memory_limit()
            files.insert(0 if growing else 1, f"{memory}.memsw.limit_in_bytes")
        for file in files:
            write(file, size)
        # v1 counts TCP's buffers apart from other memory, and only once they have a limit.
        with suppress(FileNotFoundError):
            write(f"{memory}.kmem.tcp.limit_in_bytes", size // 4)

    def lower_memory_limit(self, size: int) -> bool:
        try:
            self.limit_memory(size)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def limit_cpu(self, cpus: int) -> None:
        write(f"{self.folders['cpu']}/cpu.cfs_quota_us", cpus * _CPU_PERIOD_US)

    def unwritten(self) -> int:
        stat = _counters(f"{self.folders['memory']}/memory.stat")
        return stat["dirty"] + stat["writeback"]

    def cpu_ns(self) -> int:
        return int(read(f"{self.folders['cpuacct']}/cpuacct.usage"))

    def memory(self) -> tuple[int, int]:
        stat = _counters(f"{self.folders['memory']}/memory.stat")
        cache = max(0, stat["cache"] - stat["shmem"])
        return max(0, int(read(f"{self.folders['memory']}/memory.usage_in_bytes")) - cache), cache

    def shared_memory(self) -> int:
        return _counters(f"{self.folders['memory']}/memory.stat")["shmem"]

    def held_memory(self) -> int:
        stat = _counters(f"{self.folders['memory']}/memory.stat")
        return stat["rss"] + stat["shmem"] + stat.get("swap", 0)

    def separate_tcp_memory(self) -> int:
        with suppress(FileNotFoundError):
            return int(read(f"{self.folders['memory']}/memory.kmem.tcp.usage_in_bytes"))
        return 0

    def memory_limit(self) -> int:
        return int(read(f"{self.folders['memory']}/memory.limit_in_bytes"))

    def oom_kills(self) -> int:
        return _counters(f"{self.folders['memory']}/memory.oom_control")["oom_kill"]

    def peak_memory(self) -> int:
        file = f"{self.folders['memory']}/memory.max_usage_in_bytes"
        return max(self._earlier_peak, int(read(file)))

    def reached_memory_limit(self) -> bool:
        file = f"{self.folders['memory']}/memory.max_usage_in_bytes"
        peak = int(read(file))
        self._earlier_peak = max(self._earlier_peak, peak)
        write(file, 0)
        return peak >= self.memory_limit() - MIB

    def threads(self) -> list[int]:
        return list(map(int, Path(self.folders["pids"], "tasks").read_text().split()))


class _V2(Cgroup):
    _times_at_limit = 0

    def _folder(self, controller: str) -> str:
        return self.folders[UNIFIED]

    def _file(self, name: str) -> str:
        return f"{self.folders[UNIFIED]}/{name}"

    def views(self) -> dict[str, str]:
        return {".": self.folders[UNIFIED]}

    def limit_memory(self, size: int) -> None:
        write(self._file("memory.max"), size)
        with suppress(FileNotFoundError):  # a kernel without swap
            write(self._file("memory.swap.max"), 0)
        write(self._file("memory.high"), "max")

    def lower_memory_limit(self, size: int) -> bool:
        # memory.max kills to get below its value. memory.high only reclaims, and slows growth.
        write(self._file("memory.high"), size)
        if fits := int(read(self._file("memory.current"))) <= size:
            self.limit_memory(size)
        return fits

    def limit_cpu(self, cpus: int) -> None:
        write(self._file("cpu.max"), f"{cpus * _CPU_PERIOD_US} {_CPU_PERIOD_US}")

    def unwritten(self) -> int:
        stat = _counters(self._file("memory.stat"))
        return stat["file_dirty"] + stat["file_writeback"]

    def cpu_ns(self) -> int:
        return _counters(self._file("cpu.stat"))["usage_usec"] * 1000

    def memory(self) -> tuple[int, int]:
        stat = _counters(self._file("memory.stat"))
        cache = max(0, stat["file"] - stat["shmem"])
        return max(0, int(read(self._file("memory.current"))) - cache), cache

    def shared_memory(self) -> int:
        return _counters(self._file("memory.stat"))["shmem"]

    def held_memory(self) -> int:
        stat = _counters(self._file("memory.stat"))
        return stat["anon"] + stat["shmem"]

    def memory_limit(self) -> int:
        limit = read(self._file("memory.max"))
        return sys.maxsize if limit == "max\n" else int(limit)

    def oom_kills(self) -> int:
        return _counters(self._file("memory.events"))["oom_kill"]

    def peak_memory(self) -> int:
        return int(read(self._file("memory.peak")))

    def reached_memory_limit(self) -> bool:
        before = self._times_at_limit
        self._times_at_limit = _counters(self._file("memory.events"))["oom"]
        return self._times_at_limit > before

    def threads(self) -> list[int]:
        return list(map(int, Path(self._file("cgroup.threads")).read_text().split()))


def cgroup_at(folders: Mapping[str, str]) -> Cgroup:
    return (_V1 if "memory" in folders else _V2)(folders)


class CgroupParent:
    """The group above one server's sandboxes. It also keeps them from starving the server of CPU.

    On v1 it is beneath the server's own group. On v2 a group that holds processes cannot have
    children with limits, so it is beneath the root. `beneath` overrides both.
    """

    def __init__(self, name: str, beneath: str | None) -> None:
        mounts, beneath = _mounted_hierarchies(), beneath and beneath.rstrip("/")
        self.version = 1 if "memory" in mounts else 2
        self._require_controllers(mounts, beneath)
        if self.version == 2:
            mounts = {UNIFIED: mounts[UNIFIED]}
            beneath = beneath or ""
        # runc takes a relative path to be beneath its own group, in each v1 hierarchy.
        self.oci_path = name if beneath is None else f"{beneath}/{name}"

        self._folders: dict[str, str] = {}
        for line in read("/proc/self/cgroup").splitlines():
            _, controllers, own = line.split(":", 2)
            for controller in set(controllers.split(",")) & mounts.keys():
                root, mountpoint = mounts[controller]
                above = os.path.relpath(own, root) if beneath is None else beneath.lstrip("/")
                self._folders[controller] = str(Path(mountpoint, above, name))

    def _require_controllers(self, mounts: dict[str, tuple[str, str]], beneath: str | None) -> None:
        if self.version == 1:
            missing = set(_V1_CONTROLLERS) - mounts.keys()
        elif UNIFIED in mounts:
            folder = mounts[UNIFIED][1] + (beneath or "")
            if not Path(folder).is_dir():
                raise SetupError(f"cgroup_parent names {folder}, which does not exist")
            # Only the true root, which has no cgroup.type, may. A container's root is not that.
            if Path(folder, "cgroup.type").exists() and read(f"{folder}/cgroup.procs"):
                raise SetupError(
                    f"{folder} holds processes, so groups beneath it cannot have limits",
                    "Move them into a child group, or set cgroup_parent to a group that has none.",
                )
            missing = set(_V2_CONTROLLERS) - set(read(f"{folder}/cgroup.controllers").split())
        else:
            raise SetupError("no cgroups are mounted", "Run: mount -t cgroup2 none /sys/fs/cgroup")
        if missing:
            raise SetupError(
                f"these cgroup controllers are not available: {', '.join(sorted(missing))}",
                "Boot with cgroup_enable=memory, or delegate them to the group in cgroup_parent.",
            )

    def child(self, name: str) -> Cgroup:
        return cgroup_at({key: f"{folder}/{name}" for key, folder in self._folders.items()})

    def keep_room_for_host(self) -> None:
        """Sandboxes are overcommitted, so together they need a limit too. The group must exist."""
        group = cgroup_at(self._folders)
        most = min(int(read(f"/proc/sys/kernel/{name}")) for name in ("pid_max", "threads-max"))
        group.limit_processes(most * 3 // 4)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        try:
            group.limit_memory(memory - min(memory // 10, 1024 * MIB))
        except OSError as error:
            if error.errno != errno.EBUSY:  # adopted sandboxes hold more already
                raise

    def folders(self) -> set[str]:
        return set(self._folders.values())


def remove_if_empty(folders: set[str]) -> None:
    for folder in folders:
        _try_rmdir(folder)


def _mounted_hierarchies() -> dict[str, tuple[str, str]]:
    """Each controller's mount: the group that is its root, and where it is."""
    mounts: dict[str, tuple[str, str]] = {}
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        fields = line.split(" ")
        kind, _, options = fields[fields.index("-") + 1 :]
        if kind in ("cgroup", "cgroup2") and fields[4].startswith("/sys/fs/cgroup"):
            for controller in [UNIFIED] if kind == "cgroup2" else options.split(","):
                mounts[controller] = (fields[3], fields[4])
    return mounts
