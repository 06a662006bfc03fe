"""Giving a running sandbox another size: its row, its machine and the host's accounts together."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress

from sandlot.server.errors import WrongState
from sandlot.server.model import Size, now
from sandlot.server.sandboxes import states
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.store import Store

log = logging.getLogger(__name__)


async def resize(sandbox: Sandbox, size: Size, store: Store, capacity: Capacity) -> None:
    """The caller holds `sandbox.changing`, and has checked the size. Must not be cancelled.

    The machine never has more memory than the row says. After a crash between the two, the next
    server then only has to add memory, which the guest cannot prevent.
    """
    before = sandbox.record.size
    if not sandbox.machine.resizable:  # it refuses, and no row or event should say otherwise
        await sandbox.machine.resize(size)

    async def set_row(to: Size) -> None:
        sandbox.record = await store.run(states.set_size, sandbox.record, to)
        capacity.hold(sandbox.id, to)

    async with AsyncExitStack() as undo:
        if size.memory_mb < before.memory_mb:
            undo.push_async_callback(match_row, sandbox)
            await sandbox.machine.resize(size)
            await set_row(size)
        else:
            with capacity.reserved(size.memory_mb - before.memory_mb):
                await set_row(size)
            undo.push_async_callback(match_row, sandbox)
            undo.push_async_callback(set_row, before)
            await sandbox.machine.resize(size)
        undo.pop_all()

    if size != before:
        sandbox.log("info", f"resized to {size.cpus} CPUs, {size.memory_mb} MiB")
        with suppress(OSError):
            usage = await asyncio.to_thread(sandbox.machine.usage)
            sandbox.metrics.add(now(), usage, size)


async def match_row(sandbox: Sandbox) -> None:
    """Costs nothing if the machine has the row's size already."""
    try:
        await sandbox.machine.resize(sandbox.record.size)
    except (OSError, WrongState) as error:
        if sandbox.machine.alive:
            log.error("sandbox %s does not have the size that its row says: %s", sandbox.id, error)
