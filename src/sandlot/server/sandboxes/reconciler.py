"""Brings the host into line with the database: at start, and from then on."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from sandlot.server.model import SECOND, Spent, State, now
from sandlot.server.runtime import Machine, Usage, linux
from sandlot.server.sandboxes import metrics, states, transcribing
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.disk_guard import DiskGuard
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.machines import Machines, identify
from sandlot.server.sandboxes.pausing import Pausing
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.sandboxes.shelved import Shelved
from sandlot.server.sandboxes.states import EXPIRED, LOST, TIMED_OUT
from sandlot.server.store import Store
from sandlot.server.store import sandboxes as rows
from sandlot.server.tasks import every

_ENDED_KEPT = 3600 * SECOND

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(
        self,
        fleet: Fleet,
        controls: Controls,
        pausing: Pausing,
        store: Store,
        machines: Machines,
        capacity: Capacity,
        guard: DiskGuard,
        hibernate_after: float,
    ) -> None:
        self._fleet = fleet
        self._controls = controls
        self._pausing = pausing
        self._store = store
        self._machines = machines
        self._capacity = capacity
        self._guard = guard
        self._hibernate_after = hibernate_after
        self._ends_erased = 0
        self.may_expire: Callable[[], bool] = lambda: True  # not while nobody could prolong one

    async def recover(self) -> None:
        """Adopts what is alive or paused, finishes what was ending, and removes the rest."""
        found: defaultdict[str, dict[int, Machine]] = defaultdict(dict)
        for machine in await self._machines.runtime.recover():
            sandbox_id, generation = identify(machine)
            found[sandbox_id][generation] = machine
        running = []
        for record in await self._store.run(rows.unended, self._store.node):
            # A resume renames its machine before the row says so, and a rollback makes a second.
            if current := [each for each in found[record.id] if each >= record.generation]:
                machine = found[record.id].pop(min(current))
                if record.state is State.RUNNING and machine.alive:
                    running.append((record, machine))
                else:
                    await self._fleet.adopt(record, machine)
            elif record.archive:
                await self._fleet.adopt(record, Shelved.machine(record))
            else:
                await self._store.run(states.finish, record, record.end_reason or LOST, Spent())
        # At once, since a VM may take its time to thaw.
        await asyncio.gather(*(self._fleet.adopt(*each) for each in running))
        self._machines.strays += [machine for each in found.values() for machine in each.values()]
        await self._expire()
        await self._remove_strays()
        if self._fleet.sandboxes:
            log.info("found %d sandboxes from before", len(self._fleet.sandboxes))

    async def run(self) -> None:
        await asyncio.gather(
            every(0.25, self._expire),
            every(0.25, self._guard_disk),
            every(0.25, self._hibernate),
            every(1, self._fleet.journal.flush),
            every(metrics.INTERVAL / SECOND, self._sample),
            every(2, self._transcribe),
            every(5, self._tidy),
        )

    def _running(self) -> list[Sandbox]:
        return [each for each in self._fleet.sandboxes.values() if not each.paused]

    async def _expire(self) -> None:
        if not self.may_expire():
            return
        time = now()
        for sandbox in self._fleet.sandboxes.values():
            record = sandbox.record
            # One that is changing may be about to have a later end.
            if record.end_at > time or sandbox.end_reason or sandbox.changing.locked():
                continue
            if sandbox.paused:
                if record.expires_at is not None and record.expires_at <= time:
                    self._fleet.end(sandbox, EXPIRED)
            elif not record.lifecycle.auto_pause:
                self._fleet.end(sandbox, TIMED_OUT)
            elif sandbox.setback.over:
                self._fleet.work.spawn(self._controls.pause_at_timeout(sandbox))

    async def _hibernate(self) -> None:
        """One at a time, since it competes with running sandboxes for the disk."""
        while True:
            frozen_for = 0 if self._capacity.wants_memory() else self._hibernate_after
            if not (sandbox := self._pausing.next_to_hibernate(frozen_for)):
                return
            await self._fleet.work.see_through(self._pausing.try_to_hibernate(sandbox, frozen_for))

    async def _guard_disk(self) -> None:
        await self._guard.check(self._capacity.free_disk_mb(), self._running())

    async def _sample(self) -> None:
        for sandbox, time, usage in await asyncio.to_thread(_measure, self._running()):
            sandbox.metrics.add(time, usage, sandbox.record.size)

    async def _transcribe(self) -> None:
        recorded = [x for x in self._fleet.sandboxes.values() if x.recorder and x.recorder.is_due]
        await asyncio.gather(*map(transcribing.catch_up, recorded))

    async def _remove_strays(self) -> None:
        strays = self._machines.strays

        async def remove(machine: Machine) -> None:
            try:
                await machine.destroy()
                strays.remove(machine)
            except OSError as error:
                log.error("%s is not yet removed: %r", machine.name, error)

        await asyncio.gather(*map(remove, strays))

    async def _tidy(self) -> None:
        for sandbox in self._fleet.sandboxes.values():
            if sandbox.end_reason:
                self._fleet.end(sandbox, sandbox.end_reason)
        await self._remove_strays()
        await self._store.run(rows.delete_ended, now() - _ENDED_KEPT)
        if (ends := self._fleet.ends.total()) != self._ends_erased:
            await asyncio.to_thread(self._store.checkpoint)  # its log still holds their variables
            self._ends_erased = ends
            await asyncio.to_thread(linux.malloc_trim)


def _measure(sandboxes: Collection[Sandbox]) -> list[tuple[Sandbox, int, Usage]]:
    measured = []
    for sandbox in sandboxes:
        with suppress(OSError):  # it has just died
            measured.append((sandbox, now(), sandbox.machine.usage()))
    return measured
