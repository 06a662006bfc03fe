"""Brings the host into line with the database: at start, and from then on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from sandlot.server.errors import Unavailable
from sandlot.server.model import SECOND, now
from sandlot.server.runtime import Machine, Runtime, Usage
from sandlot.server.sandboxes import metrics, states
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.disk_guard import DiskGuard
from sandlot.server.sandboxes.fleet import NODE, TIMED_OUT, Fleet
from sandlot.server.sandboxes.pool import machine_name
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.store import Store
from sandlot.server.store import sandboxes as rows

_ENDED_KEPT = 3600 * SECOND
_LOST = "its files were removed from the host, outside Sandlot"

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(
        self, fleet: Fleet, store: Store, runtime: Runtime, capacity: Capacity, guard: DiskGuard
    ) -> None:
        self._fleet = fleet
        self._store = store
        self._runtime = runtime
        self._capacity = capacity
        self._guard = guard
        self._strays: list[Machine] = []
        self._ends_erased = 0

    async def recover(self) -> None:
        """Adopts what is alive, finishes what was ending, and removes the rest."""
        machines = {machine.name: machine for machine in await self._runtime.recover()}
        for record in await self._store.run(rows.unended, NODE):
            machine = machines.pop(machine_name(record.id, record.generation), None)
            if machine is None:
                await self._store.run(states.finish, record, record.end_reason or _LOST)
                continue
            with suppress(OSError):
                await machine.thaw()  # the disk guard freezes it again if it still must
            await self._fleet.adopt(record, machine)
        self._strays = list(machines.values())
        await self._expire()
        await self._remove_strays()
        if self._fleet.sandboxes:
            log.info("found %d sandboxes from before", len(self._fleet.sandboxes))

    async def run(self) -> None:
        await asyncio.gather(
            _every(0.25, self._expire),
            _every(0.25, self._guard_disk),
            _every(1, self._fleet.journal.flush),
            _every(metrics.INTERVAL / SECOND, self._sample),
            _every(5, self._tidy),
        )

    async def _expire(self) -> None:
        time = now()
        for sandbox in self._fleet.sandboxes.values():
            # One that is changing may be about to have a later end.
            if sandbox.record.end_at <= time and not (
                sandbox.end_reason or sandbox.changing.locked()
            ):
                self._fleet.end(sandbox, TIMED_OUT)

    async def _guard_disk(self) -> None:
        await self._guard.check(self._capacity.free_disk_mb(), list(self._fleet.sandboxes.values()))

    async def _sample(self) -> None:
        sandboxes = list(self._fleet.sandboxes.values())
        for sandbox, time, usage in await asyncio.to_thread(_measure, sandboxes):
            sandbox.metrics.add(time, usage, sandbox.record.size)

    async def _remove_strays(self) -> None:
        async def remove(machine: Machine) -> None:
            try:
                await machine.destroy()
                self._strays.remove(machine)
            except OSError as error:
                log.error("%s is not yet removed: %r", machine.name, error)

        await asyncio.gather(*map(remove, self._strays))

    async def _tidy(self) -> None:
        for sandbox in self._fleet.sandboxes.values():
            if sandbox.end_reason:
                self._fleet.end(sandbox, sandbox.end_reason)
        await self._remove_strays()
        await self._store.run(rows.delete_ended, now() - _ENDED_KEPT)
        if (ends := self._fleet.ended_count) != self._ends_erased:
            await asyncio.to_thread(self._store.checkpoint)  # its log still holds their variables
            self._ends_erased = ends


def _measure(sandboxes: Collection[Sandbox]) -> list[tuple[Sandbox, int, Usage]]:
    measured = []
    for sandbox in sandboxes:
        with suppress(OSError):  # it has just died
            measured.append((sandbox, now(), sandbox.machine.usage()))
    return measured


async def _every(seconds: float, duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await duty()
        except (Unavailable, OSError) as error:
            log.error("%s failed: %s", duty.__name__, error)
        except Exception:
            log.exception("%s failed", duty.__name__)
