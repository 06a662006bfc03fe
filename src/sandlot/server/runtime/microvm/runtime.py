"""Starting, saving and waking microVMs."""

import asyncio
import logging
import os
import platform
import shutil
import socket
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server import programs
from sandlot.server.errors import (
    InvalidArgument,
    RestoreFailed,
    Unavailable,
    Unsupported,
    WrongState,
)
from sandlot.server.layers import workers
from sandlot.server.model import MIB
from sandlot.server.runtime import Export, Machine, MachineSpec
from sandlot.server.runtime.disks import copy_live
from sandlot.server.runtime.home import MEMORY
from sandlot.server.runtime.host import Host, run_on
from sandlot.server.runtime.microvm import bundle, endings, launch, links, qemu, state
from sandlot.server.runtime.microvm.booted import Booted, Key
from sandlot.server.runtime.microvm.init import Volume
from sandlot.server.runtime.microvm.kernel import Kernel, Kernels
from sandlot.server.runtime.microvm.machine import Plan, Vm, VmHome
from sandlot.server.settings import Settings
from sandlot.server.tasks import uncancelled

MIN_MEMORY_MB = 256
_BOOT_SECONDS, _EMULATED_BOOT_SECONDS = 60, 300
_NO_KVM = (
    "Use a host with hardware virtualisation, or turn nested virtualisation on for this one. For "
    "tests alone, SANDLOT_VM_EMULATION=true does without."
)

log = logging.getLogger(__name__)


