"""Runs a new build's service once, and saves the sandbox with it up."""

import asyncio
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server.builds import machine
from sandlot.server.builds.job import Job
from sandlot.server.errors import SandlotError
from sandlot.server.folder import bytes_in, publish
from sandlot.server.model import Build, Saved, Size, System
from sandlot.server.network import EgressPolicy
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes import services
from sandlot.server.sandboxes.console import Console
from sandlot.server.sandboxes.machines import greet, machine_name, new_id
from sandlot.server.tasks import uncancelled


async def prove(job: Job, build: Build) -> Saved | None:
    """Raises CommandFailed. None if its memory cannot be saved."""
    tools = job.tools
    size = tools.pool.size_of(build.shape)
    system = await tools.machines.parts.system(
        build, tools.pool.disk_of(build.shape), job.isolation
    )
    job.log.note("starting its service")
    async with machine.started(job, system, size, for_layer=False) as guest:
        async with machine.connected(job, guest):
            console = Console(guest, size.memory_mb, system.disk_mb)
            await services.bring_up(console, build, job.log.output)
        draft = job.scratch / "service"
        try:
            await uncancelled(_save(job, guest, system, size, draft))
        except (OSError, SetupError, SandlotError) as error:
            job.log.note(f"its service will be started for each sandbox, since {error}", "warn")
            return None
    folder = tools.machines.parts.services / build.id
    await uncancelled(asyncio.to_thread(publish, draft, folder))
    job.log.note("saved its memory, with the service up")
    taken = await asyncio.to_thread(bytes_in, folder)
    return Saved(system.agent, system.trust, system.disk_mb, taken, system.isolation)


async def _save(job: Job, guest: Machine, system: System, size: Size, folder: Path) -> None:
    tools = job.tools
    await tools.self_test.require(system.isolation)
    await greet(guest)  # its answer shows that it has seen the others hang up
    await guest.freeze()
    await asyncio.to_thread(folder.mkdir)
    disk = guest.host_disk_bytes() + guest.unwritten_bytes()
    needed = 2 * disk + await asyncio.to_thread(guest.saved_memory_bytes)
    await tools.collector.make_room(needed)
    with tools.capacity.taking_disk(needed):
        await tools.machines.runtime.save(guest, folder, memory=True)
        await guest.stop()
        screen = tools.networking.policy(EgressPolicy(), True).screen
        trial = tools.machines.spec(machine_name(f"trial{new_id()}", 1), system, size, screen)
        await tools.machines.runtime.rehearse(trial, folder)
