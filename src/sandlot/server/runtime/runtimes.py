"""Both runtimes as one: each call goes to the one that its spec asks for, or its machine has."""

import asyncio
from collections.abc import Callable, Collection
from pathlib import Path

from sandlot.server.folder import DataFolder
from sandlot.server.isolation import Isolation
from sandlot.server.runtime import Export, Machine, MachineSpec, runc
from sandlot.server.runtime.container import ContainerRuntime
from sandlot.server.runtime.container.machine import Container
from sandlot.server.runtime.host import Host
from sandlot.server.runtime.microvm import VmRuntime
from sandlot.server.runtime.microvm.machine import Vm, VmHome
from sandlot.server.settings import Settings


class Runtimes:
    def __init__(
        self, folder: DataFolder, settings: Settings, fetch_kernel: Callable[[Path], Path]
    ) -> None:
        """`fetch_kernel` puts a kernel's package into an empty folder. It blocks."""
        self._host = Host(folder, settings.cgroup_parent)
        self._containers = ContainerRuntime(self._host, settings.criu)
        self._vms = VmRuntime(self._host, settings, fetch_kernel)

    def close(self) -> None:
        """Running machines are left as they are."""
        self._containers.close()
        self._vms.close()
        self._host.close()

    @property
    def cpus(self) -> int:
        return self._host.cpus

    def _for(self, isolation: Isolation) -> ContainerRuntime | VmRuntime:
        return self._vms if isolation is Isolation.MICROVM else self._containers

    def _of(self, machine: Machine) -> ContainerRuntime | VmRuntime:
        return self._vms if isinstance(machine, Vm) else self._containers

    def require(self, isolation: Isolation) -> None:
        if isolation is Isolation.MICROVM:
            self._vms.require()

    async def prepare(self, isolation: Isolation) -> None:
        if isolation is Isolation.MICROVM:
            await self._vms.kernel()

    def memory_saver(self, isolation: Isolation) -> str | None:
        return None if isolation is Isolation.MICROVM else self._containers.memory_saver()

    async def start(self, spec: MachineSpec, saved: Path | None = None) -> Machine:
        return await self._for(spec.isolation).start(spec, saved)

    async def save(self, machine: Machine, target: Path, memory: bool) -> None:
        await self._of(machine).save(machine, target, memory)

    async def rehearse(self, spec: MachineSpec, saved: Path) -> None:
        await self._for(spec.isolation).rehearse(spec, saved)

    async def hibernate(self, machine: Machine, trial: MachineSpec | None) -> None:
        await self._of(machine).hibernate(machine, trial)

    async def wake(self, machine: Machine, spec: MachineSpec) -> None:
        await self._for(spec.isolation).wake(machine, spec)

    async def export(self, machine: Machine, export: Export) -> bool:
        return await self._of(machine).export(machine, export)

    async def release(self, layers: Collection[Path]) -> None:
        await self._containers.release(layers)
        await self._vms.release(layers)

    async def find(self, name: str) -> Container | Vm:
        path = self._host.folder.sandboxes / name
        machine = (self._vms if VmHome.is_at(path) else self._containers).at(path)
        await machine.recover()
        return machine

    async def recover(self) -> list[Container | Vm]:
        folder = self._host.folder.sandboxes
        await asyncio.to_thread(runc.outwait, folder)
        return [await self.find(path.name) for path in folder.iterdir()]
