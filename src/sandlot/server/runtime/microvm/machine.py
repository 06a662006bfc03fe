"""One microVM, from the server's side.

Frozen, it is stopped three times over: the init has frozen the sandbox's processes, QEMU has
stopped the CPUs, and the host has frozen QEMU. To sync its disk or let go of its volumes, the outer
two are lifted for a bounded time.
"""

import asyncio
import contextvars
import errno
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

from pydantic import TypeAdapter

from sandlot.server.errors import Unsupported
from sandlot.server.model import MIB, FileChange, Size
from sandlot.server.runtime import Usage, disks
from sandlot.server.runtime.descriptors import closing, readable
from sandlot.server.runtime.home import Home
from sandlot.server.runtime.host import Host
from sandlot.server.runtime.jail import Jail
from sandlot.server.runtime.microvm import endings, init, links, monitor, qemu, state
from sandlot.server.runtime.microvm.gauge import Gauge
from sandlot.server.runtime.microvm.monitor import Monitor

_DIAL_SECONDS = 60
_FREEZE_SECONDS = 5
_SHOWN_BYTES = 2000
_SYNC_SECONDS, _SLOWEST_DISK_MB = 60, 100  # a fifth of its memory may be unwritten, at 20 MB/s

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Plan:
    """What a later server must know of a run."""

    hardware: qemu.Hardware
    volumes: tuple[init.Volume, ...]


_JSON = TypeAdapter(Plan)


class VmHome(Home):
    DISK = "vm-disk.ext4"  # the host must never mount it, so no container's disk has this name

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.plan = path / "vm.json"
        self.kit = path / state.KIT
        self.qemu_pid = path / "qemu-pid"  # becomes `pid_file` just before the guest runs
        self.stilled = path / "stilled"  # exists while any of the three may be in force

    @classmethod
    def is_at(cls, path: Path) -> bool:
        return (path / cls.DISK).exists()


