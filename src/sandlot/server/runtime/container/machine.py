"""One container, from the server's side."""

import asyncio
import errno
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sandlot.server import netlink
from sandlot.server.errors import WrongState
from sandlot.server.model import MIB, FileChange, Size
from sandlot.server.network import GUEST_ADDRESS
from sandlot.server.runtime import Usage, disks, nftables
from sandlot.server.runtime.container import hardware, holdings, oci, sizing
from sandlot.server.runtime.container.network import HOLD_TCP, RELEASE_TCP, WIRING
from sandlot.server.runtime.container.surveyor import Surveyor
from sandlot.server.runtime.descriptors import closing, write
from sandlot.server.runtime.home import Home
from sandlot.server.runtime.host import Host
from sandlot.server.runtime.jail import Jail
from sandlot.server.runtime.oom import OomWitness

_AGENT_SOCKET = "\0sandlot-agent"


class Container(Jail):
    wiring = WIRING
    resizable = True

    def __init__(
        self, host: Host, home: Home, spread: hardware.CpuSpread, surveyor: Surveyor
    ) -> None:
        super().__init__(host, home)
        self._spread = spread
        self._surveyor = surveyor
        self._cpus: list[int] = []
        self._size: Size | None = None  # known only when every limit agrees with it
        self._usage: Usage | None = None
        self._showing = threading.Lock()  # held from reading the size to showing it to the guest
        self._steady = False  # while set, what the guest is shown must not change
        self._surveying = asyncio.Lock()  # so that one guest takes only one of the threads
        self._oom = OomWitness()
        self._oom_kills_survived = 0

    def begin_run(self) -> None:
        super().begin_run()
        self._oom, self._oom_kills_survived = OomWitness(), 0

    def _adopt(self) -> None:
        self._cpus = sorted(os.sched_getaffinity(self.pid))
        self._spread.adopt(self._cpus)
        if not self.home.resizing.exists():
            self._size = Size(len(self._cpus), self.cgroup.memory_limit() // MIB)

    def enter_new(self) -> None:
        self.find_process()
        with self.in_its_network():
            netlink.route_all_by_loopback(GUEST_ADDRESS)

    def enter_restored(self, pid: int) -> None:
        """Its net namespace is new, and its sockets are about to be bound again."""
        self.find_process(pid)
        with self.in_its_network():
            nftables.load(HOLD_TCP)
            netlink.route_all_by_loopback(GUEST_ADDRESS)
            for name, value in oci.SYSCTLS.items():
                write(f"/proc/sys/{name.replace('.', '/')}", value)

    def release_restored(self) -> None:
        with self.in_its_network():
            nftables.load(RELEASE_TCP)

    def socket_devices(self) -> set[int]:
        with self.in_its_network():
            return set(map(holdings.kernel_device, netlink.devices_of_unix_sockets()))

    async def dial_port(self, port: int, loopback: bool) -> socket.socket:
        for address in ("127.0.0.1", "::1", GUEST_ADDRESS) if loopback else (GUEST_ADDRESS,):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            with (
                ExitStack() as undo,
                suppress(OSError if family == socket.AF_INET6 else ConnectionError),
            ):  # it may have no IPv6
                with self.in_its_network():
                    connection = undo.enter_context(socket.socket(family))
                connection.setblocking(False)
                await asyncio.get_running_loop().sock_connect(connection, (address, port))
                if connection.getsockname() != connection.getpeername():  # TCP can dial itself
                    undo.pop_all()
                    return connection
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"nothing listens on port {port}")

    async def dial_agent(self) -> socket.socket:
        with self.in_its_network():  # an abstract name belongs to the socket's net namespace
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            while (error := connection.connect_ex(_AGENT_SOCKET)) == errno.EAGAIN:  # noqa: ASYNC110
                await asyncio.sleep(0.01)  # a full backlog cannot be polled for
            if error:
                raise OSError(error, os.strerror(error))
        except BaseException:
            connection.close()
            raise
        return connection

    async def resize(self, size: Size) -> None:
        if size == self._size:
            return
        before = self._size
        await asyncio.to_thread(self._begin_resize, size)
        # With as many CPUs as before, threads stay wherever the guest has put them.
        if moving := before is None or before.cpus != size.cpus:
            self.place(size)
        await asyncio.to_thread(self._finish_resize, size, moving)

    def _begin_resize(self, size: Size) -> None:
        """Memory comes first, since only it can be refused."""
        before, self._size = self._size, None
        with self._root() as root:
            self.home.resizing.touch()
            try:
                sizing.set_memory(self.cgroup, root, size.memory_mb)
            except WrongState:
                if before:
                    self._settle(before)
                raise

    def _finish_resize(self, size: Size, moving: bool) -> None:
        self.cgroup.limit_cpu(size.cpus)
        if moving:
            sizing.pin_threads(self.cgroup, self._cpus)
        with self._showing, self._root() as root:
            hardware.show_cpus(root, self._cpus)
            self._usage = None
        self.usage()
        self._settle(size)

    def _settle(self, size: Size) -> None:
        self.home.resizing.unlink()
        self._size = size

    def place(self, size: Size) -> None:
        self._spread.give_back(self._cpus)
        self._cpus = self._spread.take(size.cpus)

    def apply_first_size(self, size: Size, restored: bool) -> None:
        """None of the guest's own code is running yet. Commands inherit the agent's CPUs."""
        self.cgroup.limit_cpu(size.cpus)
        with self._root() as root:
            if restored:
                sizing.set_memory(self.cgroup, root, size.memory_mb)
                sizing.pin_threads(self.cgroup, self._cpus)
            else:
                self.cgroup.limit_memory(size.memory_mb * MIB)
                os.sched_setaffinity(self.pid, self._cpus)
                hardware.limit_shm(root, size.memory_mb)
            hardware.show_cpus(root, self._cpus)
            hardware.show_memory(root, size.memory_mb * MIB, 0, 0)
            hardware.show_cpu_time(root, self._cpus, 0)
        self._size = size

    async def freeze(self) -> None:
        await asyncio.to_thread(self.cgroup.set_frozen, True)

    async def thaw(self) -> None:
        await asyncio.to_thread(self.cgroup.set_frozen, False)

    def flush(self) -> None:
        self.cgroup.wait_until_frozen()
        with self._root() as root:
            disks.sync(root)
        for volume in holdings.volumes(self.pid).values():
            with closing(disks.mount_again(volume.device)) as root:
                disks.sync(root)

    async def sync(self) -> None:
        def sync() -> None:
            self.flush()
            self.home.make_durable()

        await asyncio.to_thread(sync)

    def unwritten_bytes(self) -> int:
        return self.cgroup.unwritten()

    def saved_memory_bytes(self) -> int:
        self.cgroup.wait_until_frozen()
        held = holdings.of(self.cgroup.pids())
        return held.private_bytes + held.deleted_bytes + self.cgroup.shared_memory()

    @contextmanager
    def steady_hardware(self) -> Iterator[dict[str, str]]:
        """A file that `top` has open must be restored at the size at which it was saved."""
        with self._showing, self._root() as root:
            shown, self._steady = hardware.shown(root), True
        try:
            yield shown
        finally:
            self._steady = False

    def usage(self) -> Usage:
        """Also brings the guest's /proc/meminfo and /proc/stat up to date."""
        with self._showing:
            return self._measure()

    def _measure(self) -> Usage:
        if not (cpus := self._cpus):
            raise ProcessLookupError(errno.ESRCH, "the container is not running")
        cpu_ns = self.cgroup.cpu_ns()
        if self._usage is None or self._usage.cpu_ns != cpu_ns:  # idle guests change nothing
            used, cache = self.cgroup.memory()
            oom_kills = self._oom.look(self.cgroup)
            with self._root() as root:
                self._oom_kills_survived = oom_kills
                disk = os.fstatvfs(root)
                if not self._steady:
                    hardware.show_memory(root, self.cgroup.memory_limit(), used, cache)
                    hardware.show_cpu_time(root, cpus, cpu_ns)
            disk_used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
            self._usage = Usage(cpu_ns, used, cache, disk_used, disk.f_blocks * disk.f_frsize)
        return self._usage

    async def changes(self, layers: tuple[Path, ...], path: str) -> list[FileChange]:
        surveyor = self._surveyor

        def survey() -> list[FileChange]:
            with self._root() as root:
                return surveyor.changes(root, self.home.disk, layers, path)

        async with self._surveying:
            return await asyncio.get_running_loop().run_in_executor(surveyor.threads, survey)

    async def ran_out_of_own_memory(self) -> bool:
        oom_kills = await asyncio.to_thread(self._oom.look, self.cgroup)
        if self.alive:
            self._oom_kills_survived = oom_kills
        return self._oom.own_limit

    async def wait(self) -> str:
        await self._exited()
        with suppress(OSError):
            if self._oom.look(self.cgroup) > self._oom_kills_survived:
                if self._oom.own_limit:
                    return "it ran out of memory that ending its commands could not free"
                return "the host ran out of memory and killed it"
        return "it was killed on the host, from outside Sandlot, or else its agent crashed"

    async def stop(self) -> None:
        await super().stop()
        self._spread.give_back(self._cpus)
        self._cpus, self._size, self._usage = [], None, None
