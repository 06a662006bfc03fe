"""Booting machines, and keeping some booted ahead of need.

The pool's places go to the builds and runtimes that were asked for last, one for each create.
"""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from sandlot.server.errors import NotFound, SandlotError, WrongState
from sandlot.server.isolation import Isolation
from sandlot.server.model import Build, Shape, Size, System
from sandlot.server.network import Screen
from sandlot.server.runtime import Machine, MountSpec
from sandlot.server.sandboxes import services
from sandlot.server.sandboxes.console import Console
from sandlot.server.sandboxes.machines import FIRST_GENERATION, Machines, machine_name, new_id
from sandlot.server.settings import Settings
from sandlot.server.tasks import uncancelled

# A new sandbox's first command comes within this time, and should not share a CPU with runc.
_REFILL_DELAY = 0.03
_RETRY_DELAY = 5

Key = tuple[str, Isolation]

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Booted:
    """A machine in which nothing has run but the agent and its template's service."""

    sandbox_id: str
    machine: Machine
    system: System
    is_up: bool  # false while its service is yet to be started

    @property
    def key(self) -> Key:
        return self.system.build.id, self.system.isolation


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    build: Build
    isolation: Isolation
    team_id: str | None  # who wanted it

    @property
    def key(self) -> Key:
        return self.build.id, self.isolation


