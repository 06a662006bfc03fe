"""Booting machines, and keeping some booted ahead of need."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from sandlot.server.errors import SandlotError
from sandlot.server.model import Build, Size, System
from sandlot.server.network import Screen
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes.machines import FIRST_GENERATION, Machines, machine_name, new_id
from sandlot.server.settings import Settings

# A new sandbox's first command comes within this time, and should not share a CPU with runc.
_REFILL_DELAY = 0.03
_RETRY_DELAY = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Booted:
    """A machine in which nothing has run but the agent."""

    sandbox_id: str
    machine: Machine


class Pool:
    def __init__(self, settings: Settings, machines: Machines, screen: Screen) -> None:
        self.default_size = Size(
            min(settings.default_cpus, machines.runtime.cpus), settings.default_memory_mb
        )
        self._settings = settings
        self._machines = machines
        self._screen = screen  # whose way out nothing serves until the machine is claimed
        self._ready: dict[str, deque[Booted]] = {}
        self._cold_starts = 0
        self._wanted = asyncio.Event()
        self._closing = False

    def system(self, build: Build) -> System:
        """Of the machines that `take` gives."""
        parts = self._machines.parts
        return System(build, parts.agent, parts.trust, self._settings.disk_mb)

    async def take(self, build: Build, size: Size) -> Booted:
        """A machine that is the caller's to destroy. Must not be cancelled."""
        ready = self._ready.get(build.id)
        try:
            while ready:
                booted = ready.popleft()
                try:
                    if booted.machine.alive:
                        await booted.machine.resize(size)
                        return booted
                except OSError as error:
                    log.warning("a pooled machine could not be resized: %s", error)
                await booted.machine.destroy()
            self._cold_starts += 1
            try:
                return await self._boot(build, size)
            finally:
                self._cold_starts -= 1
        finally:
            self._wanted.set()

    async def _boot(self, build: Build, size: Size) -> Booted:
        sandbox_id = new_id()
        name = machine_name(sandbox_id, FIRST_GENERATION)
        spec = self._machines.spec(name, self.system(build), size, self._screen)
        return Booted(sandbox_id, await self._machines.start(spec))

    async def keep_warm(self, build: Build, has_room: Callable[[], bool]) -> None:
        """Refills until `close`, and then removes what is left."""
        ready = self._ready[build.id] = deque()
        try:
            while not self._closing:
                self._wanted.clear()
                delay = None
                # Callers who are waiting for a machine get the CPUs first.
                if len(ready) < self._settings.pool_size and not self._cold_starts:
                    delay = _RETRY_DELAY
                    try:
                        if has_room():
                            ready.append(await self._boot(build, self.default_size))
                            continue
                    except (SandlotError, OSError) as error:
                        log.warning("cannot refill the pool: %s", error)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), delay)
                await asyncio.sleep(_REFILL_DELAY)
        finally:
            del self._ready[build.id]
            await asyncio.gather(*(booted.machine.destroy() for booted in ready))

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
