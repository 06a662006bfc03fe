"""Keeps sandboxes from filling the host's disk.

Disks are sparse, so together they promise more than the host has. If it filled, guests' writes
would seem to succeed and be lost. Below a floor, a sandbox whose disks keep growing is frozen.
"""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress

from sandlot.server.errors import NotFound
from sandlot.server.model import MIB
from sandlot.server.sandboxes.machines import Machines
from sandlot.server.sandboxes.sandbox import Sandbox

_ALLOWANCE = 8 * MIB  # enough for a shell's history and logs
_THAW_MARGIN = 1.1

log = logging.getLogger(__name__)


class DiskGuard:
    def __init__(self, floor_mb: int, machines: Machines) -> None:
        self._machines = machines
        self._floor_mb = floor_mb
        self._sizes_at_floor: dict[str, int] | None = None

    async def check(self, free_mb: int, sandboxes: Collection[Sandbox]) -> None:
        if free_mb >= self._floor_mb:
            self._sizes_at_floor = None
            if free_mb >= self._floor_mb * _THAW_MARGIN:
                await asyncio.gather(*(_set_frozen(x, False) for x in sandboxes if x.frozen))
            return
        if self._sizes_at_floor is None:
            log.warning("the disk has %d MiB free: refusing creates, freezing writers", free_mb)
            self._sizes_at_floor = {}

        allowance = min(_ALLOWANCE, self._floor_mb * MIB // (2 * len(sandboxes) + 1))
        writers = [
            sandbox
            for sandbox, size in await asyncio.to_thread(_sizes, self._machines, sandboxes)
            if size > self._sizes_at_floor.setdefault(sandbox.id, size) + allowance
        ]
        # At once, since a VM may take its time.
        await asyncio.gather(*(_set_frozen(each, True) for each in writers))


def _sizes(machines: Machines, sandboxes: Collection[Sandbox]) -> list[tuple[Sandbox, int]]:
    sizes = []
    for sandbox in sandboxes:
        with suppress(OSError, NotFound):  # removed meanwhile
            size = machines.host_disk_bytes(sandbox.machine, sandbox.team_id, sandbox.record.mounts)
            sizes.append((sandbox, size))
    return sizes


async def _set_frozen(sandbox: Sandbox, frozen: bool) -> None:
    # One that is changing may be so for minutes, and the next check comes soon.
    if sandbox.frozen == frozen or sandbox.changing.locked():
        return
    async with sandbox.changing:  # a freeze must not land in the middle of a teardown
        if sandbox.end_reason or sandbox.paused:
            return
        try:
            await (sandbox.machine.freeze() if frozen else sandbox.machine.thaw())
        except OSError as error:  # the next check tries again
            log.error("cannot freeze or thaw sandbox %s: %s", sandbox.id, error)
            with suppress(OSError):  # a VM that spurns a thaw runs all the same
                sandbox.frozen &= sandbox.machine.frozen
            return
        sandbox.frozen = frozen
    if frozen:
        sandbox.log("warn", "frozen: it was writing while the host's disk is nearly full")
    else:
        sandbox.log("info", "thawed: the host's disk has room again")