class Vm(Jail):
    wiring = links.WIRING
    resizable = False
    home: VmHome
    plan: Plan  # of its present or last run

    def __init__(self, host: Host, home: VmHome) -> None:
        super().__init__(host, home)
        self.init = init.Init(self._dial)
        self._monitor: Monitor | None = None
        self._gauge: Gauge | None = None
        self._watcher: asyncio.Task[str | None] | None = None
        self._connections = WeakSet[socket.socket]()

    def record_plan(self, plan: Plan) -> None:
        self.home.plan.write_bytes(_JSON.dump_json(plan))
        self.plan = plan

    def _adopt(self) -> None:
        self.plan = _JSON.validate_json(self.home.plan.read_bytes())
        self.attach()

    def attach(self) -> None:
        """Connects to its QEMU, and watches for the guest's end."""
        with self.in_its_network():
            self._gauge = Gauge()
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        connection.connect_ex(monitor.ADDRESS)  # a failure ends the monitor, and so the VM
        self._monitor = Monitor(connection)
        self._watcher = asyncio.create_task(self._watch(), context=contextvars.Context())

    @property
    def monitor(self) -> Monitor:
        if self._monitor is None:
            raise ProcessLookupError(errno.ESRCH, "the VM is not running")
        return self._monitor

    async def _watch(self) -> str | None:
        cgroup, reason = self.cgroup, None
        with suppress(OSError):
            reason = await endings.wait(self.monitor)
        await asyncio.to_thread(self._kill, cgroup)
        await self._exited()
        for connection in self._connections:  # no reset comes from a guest that is gone
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        with suppress(OSError):
            if reason is None and cgroup.oom_kills():
                return "the host killed its QEMU for lack of memory"
        return reason

    async def wait(self) -> str:
        reason = await asyncio.shield(self._watcher) if self._watcher else None
        return reason or "it was killed on the host, from outside Sandlot, or else its QEMU crashed"

    async def stop(self) -> None:
        if self._monitor and self._watcher:
            if self._cgroup:
                await asyncio.to_thread(self._kill, self._cgroup)
            self._monitor.close()
            await self._monitor.closed()
            await asyncio.wait([self._watcher], timeout=_DIAL_SECONDS)
        if self._gauge:
            self._gauge.close()
        self._monitor = self._gauge = None
        await super().stop()

    async def _dial(self, port: int) -> socket.socket:
        with ExitStack() as undo:
            with self.in_its_network():
                connection = undo.enter_context(init.new_socket())
            self._connections.add(connection)
            async with asyncio.timeout(_DIAL_SECONDS):
                address = links.CONTROL.guest, port
                await asyncio.get_running_loop().sock_connect(connection, address)
            undo.pop_all()
        return connection

    async def dial_agent(self) -> socket.socket:
        return await self._dial(links.AGENT_PORT)

    async def dial_port(self, port: int, loopback: bool) -> socket.socket:
        return await self.init.dial_port(port, loopback)

    async def boot(self, seconds: float) -> None:
        """Runs a guest that has no memory yet, until its agent is up."""
        assert self._gauge
        assert self._watcher
        await self.monitor.execute("cont")
        ready = asyncio.create_task(readable(self._gauge.fileno()))
        either: list[asyncio.Task[object]] = [ready, self._watcher]
        done, _ = await asyncio.wait(either, timeout=seconds, return_when="FIRST_COMPLETED")
        ready.cancel()
        await asyncio.wait([ready])
        if not done:
            said = (await endings.read_console(self.monitor))[-_SHOWN_BYTES:]
            log.error("%s did not boot. Its console ends with %r", self.name, said)
            raise OSError(f"it did not boot in {seconds} s")
        if ready not in done:
            raise OSError(await self.wait())
        self._gauge.take()

    async def resize(self, size: Size) -> None:
        if size != (own := self.plan.hardware.size):
            raise Unsupported(
                f"a microVM keeps the size with which it booted ({own.cpus} CPUs, {own.memory_mb} "
                "MiB). To change that, pause it with its files alone and resume it with another."
            )

    async def _let_run(self) -> None:
        await asyncio.to_thread(self.cgroup.set_frozen, False)
        await self.monitor.execute("cont")

    @asynccontextmanager
    async def _init_running(self) -> AsyncIterator[None]:
        """It is frozen afterwards, whatever happens."""
        self.home.stilled.touch()
        try:
            await self._let_run()
            yield
        finally:
            try:
                await self.monitor.execute("stop")
            finally:  # Not waited for: before Linux 6.13, a thread of KVM's there never freezes.
                await asyncio.to_thread(self.cgroup.set_frozen, True)

    async def freeze(self) -> None:
        if not self.frozen:
            try:
                async with self._init_running():
                    await self.init.freeze(_FREEZE_SECONDS)
            except OSError:  # neither a guest nor its QEMU can refuse
                if not (self.alive and self.frozen):
                    raise

    async def thaw(self, insist: bool = True) -> None:
        """`insist` is as for `Init.mount`."""
        if self.home.stilled.exists():
            await self._let_run()
            try:
                if self.plan.volumes:
                    await self.init.mount(self.plan.volumes, insist)
            finally:
                await self.init.thaw()
            self.home.stilled.unlink()

    async def flush(self) -> None:
        """Its files reach the host."""
        async with self._init_running():
            await self.init.freeze()
            await self.init.sync(
                _SYNC_SECONDS + self.plan.hardware.size.memory_mb // _SLOWEST_DISK_MB
            )
        await asyncio.to_thread(self._sync_volumes)

    def _sync_volumes(self) -> None:
        with self._root() as root:
            for number in range(len(self.plan.volumes)):
                path = f"{qemu.VOLUMES[1:]}/{number}"
                with closing(os.open(path, os.O_PATH, dir_fd=root)) as volume:
                    disks.sync(volume)

    async def sync(self) -> None:
        await self.flush()
        await asyncio.to_thread(self.home.make_durable)

    async def sync_host(self) -> None:
        """As `sync`, but only of what its guest has already written out."""
        await asyncio.to_thread(self._sync_volumes)
        await asyncio.to_thread(self.home.make_durable)

    async def save_memory(self, memory: Path) -> None:
        async with self._init_running():
            with suppress(OSError):  # it also takes in the resets of connections that were cut
                await self.init.freeze(_FREEZE_SECONDS)
            if self.plan.volumes:
                await self.init.unmount(self.plan.volumes)
            await self.monitor.execute("stop")
            await state.save(
                self.monitor, self.plan.hardware, self.home.kit, memory, self._host.savers
            )

    def unwritten_bytes(self) -> int:
        most = self.plan.hardware.size.memory_mb * MIB
        return min(self._gauge.last.unwritten, most) if self._gauge else 0

    def saved_memory_bytes(self) -> int:
        return self.cgroup.held_memory()

    def usage(self) -> Usage:
        if not ((gauge := self._gauge) and self.alive):
            raise ProcessLookupError(errno.ESRCH, "the VM is not running")
        report = gauge.read()
        memory, disk = self.plan.hardware.size.memory_mb * MIB, self.home.disk.stat().st_size
        return Usage(
            self.cgroup.cpu_ns(),
            *(min(each, memory) for each in (report.memory_used, report.memory_cache)),
            *(min(each, disk) for each in (report.disk_used, report.disk_total)),
        )

    async def changes(self, layers: tuple[Path, ...], path: str) -> list[FileChange]:
        return await self.init.changes(path)

    async def ran_out_of_own_memory(self) -> bool:
        """The host's killer would have taken all of it."""
        return True