class Pool:
    def __init__(self, settings: Settings, machines: Machines, screen: Screen) -> None:
        self._settings = settings
        self._machines = machines
        self._screen = screen  # whose way out nothing serves until the machine is claimed
        self._ready: list[Booted] = []  # those that have a service are frozen
        self._demand: deque[Kind] = deque(maxlen=settings.pool_size)
        self._rising: dict[Key, asyncio.Task[None]] = {}  # a service being started
        self._not_before: dict[Key, float] = {}
        self._cold_starts = 0
        self._wanted = asyncio.Event()
        self._closing = False

    def size_of(self, shape: Shape) -> Size:
        cpus = min(shape.cpus or self._settings.default_cpus, self._machines.runtime.cpus)
        size = Size(cpus, shape.memory_mb or self._settings.default_memory_mb)
        return Size(
            min(size.cpus, shape.max_cpus or size.cpus),
            min(size.memory_mb, shape.max_memory_mb or size.memory_mb),
        )

    def disk_of(self, shape: Shape) -> int:
        """ext4 keeps some of a disk for itself."""
        wanted = (shape.free_disk_mb or 0) * 11 // 10
        return max(self._settings.disk_mb, -(-wanted // 1024) * 1024)

    def expect(self, kind: Kind, places: int = 1) -> None:
        self._demand += [kind] * places
        self._wanted.set()

    def keep_only(self, is_live: Callable[[Build], bool], otherwise: Kind) -> None:
        """Gives the places of builds that are gone to another."""
        for index, kind in enumerate(self._demand):
            if not is_live(kind.build):
                self._demand[index] = otherwise
                self._wanted.set()

    def usual(self, team_id: str | None, build: Build) -> Kind:
        return Kind(build, self._machines.isolating.usual(team_id, build.shape), team_id)

    def systems(self) -> list[System]:
        return [each.system for each in self._ready]

    async def take(self, kind: Kind, size: Size) -> Booted:
        """A machine that is the caller's to destroy. Must not be cancelled."""
        booted = await self._claim(kind, size)
        if booted is None:
            self._cold_starts += 1
            try:
                booted = await self._restore(kind, size) or await self.boot(new_id(), kind, size)
            finally:
                self._cold_starts -= 1
                self._wanted.set()
        self.expect(kind)
        return booted

    async def _claim(self, kind: Kind, size: Size) -> Booted | None:
        is_usual = size == self.size_of(kind.build.shape)

        def fits(booted: Booted) -> bool:
            return booted.key == kind.key and (is_usual or booted.machine.resizable)

        while booted := next(filter(fits, self._ready), None):
            self._ready.remove(booted)
            try:
                if booted.machine.alive:
                    if kind.build.service:
                        await booted.machine.thaw()
                    await booted.machine.resize(size)
                    return booted
            except (OSError, WrongState) as error:
                log.warning("a pooled machine could not be resized: %s", error)
            await self._machines.discard(booted.machine)
        return None

    async def boot(
        self, sandbox_id: str, kind: Kind, size: Size, volumes: tuple[MountSpec, ...] = ()
    ) -> Booted:
        """Afresh. The machine is the caller's to destroy. Must not be cancelled."""
        build = kind.build
        system = await self._machines.parts.system(build, self.disk_of(build.shape), kind.isolation)
        name = machine_name(sandbox_id, FIRST_GENERATION)
        spec = self._machines.spec(name, system, size, self._screen, volumes)
        return Booted(sandbox_id, await self._machines.start(spec), system, not build.service)

    async def _restore(self, kind: Kind, size: Size) -> Booted | None:
        build, sandbox_id = kind.build, new_id()
        if not (saved := build.saved) or saved.isolation is not kind.isolation:
            return None
        system = System(build, saved.agent, saved.trust, saved.disk_mb, saved.isolation)
        name = machine_name(sandbox_id, FIRST_GENERATION)
        spec = self._machines.spec(name, system, size, self._screen)
        folder, shelf = self._machines.parts.services / build.id, self._machines.parts.shelf
        try:
            if shelf and saved.archive:
                await shelf.fetch_folder(saved.archive, folder)
            machine = await self._machines.start(spec, folder)
        except SandlotError as error:
            log.warning("the service of %s must start afresh: %s", build.template_name, error)
            return None
        return Booted(sandbox_id, machine, system, is_up=True)

    async def keep_warm(self, has_room: Callable[[], bool]) -> None:
        """Refills until `close`, and then removes what is left."""
        try:
            while not self._closing:
                self._wanted.clear()
                # Callers who are waiting for a machine get the CPUs first.
                if not self._cold_starts and await self._adjust(has_room):
                    continue
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), _RETRY_DELAY)
                await asyncio.sleep(_REFILL_DELAY)
        finally:
            for task in self._rising.values():
                task.cancel()
            await asyncio.gather(*self._rising.values(), return_exceptions=True)
            await asyncio.gather(*(booted.machine.destroy() for booted in self._ready))

    async def _adjust(self, has_room: Callable[[], bool]) -> bool:
        """Removes or adds one machine, if there is reason to."""
        for index, wanted in enumerate(self._demand):
            with suppress(NotFound):  # its team has gone, or else may have come to require VMs
                if wanted.isolation is Isolation.CONTAINER:
                    self._demand[index] = self.usual(wanted.team_id, wanted.build)
        lacking = Counter(kind.key for kind in self._demand)
        for key, task in self._rising.items():
            if not (lacking[key] or task.cancelling()):
                task.cancel()
        for booted in reversed(self._ready):
            lacking[booted.key] -= 1
            if lacking[booted.key] < 0:
                self._ready.remove(booted)
                await self._machines.discard(booted.machine)
                return True
        now = time.monotonic()
        self._not_before = {key: when for key, when in self._not_before.items() if when > now}
        busy = self._rising.keys() | self._not_before.keys()
        kind = next((x for x in self._demand if lacking[x.key] > 0 and x.key not in busy), None)
        if kind is None or not has_room():
            return False
        if kind.build.service:
            self._rising[kind.key] = task = asyncio.create_task(self._add(kind))
            task.add_done_callback(lambda _: self._rising.pop(kind.key))
            task.add_done_callback(lambda _: self._wanted.set())
        else:
            await self._add(kind)
        return True

    async def _add(self, kind: Kind) -> None:
        build = kind.build
        size, began = self.size_of(build.shape), time.monotonic()

        async def boot() -> None:
            made.append(await self._restore(kind, size) or await self.boot(new_id(), kind, size))

        made: list[Booted] = []
        try:
            await uncancelled(boot())
            if not made[0].is_up:
                console = Console(made[0].machine, size.memory_mb, made[0].system.disk_mb)
                await services.bring_up(console, build)
            if build.service:
                await made[0].machine.freeze()
            self._ready.append(replace(made.pop(), is_up=True))
        except (SandlotError, OSError) as error:
            why = str(error).partition("\n")[0]  # the rest is the guest's output
            log.warning("cannot refill the pool with %s: %s", build.template_name, why)
            spent = time.monotonic() - began
            self._not_before[kind.key] = time.monotonic() + max(_RETRY_DELAY, 10 * spent)
        finally:
            if made:
                await uncancelled(self._machines.discard(made[0].machine))

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
