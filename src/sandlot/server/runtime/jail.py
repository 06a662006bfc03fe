"""A process that runc has confined, with its folder and cgroup: a container's agent, or QEMU."""

import asyncio
import errno
import os
import select
import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from sandlot.server.model import Spent
from sandlot.server.network import Screen, Uplink
from sandlot.server.runtime import linux
from sandlot.server.runtime.cgroups import Cgroup, cgroup_at, remove_if_empty
from sandlot.server.runtime.descriptors import closing, readable
from sandlot.server.runtime.home import Home
from sandlot.server.runtime.host import Host
from sandlot.server.runtime.uplink import Diversion, Wiring

_EXIT_SECONDS = 60


class Jail(ABC):
    """It keeps its folder from run to run. Each run has a name and a cgroup of its own."""

    wiring: ClassVar[Wiring]

    def __init__(self, host: Host, home: Home) -> None:
        self.home = home
        self.pid = 0
        self.pidfd = -1
        self.hibernated = False
        self.outlived_host = False
        self._host = host
        self._cgroup: Cgroup | None = None
        self._spent = Spent()
        self._uplink: Diversion | None = None
        self._exit: asyncio.Task[None] | None = None
        self._sweep: asyncio.Task[None] | None = None

    @property
    def name(self) -> str:
        return self.home.name

    @property
    def has_disk(self) -> bool:
        return self.home.disk.exists()

    @property
    def cgroup(self) -> Cgroup:
        if self._cgroup is None:
            raise ProcessLookupError(errno.ESRCH, "the sandbox is not running")
        return self._cgroup

    @property
    def frozen(self) -> bool:
        return self.cgroup.is_frozen()

    def begin_run(self) -> None:
        cgroup = self._host.cgroups.child(self.name)
        self.home.record(self._host.boot_id, cgroup.folders)
        self._cgroup, self.outlived_host = cgroup, False

    @abstractmethod
    def _adopt(self) -> None:
        """Takes over a run that an earlier server began. Its process has just been found."""

    async def recover(self) -> None:
        if folders := self.home.recorded_cgroup(self._host.boot_id):
            self._cgroup = cgroup_at(folders)
            with suppress(OSError, ValueError):
                self.find_process()
                self._adopt()
        self.outlived_host = folders is None
        await self.swept()
        await self.end_waking(may_have_run=folders is None or self.home.pid_file.exists())

    async def end_waking(self, may_have_run: bool) -> None:
        await asyncio.to_thread(self.home.end_waking, may_have_run)
        self.hibernated = self.home.memory.exists()
        self._sweep = asyncio.create_task(asyncio.to_thread(self.home.sweep))

    async def swept(self) -> None:
        with suppress(OSError):
            await (self._sweep or asyncio.to_thread(self.home.sweep))
        self._sweep = None

    def find_process(self, pid: int | None = None) -> None:
        pid = pid or int(self.home.pid_file.read_text())
        with closing(os.pidfd_open(pid)) as pidfd:
            if pid not in self.cgroup.pids():
                raise ProcessLookupError(errno.ESRCH, "its first process has exited")
            self.pid, self.pidfd = pid, os.dup(pidfd)

    @property
    def alive(self) -> bool:
        if self.pidfd < 0:
            return False
        poll = select.poll()
        poll.register(self.pidfd, select.POLLIN)
        return not poll.poll(0)

    @contextmanager
    def in_its_network(self) -> Iterator[None]:
        """Moves the calling thread, so the block must not await."""
        linux.setns(self.pidfd, linux.CLONE_NEWNET)
        try:
            yield
        finally:
            linux.setns(self._host.net_namespace, linux.CLONE_NEWNET)

    def _root(self) -> AbstractContextManager[int]:
        root = os.open(f"/proc/{self.pid}/root", os.O_PATH | os.O_DIRECTORY)
        if not self.alive:  # the pid may be another process's by now
            os.close(root)
            raise ProcessLookupError(errno.ESRCH, "its first process has exited")
        return closing(root)

    async def uplink(self, screen: Screen) -> Uplink:
        if self._uplink and self._uplink.has(screen):
            return self._uplink
        return await asyncio.to_thread(self.screen_uplink, screen)

    def screen_uplink(self, screen: Screen) -> Uplink:
        with self.in_its_network():
            self._uplink = self._uplink or Diversion(self.wiring, self.home.rules)
            self._uplink.apply(screen)
        return self._uplink

    def take_spent(self) -> Spent:
        spent, self._spent = self._spent, Spent()
        return spent

    def host_disk_bytes(self) -> int:
        return self.home.disk.stat().st_blocks * 512

    async def _exited(self) -> None:
        if self.pidfd >= 0:
            self._exit = self._exit or asyncio.create_task(readable(self.pidfd))
            await asyncio.shield(self._exit)

    async def stop(self) -> None:
        if self._uplink:
            self._uplink.close()  # its sockets would keep the net namespace alive
            self._uplink = None
        if self._cgroup:
            await asyncio.to_thread(self._kill, self._cgroup)
            # PID 1 exits last, and only once it has let go of the disk.
            await asyncio.wait_for(self._exited(), _EXIT_SECONDS)
            await asyncio.to_thread(self._remove_cgroup, self._cgroup)
        self._cgroup = self._exit = None
        if self.pidfd >= 0:
            pidfd, self.pidfd = self.pidfd, -1
            os.close(pidfd)

    def _kill(self, cgroup: Cgroup) -> None:
        with suppress(OSError):
            if self.hibernated:  # or the thaw would let them change the disk under their memory
                cgroup.kill()
        if self.pidfd >= 0:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
        with suppress(OSError):
            cgroup.set_frozen(False)  # on cgroup v1 a frozen process cannot die

    def _remove_cgroup(self, cgroup: Cgroup) -> None:
        """What `runc delete` does, in a tenth of the time, and for half-made jails too."""
        spent = Spent()
        with suppress(OSError):
            spent = Spent(cgroup.cpu_ns(), cgroup.peak_memory())
        cgroup.remove()
        self._spent += spent
        parents = {str(Path(folder).parent) for folder in cgroup.folders.values()}
        remove_if_empty(parents - self._host.cgroups.folders())  # an earlier server's

    async def forget_memory(self) -> None:
        await self.stop()
        await self.swept()
        await asyncio.to_thread(self.home.forget_memory)
        self.hibernated = False

    async def destroy(self) -> None:
        await self.stop()
        if self._sweep:
            await self.swept()
        await asyncio.to_thread(self.home.remove)
