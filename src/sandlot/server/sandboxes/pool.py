"""Booting machines, and keeping some booted ahead of need."""

import asyncio
import logging
import secrets
import socket
import string
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandlot.server.agent.channel import Agent
from sandlot.server.agent.wire import Frame
from sandlot.server.blobs import Blobs
from sandlot.server.errors import SandlotError, Unavailable
from sandlot.server.model import Build, Size
from sandlot.server.network import Screen, Uplink
from sandlot.server.runtime import Machine, MachineSpec, Runtime
from sandlot.server.settings import Settings

ID_LENGTH = 20
FIRST_GENERATION = 1
_BOOT_SECONDS = 30
# A new sandbox's first command comes within this time, and should not share a CPU with runc.
_REFILL_DELAY = 0.03
_RETRY_DELAY = 5

log = logging.getLogger(__name__)


def machine_name(sandbox_id: str, generation: int) -> str:
    return f"{sandbox_id}-{generation}"


@dataclass(frozen=True, slots=True)
class Booted:
    """A machine in which nothing has run but the agent."""

    sandbox_id: str
    machine: Machine


class Pool:
    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        layers: Blobs,
        agents: Blobs,
        agent: str,
        trusts: Blobs,
        trust: str,
        screen: Screen,
    ) -> None:
        self.agent = agent
        self.trust = trust
        self._trusts = trusts
        self._screen = screen
        self.default_size = Size(
            min(settings.default_cpus, runtime.cpus), settings.default_memory_mb
        )
        self._settings = settings
        self._runtime = runtime
        self._layers = layers
        self._agent_path = agents.path(agent)
        self._ready: dict[str, deque[Booted]] = {}
        self._cold_starts = 0
        self._wanted = asyncio.Event()
        self._closing = False

    def layers(self, build: Build, trust: str | None) -> tuple[Path, ...]:
        return (
            *map(self._layers.path, build.layers),
            *([self._trusts.path(trust)] if trust else []),
        )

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
        alphabet = string.ascii_lowercase + string.digits
        sandbox_id = "".join(secrets.choice(alphabet) for _ in range(ID_LENGTH))
        machine = await self._runtime.start(
            MachineSpec(
                name=machine_name(sandbox_id, FIRST_GENERATION),
                layers=self.layers(build, self.trust),
                agent=self._agent_path,
                size=size,
                disk_mb=self._settings.disk_mb,
                max_processes=self._settings.max_processes,
            )
        )
        try:
            await connect(machine, self._screen)  # which nothing serves until it is claimed
            await greet(machine)
        except BaseException:
            await machine.destroy()
            raise
        return Booted(sandbox_id, machine)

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


async def connect(machine: Machine, screen: Screen) -> Uplink:
    try:
        return await machine.uplink(screen)
    except OSError as error:
        raise Unavailable(f"the host could not set up a sandbox's network: {error}") from error


async def greet(machine: Machine) -> None:
    """Waits until a new machine's agent answers."""

    async def explain(error: OSError) -> SandlotError:
        return Unavailable(f"the host could not start a sandbox: its agent failed ({error})")

    async def dial() -> socket.socket:
        while True:
            try:
                return await machine.dial_agent()
            except ConnectionRefusedError:  # it is not listening yet
                await asyncio.sleep(0.001)

    try:
        await asyncio.wait_for(Agent(dial, explain).call(Frame.HELLO), _BOOT_SECONDS)
    except TimeoutError:
        raise Unavailable("the host could not start a sandbox: its agent is silent") from None
