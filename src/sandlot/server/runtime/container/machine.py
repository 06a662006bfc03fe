"""One container, from the server's side."""

import asyncio
import errno
import os
import select
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sandlot.server import netlink
from sandlot.server.errors import WrongState
from sandlot.server.model import MIB, FileChange, Size, Spent
from sandlot.server.network import GUEST_ADDRESS, Screen, Uplink
from sandlot.server.runtime import Usage, disks, linux, nftables
from sandlot.server.runtime.cgroups import Cgroup, cgroup_at, remove_if_empty
from sandlot.server.runtime.container import hardware, holdings, oci, sizing
from sandlot.server.runtime.container.home import Home
from sandlot.server.runtime.container.surveyor import Surveyor
from sandlot.server.runtime.container.uplink import HOLD_TCP, RELEASE_TCP, ContainerUplink
from sandlot.server.runtime.descriptors import closing, readable, write
from sandlot.server.runtime.oom import OomWitness

_AGENT_SOCKET = "\0sandlot-agent"
_EXIT_SECONDS = 60


@dataclass(frozen=True)
class Host:
    """What all of one server's containers share."""

    boot_id: str
    net_namespace: int
    cpus: hardware.CpuSpread
    cgroup_parents: set[str]
    surveyor: Surveyor


class Container:
    """It keeps its folder from run to run. Each run has a name and a cgroup of its own."""

    def __init__(self, host: Host, home: Home) -> None:
        self.home = home
        self.pid = 0
        self.pidfd = -1
        self.hibernated = False
        self.outlived_host = False
        self._host = host
        self._cgroup: Cgroup | None = None
        self._cpus: list[int] = []
        self._size: Size | None = None  # known only when every limit agrees with it
        self._usage: Usage | None = None
        self._spent = Spent()
        self._showing = threading.Lock()  # held from reading the size to showing it to the guest
        self._steady = False  # while set, what the guest is shown must not change
        self._surveying = asyncio.Lock()  # so that one guest takes only one of the threads
        self._uplink: ContainerUplink | None = None
        self._oom = OomWitness()
        self._oom_kills_survived = 0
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
            raise ProcessLookupError(errno.ESRCH, "the container is not running")
        return self._cgroup

    def begin_run(self, cgroup: Cgroup) -> None:
        self.home.record(self._host.boot_id, cgroup.folders)
        self._cgroup, self._oom, self._oom_kills_survived = cgroup, OomWitness(), 0
        self.outlived_host = False

    @classmethod
    async def recover(cls, host: Host, home: Home) -> "Container":
        container = cls(host, home)
        if folders := home.recorded_cgroup(host.boot_id):
            container._cgroup = cgroup_at(folders)
            with suppress(OSError, ValueError):
                container.find_process()
                container._cpus = sorted(os.sched_getaffinity(container.pid))
                host.cpus.adopt(container._cpus)
                if not home.resizing.exists():
                    memory_mb = container.cgroup.memory_limit() // MIB
                    container._size = Size(len(container._cpus), memory_mb)
        container.outlived_host = folders is None
        await container.swept()
        await container.end_waking(may_have_run=folders is None or home.pid_file.exists())
        return container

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
                raise ProcessLookupError(errno.ESRCH, "the agent has exited")
            self.pid, self.pidfd = pid, os.dup(pidfd)

    def enter_restored(self, pid: int) -> None:
        """Its net namespace is new, and its sockets are about to be bound again."""
        self.find_process(pid)
        with self._in_its_network():
            nftables.load(HOLD_TCP)
            netlink.route_all_by_loopback(GUEST_ADDRESS)
            for name, value in oci.SYSCTLS.items():
                write(f"/proc/sys/{name.replace('.', '/')}", value)

    def release_restored(self) -> None:
        with self._in_its_network():
            nftables.load(RELEASE_TCP)

    def socket_devices(self) -> set[int]:
        with self._in_its_network():
            return set(map(holdings.kernel_device, netlink.devices_of_unix_sockets()))

    @property
    def alive(self) -> bool:
        if self.pidfd < 0:
            return False
        poll = select.poll()
        poll.register(self.pidfd, select.POLLIN)
        return not poll.poll(0)

    @contextmanager
    def _in_its_network(self) -> Iterator[None]:
        """Moves the calling thread, so the block must not await."""
        linux.setns(self.pidfd, linux.CLONE_NEWNET)
        try:
            yield
        finally:
            linux.setns(self._host.net_namespace, linux.CLONE_NEWNET)

    async def uplink(self, screen: Screen) -> Uplink:
        if self._uplink and self._uplink.has(screen):
            return self._uplink
        return await asyncio.to_thread(self.screen_uplink, screen)

    def screen_uplink(self, screen: Screen) -> Uplink:
        with self._in_its_network():
            self._uplink = self._uplink or ContainerUplink(self.home.rules)
            self._uplink.apply(screen)
        return self._uplink

    async def dial_port(self, port: int, loopback: bool) -> socket.socket:
        for address in ("127.0.0.1", "::1", GUEST_ADDRESS) if loopback else (GUEST_ADDRESS,):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            with (
                ExitStack() as undo,
                suppress(OSError if family == socket.AF_INET6 else ConnectionError),
            ):  # it may have no IPv6
                with self._in_its_network():
                    connection = undo.enter_context(socket.socket(family))
                connection.setblocking(False)
                await asyncio.get_running_loop().sock_connect(connection, (address, port))
                if connection.getsockname() != connection.getpeername():  # TCP can dial itself
                    undo.pop_all()
                    return connection
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"nothing listens on port {port}")

    async def dial_agent(self) -> socket.socket:
        with self._in_its_network():  # an abstract name belongs to the socket's net namespace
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

    def _root(self) -> AbstractContextManager[int]:
        root = os.open(f"/proc/{self.pid}/root", os.O_PATH | os.O_DIRECTORY)
        if not self.alive:  # the pid may be another process's by now
            os.close(root)
            raise ProcessLookupError(errno.ESRCH, "the agent has exited")
        return closing(root)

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
        self._host.cpus.give_back(self._cpus)
        self._cpus = self._host.cpus.take(size.cpus)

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

    def take_spent(self) -> Spent:
        spent, self._spent = self._spent, Spent()
        return spent

    async def changes(self, layers: tuple[Path, ...], path: str) -> list[FileChange]:
        surveyor = self._host.surveyor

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

    def host_disk_bytes(self) -> int:
        return self.home.disk.stat().st_blocks * 512

    async def _exited(self) -> None:
        if self.pidfd >= 0:
            self._exit = self._exit or asyncio.create_task(readable(self.pidfd))
            await asyncio.shield(self._exit)

    async def wait(self) -> str:
        await self._exited()
        with suppress(OSError):
            if self._oom.look(self.cgroup) > self._oom_kills_survived:
                if self._oom.own_limit:
                    return "it ran out of memory that ending its commands could not free"
                return "the host ran out of memory and killed it"
        return "it was killed on the host, from outside Sandlot, or else its agent crashed"

    async def stop(self) -> None:
        if self._uplink:
            self._uplink.close()  # its sockets would keep the net namespace alive
            self._uplink = None
        if self._cgroup:
            await asyncio.to_thread(self._kill, self._cgroup)
            # PID 1 exits last, and only once the disk is unmounted.
            await asyncio.wait_for(self._exited(), _EXIT_SECONDS)
            await asyncio.to_thread(self._remove_cgroup, self._cgroup)
        self._host.cpus.give_back(self._cpus)
        self._cpus, self._cgroup, self._exit, self._size, self._usage = [], None, None, None, None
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
        """What `runc delete` does, in a tenth of the time, and for half-made containers too."""
        spent = Spent()
        with suppress(OSError):
            spent = Spent(cgroup.cpu_ns(), cgroup.peak_memory())
        cgroup.remove()
        self._spent += spent
        parents = {str(Path(folder).parent) for folder in cgroup.folders.values()}
        remove_if_empty(parents - self._host.cgroup_parents)  # an earlier server's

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