class VmRuntime:
    def __init__(self, host: Host, settings: Settings, fetch: Callable[[Path], Path]) -> None:
        self._host = host
        self._emulated = settings.vm_emulation
        self._floor = settings.min_free_disk_mb * MIB
        self._kernels = Kernels(host.folder, settings.vm_kernel, fetch)
        self._booted = Booted(host.folder.scratch)

    def close(self) -> None:
        self._booted.close()

    def at(self, folder: Path) -> Vm:
        return Vm(self._host, VmHome(folder))

    def require(self) -> None:
        if platform.machine() != "x86_64":
            raise SetupError(f"QEMU has no microvm machine for {platform.machine()}")
        programs.find("depmod")
        if not Path(found := programs.find(qemu.PROGRAM)).resolve().is_relative_to("/usr"):
            raise SetupError(f"{found} is outside /usr, which is all that QEMU is let see")
        if not Path(links.TUN).exists():
            raise SetupError(f"there is no {links.TUN}", "Run: sudo modprobe tun")
        if not (self._emulated or bundle.KVM.exists()):
            raise SetupError(f"there is no {bundle.KVM}", _NO_KVM)

    async def _prepare(self, spec: MachineSpec) -> Kernel:
        if spec.size.memory_mb < MIN_MEMORY_MB:
            raise InvalidArgument(f"a microVM's memoryMB must be at least {MIN_MEMORY_MB}")
        return await self.kernel()

    async def kernel(self) -> Kernel:
        try:
            self.require()
            return await self._kernels.get()
        except SetupError as error:
            raise Unsupported(f"this host cannot run microVMs: {error}. {error.hint}") from None
        except OSError as error:
            raise Unavailable(f"the host could not prepare a kernel: {error}") from error

    async def start(self, spec: MachineSpec, saved: Path | None = None) -> Machine:
        if saved:
            memory = saved / MEMORY if (saved / MEMORY).exists() else None
            return await self._start(spec, saved / VmHome.DISK, memory)
        if spec.for_layer:
            return await self._start(spec, None, None)
        async with self._booted.lock(key := Key.of(spec)):
            if not (booted := self._booted.find(key)):
                return await self._start(spec, None, None, keep_as=key)
        try:
            return await self._start(spec, booted / VmHome.DISK, booted / MEMORY)
        except (RestoreFailed, Unavailable) as error:
            log.warning("a microVM must boot afresh: %s", error)
            await self._booted.drop([key])
            return await self._start(spec, None, None)

    async def _start(
        self,
        spec: MachineSpec,
        disk: Path | None,
        memory: Path | None,
        *,
        keep_as: Key | None = None,
        trial: bool = False,
    ) -> Vm:
        kernel, vm = await self._prepare(spec), self.at(self._host.folder.sandboxes / spec.name)

        def lay_out() -> None:
            vm.begin_run()
            if disk:
                copy_live(disk, vm.home.disk)
            else:
                self._host.disks.create(vm.home.disk, spec.disk_mb, root_id=0)

        try:
            await run_on(self._host.restorers, lay_out, "start a sandbox")
            await self._launch(vm, spec, kernel, memory)
            if not trial:
                await self._run(vm, memory is not None, insist=False, keep_as=keep_as)
        except Exception:
            await vm.destroy()
            raise
        return vm

    async def _launch(self, vm: Vm, spec: MachineSpec, kernel: Kernel, memory: Path | None) -> None:
        """Nothing in the guest runs yet."""
        hardware = qemu.Hardware(spec.size, self._emulated, bool(spec.volumes))
        volumes = tuple(Volume(each.path, each.read_only) for each in spec.volumes)

        def start() -> None:
            if memory:
                _require_fit(state.check(memory), hardware)
            vm.home.kit.unlink(missing_ok=True)
            os.link(memory / state.KIT if memory else kernel.kit, vm.home.kit)
            vm.record_plan(Plan(hardware, volumes))
            with its:
                launch.launch(
                    self._host, vm, spec, kernel, stderr, its.fileno() if memory else None
                )

        with ExitStack() as stack:
            stderr = stack.enter_context(launch.stderr())
            ours, its = map(stack.enter_context, socket.socketpair())
            try:
                await asyncio.get_running_loop().run_in_executor(self._host.starters, start)
                vm.attach()
                await vm.monitor.status()
                if memory:
                    await state.load(vm.monitor, ours, memory, self._host.restorers)
            except (OSError, SetupError) as error:
                why = launch.complaint(stderr) or str(error)
                if memory:
                    raise RestoreFailed(why) from error
                raise _cannot_start(why, "initialize kvm" in why) from error

    async def _run(
        self, vm: Vm, restored: bool, *, insist: bool, keep_as: Key | None = None
    ) -> None:
        try:
            vm.home.stilled.touch()
            vm.home.qemu_pid.rename(vm.home.pid_file)
            if not restored:
                await vm.boot(_EMULATED_BOOT_SECONDS if self._emulated else _BOOT_SECONDS)
            if keep_as:
                await self._keep_booted(vm, keep_as)
            await vm.thaw(insist)
        except OSError as error:
            why = str(error) if vm.alive else await vm.wait()
            raise _cannot_start(why, why == endings.KVM_FAILED) from error

    async def _keep_booted(self, vm: Vm, key: Key) -> None:
        if shutil.disk_usage(vm.home.path).free - vm.saved_memory_bytes() < self._floor:
            return
        folder = self._booted.draft()
        try:
            await self.save(vm, folder, memory=True)
            await self._booted.keep(key, folder)
        except OSError as error:
            log.warning("a booted microVM could not be saved: %s", error)
            await asyncio.to_thread(shutil.rmtree, folder)

    async def rehearse(self, spec: MachineSpec, saved: Path) -> None:
        await self._rehearse(spec, saved / VmHome.DISK, saved / MEMORY)

    async def _rehearse(self, spec: MachineSpec, disk: Path, memory: Path) -> None:
        try:
            vm = await self._start(spec, disk, memory, trial=True)
        except WrongState as error:
            raise WrongState(f"a trial showed that it could not be restored: {error}") from error
        await vm.destroy()

    async def wake(self, machine: Machine, spec: MachineSpec) -> None:
        vm, kernel = _ours(machine), await self._prepare(spec)
        restoring = vm.hibernated

        def lay_out() -> None:
            vm.home = vm.home.for_next_run(spec.name)
            vm.begin_run()
            if restoring:
                vm.home.begin_waking()

        await vm.stop()
        try:
            await run_on(self._host.restorers, lay_out, "start the sandbox again")
            await self._launch(vm, spec, kernel, vm.home.waking if restoring else None)
            try:
                await self._run(vm, restoring, insist=True)
            except Unavailable:
                # Its saved memory is spent, so one that is only slow must be kept. `thaw` goes on.
                if not (restoring and vm.alive and vm.home.pid_file.exists()):
                    raise
        except Exception:
            await vm.stop()
            await vm.end_waking(may_have_run=vm.home.pid_file.exists())
            raise
        await vm.end_waking(may_have_run=True)

    async def save(self, machine: Machine, target: Path, memory: bool) -> None:
        vm = _ours(machine)
        await vm.flush()
        if memory:
            await vm.save_memory(target / MEMORY)
        await asyncio.get_running_loop().run_in_executor(
            self._host.savers, copy_live, vm.home.disk, target / VmHome.DISK
        )

    async def hibernate(self, machine: Machine, trial: MachineSpec | None) -> None:
        vm = _ours(machine)
        await vm.swept()
        try:
            await vm.save_memory(vm.home.draft)
            await asyncio.to_thread(vm.home.make_durable)
            if trial:
                await self._rehearse(trial, vm.home.disk, vm.home.draft)
            await asyncio.to_thread(vm.home.keep_draft)
        finally:
            await vm.swept()
        vm.hibernated = True
        await vm.stop()

    async def export(self, machine: Machine, export: Export) -> bool:
        vm = _ours(machine)
        archive = vm.home.path / "changes.tar"
        try:
            await vm.init.freeze()
            await vm.init.export(archive, export.omit, export.max_bytes)
        except OSError as error:
            raise WrongState(f"its changes could not be read: {error}") from error
        await uncancelled(vm.stop())
        with suppress(OSError):
            await asyncio.to_thread(os.truncate, vm.home.disk, 0)  # room for the layer
        changed: bool = await workers.run(
            workers.LAYERS,
            "unpack_a_difference",
            archive=archive,
            stubs=export.stubs,
            target=workers.Output(export.target),
            max_bytes=export.max_bytes,
        )
        return changed

    async def release(self, layers: Collection[Path]) -> None:
        await self._booted.release(layers)


def _ours(machine: Machine) -> Vm:
    assert isinstance(machine, Vm)
    return machine


def _require_fit(saved: qemu.Hardware, wanted: qemu.Hardware) -> None:
    if saved.size != wanted.size:
        raise WrongState(
            f"a microVM's saved memory fits only the size that it had ({saved.size.cpus} CPUs, "
            f"{saved.size.memory_mb} MiB)"
        )
    if saved.emulated != wanted.emulated:
        raise OSError(f"it was saved with vm_emulation {'on' if saved.emulated else 'off'}")


def _cannot_start(why: str, is_kvms_fault: bool) -> Unsupported | Unavailable:
    if is_kvms_fault:
        return Unsupported(f"this host cannot run microVMs: {why}. {_NO_KVM}")
    return Unavailable(f"the host could not start a microVM: {why}")
