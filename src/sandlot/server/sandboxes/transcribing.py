"""Brings transcripts up to date with the commands that ended while nobody listened."""

import asyncio
from contextlib import suppress

from sandlot.server.agent import processes
from sandlot.server.agent.wire import AgentError
from sandlot.server.errors import SandlotError
from sandlot.server.sandboxes import exits
from sandlot.server.sandboxes.sandbox import Sandbox

_SECONDS = 1


async def catch_up(sandbox: Sandbox) -> None:
    if not (recorder := sandbox.recorder):
        return
    await recorder.flush()
    if sandbox.paused or sandbox.end_reason:
        return
    limits = sandbox.record.size.memory_mb, sandbox.record.system.disk_mb
    found = {}
    with suppress(SandlotError, TimeoutError):  # the next round asks again
        async with asyncio.timeout(_SECONDS):
            for pid in list(recorder.unended):
                try:
                    if exit_ := await processes.exit_of(sandbox.agent, pid):
                        found[pid] = exit_
                except AgentError:  # a rollback or a reboot has undone it, or the agent is older
                    recorder.unended.pop(pid, None)
    for pid, exit_ in found.items():
        await recorder.ended(pid, await exits.explain(exit_, sandbox.machine, *limits))
