"""The sandbox in which a step runs. It has no row, so a restart removes it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from sandlot.server.builds.job import Job
from sandlot.server.errors import CommandFailed, LimitReached
from sandlot.server.model import Size, System
from sandlot.server.network import EgressPolicy
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes.machines import FIRST_GENERATION, machine_name, new_id
from sandlot.server.tasks import uncancelled

_RETRY_SECONDS = 1
_REFUSALS_SHOWN = 5


@asynccontextmanager
async def started(job: Job, system: System, size: Size, for_layer: bool) -> AsyncIterator[Machine]:
    tools, holder = job.tools, new_id()
    screen = tools.networking.policy(EgressPolicy(), True).screen
    spec = tools.machines.spec(machine_name(holder, FIRST_GENERATION), system, size, screen)
    stack = AsyncExitStack()

    async def start() -> Machine:
        machine = await tools.machines.start(replace(spec, for_layer=for_layer))
        stack.push_async_callback(tools.machines.discard, machine)
        return machine

    try:
        await _admit(job, holder, size)
        stack.callback(tools.capacity.release, holder)
        yield await uncancelled(start())
    finally:
        await uncancelled(stack.aclose())


async def _admit(job: Job, holder: str, size: Size) -> None:
    said = False
    while True:
        try:
            return job.tools.capacity.admit(holder, size)
        except LimitReached as error:
            if not said:
                job.log.note(f"waiting, because {error}", "warn")
            said = True
            await asyncio.sleep(_RETRY_SECONDS)


@asynccontextmanager
async def connected(job: Job, machine: Machine, internet: bool = True) -> AsyncIterator[None]:
    """If a command fails meanwhile, the log says what it could not reach."""
    networking = job.tools.networking
    policy = networking.policy(EgressPolicy(), internet)
    async with networking.lent(machine, policy, job.team_id or "") as egress:
        try:
            yield
        except CommandFailed:
            refused = {x.name or x.address: x.reason for x in egress.entries if x.reason}
            for where, why in list(refused.items())[-_REFUSALS_SHOWN:]:
                job.log.note(f"it could not reach {where}: {why}", "warn")
            raise
