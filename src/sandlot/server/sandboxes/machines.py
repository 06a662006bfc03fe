"""What a sandbox's machine is made from, and how it is named."""

import asyncio
import secrets
import socket
import string
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sandlot.server.agent.channel import Agent
from sandlot.server.agent.wire import AgentError, Frame, MalformedReply
from sandlot.server.blobs import Blobs
from sandlot.server.errors import SandlotError, Unavailable
from sandlot.server.folder import DataFolder
from sandlot.server.isolation import Isolation
from sandlot.server.model import Build, Mount, Saved, Size, Snapshot, System
from sandlot.server.network import Screen
from sandlot.server.runtime import Machine, MachineSpec, MountSpec, Runtime
from sandlot.server.runtime.runtimes import Runtimes
from sandlot.server.sandboxes.isolating import Isolating
from sandlot.server.settings import Settings
from sandlot.server.shelf import Shelf
from sandlot.server.templates import kernel_package
from sandlot.server.templates.trust import Trust
from sandlot.server.volumes import Volumes

ID_LENGTH = 20
FIRST_GENERATION = 1
_BOOT_SECONDS = 30


def open_runtime(folder: DataFolder, settings: Settings) -> Runtimes:
    """The caller closes it."""
    return Runtimes(folder, settings, partial(kernel_package.fetch, settings.debian_mirror))


def new_id() -> str:
    alphabet = string.ascii_lowercase + string.digits
    return "".join(secrets.choice(alphabet) for _ in range(ID_LENGTH))


def machine_name(sandbox_id: str, generation: int) -> str:
    return f"{sandbox_id}-{generation}"


def identify(machine: Machine) -> tuple[str, int]:
    """Its sandbox's id, and its generation."""
    sandbox_id, _, generation = machine.name.partition("-")
    return sandbox_id, int(generation) if generation.isdecimal() else 0


@dataclass(frozen=True, slots=True)
class Parts:
    """Where the files that a `System` names are kept."""

    layers: Blobs
    agents: Blobs
    trust: Trust
    services: Path  # has a folder for each build whose memory is saved
    agent: str  # what a machine gets that boots now
    shelf: Shelf | None = None  # in a cluster

    async def share(self, system: System | Saved) -> None:
        """So that any node can run what is saved from it. A build has shared its own layers."""
        if self.shelf:
            trust = [self.trust.blobs.path(system.trust)] if system.trust else []
            await self.shelf.put_all([self.agents.path(system.agent), *trust])

    async def gather(self, files: Iterable[Path]) -> None:
        """Fetches those that another node made."""
        if self.shelf:
            for file in files:
                await self.shelf.fetch(file)

    async def system(self, build: Build, disk_mb: int, isolation: Isolation) -> System:
        """For a machine that has a new disk."""
        trust = await self.trust.layer(build.authorities)
        return System(build, self.agent, trust, disk_mb, isolation)

    def stack(self, system: System) -> tuple[Path, ...]:
        trust = [self.trust.blobs.path(system.trust)] if system.trust else []
        return *map(self.layers.path, system.build.layers), *trust

    def keep_only(self, systems: Collection[System | Saved]) -> None:
        self.agents.keep_only({self.agent, *(each.agent for each in systems)})
        self.trust.keep_only([each.trust for each in systems if each.trust])


class Machines:
    def __init__(
        self,
        runtime: Runtime,
        isolating: Isolating,
        parts: Parts,
        volumes: Volumes,
        homes: Path,
        max_processes: int,
    ) -> None:
        self.runtime = runtime
        self.isolating = isolating
        self.parts = parts
        self.volumes = volumes
        self.homes = homes  # has a folder for each, by its name
        self.strays: list[Machine] = []  # that belong to no sandbox, and are yet to be removed
        self._max_processes = max_processes

    def hold(
        self, team_id: str, sandbox_id: str, mounts: Collection[Mount]
    ) -> tuple[MountSpec, ...]:
        """Keeps these volumes from being deleted, until `volumes.release`."""
        volumes = self.volumes
        return tuple(
            MountSpec(
                volumes.image(volumes.hold(team_id, x.volume, sandbox_id).id), x.path, x.read_only
            )
            for x in mounts
        )

    def system_of(self, snapshot: Snapshot) -> System:
        """Only saved memory needs the agent that it was saved with."""
        system = snapshot.system
        return system if snapshot.memory else replace(system, agent=self.parts.agent)

    def spec(
        self,
        name: str,
        system: System,
        size: Size,
        screen: Screen,
        mounts: tuple[MountSpec, ...] = (),
    ) -> MachineSpec:
        layers, agent = self.parts.stack(system), self.parts.agents.path(system.agent)
        return MachineSpec(
            name,
            layers,
            agent,
            size,
            system.disk_mb,
            self._max_processes,
            screen,
            mounts,
            isolation=system.isolation,
        )

    async def prepare(self, spec: MachineSpec) -> None:
        """In a cluster, gets this node all that the spec names."""
        await self.parts.gather([*spec.layers, spec.agent])
        for volume in spec.volumes:
            await self.volumes.take(volume.image.stem)

    async def start(self, spec: MachineSpec, saved: Path | None = None) -> Machine:
        """A machine that answers, and is the caller's to discard. Must not be cancelled."""
        await self.prepare(spec)
        machine = await self.runtime.start(spec, saved)
        try:
            await greet(machine)
        except BaseException:
            await self.discard(machine)
            raise
        return machine

    def host_disk_bytes(self, machine: Machine, team_id: str, mounts: Collection[Mount]) -> int:
        """Of all that it can write to. Blocks briefly."""
        volumes = (self.volumes.get(team_id, x.volume) for x in mounts if not x.read_only)
        return machine.host_disk_bytes() + sum(self.volumes.host_disk_bytes(x.id) for x in volumes)

    async def discard(self, machine: Machine) -> None:
        try:
            await machine.destroy()
        except OSError:
            self.strays.append(machine)


async def greet(machine: Machine, seconds: float = _BOOT_SECONDS) -> None:
    """Waits until a machine's agent answers."""

    async def explain(error: OSError) -> SandlotError:
        return Unavailable(f"the host could not start a sandbox: its agent failed ({error})")

    async def dial() -> socket.socket:
        while True:
            try:
                return await machine.dial_agent()
            except ConnectionRefusedError:  # it is not listening yet
                await asyncio.sleep(0.001)

    try:
        await asyncio.wait_for(Agent(dial, explain).call(Frame.HELLO), seconds)
    except TimeoutError:
        raise Unavailable("the host could not start a sandbox: its agent is silent") from None
    except (AgentError, MalformedReply):  # a VM's root can answer in its place
        raise Unavailable("the host could not start a sandbox: its agent is broken") from None
