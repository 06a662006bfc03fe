"""Which paused sandboxes this node has: taking them from the blob store, and giving them back.

A drain uses the same steps. It pauses a running sandbox with a mark that says when it was to end,
and whichever node next has it resumes it.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress

from sandlot.server.cluster.nodes import Need, Nodes
from sandlot.server.errors import LimitReached, SandlotError, Unavailable
from sandlot.server.model import SECOND, Rest, SandboxRecord, now
from sandlot.server.sandboxes import states
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.machines import Machines
from sandlot.server.sandboxes.pausing import Pausing
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.sandboxes.shelved import Shelved
from sandlot.server.store import Store
from sandlot.server.store import sandboxes as rows
from sandlot.server.volumes.leases import InUseElsewhere

_AT_ONCE = 3
_BORROWED_SECONDS = 2  # for which it keeps one that it has not fetched
_VISITORS_SECONDS = 10
_LEAST_AFTER_MOVING = 30
_RETRY_SECONDS = 5
_MOST_DOUBLINGS = 6

log = logging.getLogger(__name__)


def need_of(record: SandboxRecord) -> Need:
    return Need(record.size.memory_mb, record.system.build.id, record.system.isolation)


class Custody:
    def __init__(
        self,
        store: Store,
        nodes: Nodes,
        fleet: Fleet,
        machines: Machines,
        pausing: Pausing,
        shelve_after: float,
    ) -> None:
        self.evacuating = False  # for good: everything is paused, and nothing is resumed elsewhere
        self._store = store
        self._nodes = nodes
        self._fleet = fleet
        self._machines = machines
        self._pausing = pausing
        self._shelve_after = shelve_after
        self._passages: dict[str, asyncio.Task[None]] = {}  # arriving or leaving; requests wait
        self._chores: dict[str, asyncio.Task[None]] = {}
        self._visitors: Counter[str] = Counter()
        self._visited_at: dict[str, float] = {}
        self._not_before: dict[str, float] = {}
        self._vain_pauses: Counter[str] = Counter()  # in this drain
        self._was = False, False  # draining, and evacuating
        self._fenced: set[Sandbox] = set()
        fleet.on_end.append(self._forget)
        store.follow("nodes", lambda each, _: rows.ids_on(each, store.node), self._keep_only)

    @property
    def draining(self) -> bool:
        return self.evacuating or self._nodes.cordoned

    def _forget(self, sandbox: Sandbox) -> None:
        self._visited_at.pop(sandbox.id, None)
        self._not_before.pop(sandbox.id, None)
        self._vain_pauses.pop(sandbox.id, None)
        self._fenced.discard(sandbox)

    def _keep_only(self, ours: set[str], _nodes: object) -> None:
        """This node may have been given up for lost."""

        async def destroy(sandbox: Sandbox) -> None:
            async with sandbox.changing:
                await self._machines.discard(sandbox.machine)

        for sandbox in [x for x in self._fleet.sandboxes.values() if x.id not in ours]:
            if not sandbox.end_reason:
                log.warning("sandbox %s was taken from this node while it was cut off", sandbox.id)
            self._fleet.let_go(sandbox)
            self._begin(self._passages, sandbox.id, destroy(sandbox))

    def _begin(
        self,
        tasks: dict[str, asyncio.Task[None]],
        sandbox_id: str,
        work: Coroutine[None, None, None],
    ) -> asyncio.Task[None]:
        tasks[sandbox_id] = task = self._fleet.work.spawn(work)
        task.add_done_callback(lambda _: tasks.get(sandbox_id) is task and tasks.pop(sandbox_id))
        return task

    def is_passing(self, sandbox_id: str) -> bool:
        return sandbox_id in self._passages

    async def has(self, sandbox_id: str, take: bool) -> bool:
        """Waits while it is arriving or leaving. With `take`, it tries for one on no node."""
        while True:
            if passage := self._passages.get(sandbox_id):
                await asyncio.wait([passage])
            elif sandbox_id in self._fleet.sandboxes or not take or self.evacuating:
                return sandbox_id in self._fleet.sandboxes
            else:
                take = False
                await asyncio.shield(
                    self._begin(self._passages, sandbox_id, self._take(sandbox_id))
                )

    async def make_way(self, sandbox_id: str) -> bool:
        """Lets one go that could resume only on another node. True if it has gone."""
        if self._is_crowded_out(sandbox := self._fleet.sandboxes[sandbox_id]):
            self._begin(self._passages, sandbox_id, self._attempt(sandbox, self._leave(sandbox)))
        return not await self.has(sandbox_id, take=False)

    def _is_crowded_out(self, sandbox: Sandbox) -> bool:
        """One with volumes must be where they are."""
        record, is_busy = sandbox.record, self._visitors[sandbox.id] or sandbox.changing.locked()
        if not record.archive or record.mounts or is_busy:
            return False
        return self._nodes.only_others_have_room(need_of(record))

    @contextmanager
    def visit(self, sandbox_id: str) -> Iterator[None]:
        self._visitors[sandbox_id] += 1
        try:
            yield
        finally:
            self._visitors[sandbox_id] -= 1
            if not self._visitors[sandbox_id]:
                del self._visitors[sandbox_id]
            if sandbox_id in self._fleet.sandboxes:
                self._visited_at[sandbox_id] = time.monotonic()

    async def _take(self, sandbox_id: str) -> None:
        if record := await self._store.run(states.take, sandbox_id, self._store.node):
            await self._fleet.adopt(record, Shelved.machine(record))
            if record.resume_until and not self.draining:
                await self._finish_move(self._fleet.sandboxes[sandbox_id])

    async def _finish_move(self, sandbox: Sandbox) -> None:
        try:
            async with sandbox.change("resume"):
                if sandbox.paused and (end_at := sandbox.record.resume_until):
                    timeout = max(_LEAST_AFTER_MOVING, -((now() - end_at) // SECOND))
                    await self._pausing.resume(sandbox, timeout, True, sandbox.record.size)
        except (LimitReached, Unavailable, InUseElsewhere) as error:  # it can be tried again
            self._put_off(sandbox, f"it has yet to be resumed after its move: {error}")
        except SandlotError as error:
            if not (sandbox.end_reason or sandbox.has_left):
                sandbox.note("error", f"it could not be resumed after its move: {error}")
                async with sandbox.changing:
                    sandbox.record = await self._store.run(states.stay_paused, sandbox.record)

    def _put_off(self, sandbox: Sandbox, why: str, seconds: float = _RETRY_SECONDS) -> None:
        if sandbox.id in self._fleet.sandboxes:
            self._not_before[sandbox.id] = time.monotonic() + seconds
            sandbox.log("warn", why)

    async def tend(self) -> None:
        await self._fence(not self._nodes.has_lease)
        if not self._nodes.is_in_touch:
            return
        if self._was != (self.draining, self.evacuating):
            self._was = self.draining, self.evacuating
            self._not_before.clear()
            self._vain_pauses.clear()
        for sandbox in [*self._fleet.sandboxes.values()]:
            is_free = sandbox.id not in self._passages and sandbox.id not in self._chores
            is_due = time.monotonic() >= self._not_before.get(sandbox.id, 0)
            if is_free and is_due and not sandbox.end_reason:
                self._tend_one(sandbox)
        await self._machines.volumes.give_back(self._may_mount)

    def _may_mount(self, holder: str) -> bool:
        """One that is being created is not in the fleet yet."""
        sandbox = self._fleet.sandboxes.get(holder)
        return not sandbox or sandbox.machine.alive or sandbox.changing.locked()

    def _tend_one(self, sandbox: Sandbox) -> None:
        record, has_turn = sandbox.record, len(self._chores) + len(self._passages) < _AT_ONCE
        is_here = not isinstance(sandbox.machine, Shelved)
        last = self._visited_at.setdefault(sandbox.id, time.monotonic())
        kept_for = self._shelve_after if is_here else _BORROWED_SECONDS
        is_idle = not self._visitors[sandbox.id] and time.monotonic() - last > kept_for
        is_stuck = record.resume_until and self._is_crowded_out(sandbox)
        if record.archive and (self.draining or is_idle or is_stuck):
            self._begin(self._passages, sandbox.id, self._attempt(sandbox, self._leave(sandbox)))
        elif not has_turn:
            return
        elif self.draining:
            has_where_to_go = self._nodes.only_others_have_room(need_of(record))
            if sandbox.paused or self.evacuating or has_where_to_go:
                setting_out = self._set_out(sandbox)
                self._begin(self._chores, sandbox.id, self._attempt(sandbox, setting_out))
            else:
                self._put_off(sandbox, "it cannot leave this node yet: no other has room for it")
        elif record.resume_until:  # the drain was called off, or a resume failed
            self._begin(self._passages, sandbox.id, self._finish_move(sandbox))
        elif sandbox.paused and record.rest is not Rest.FROZEN and not record.archive:
            archiving = self._pausing.archive(sandbox)
            self._begin(self._chores, sandbox.id, self._attempt(sandbox, archiving))

    async def _attempt(self, sandbox: Sandbox, work: Coroutine[None, None, None]) -> None:
        began = time.monotonic()
        try:
            await work
        except (SandlotError, OSError) as error:
            least = _RETRY_SECONDS
            if sandbox.record.resume_until:  # so that it runs on here, meanwhile
                await self._finish_move(sandbox)
                if not sandbox.paused:
                    least <<= min(self._vain_pauses[sandbox.id], _MOST_DOUBLINGS)
                    self._vain_pauses[sandbox.id] += 1
            seconds = max(least, 10 * (time.monotonic() - began))
            log.warning("sandbox %s cannot go to the blob store yet: %s", sandbox.id, error)
            self._put_off(
                sandbox, f"it cannot go to the cluster's blob store yet: {error}", seconds
            )

    async def _set_out(self, sandbox: Sandbox) -> None:
        """A pause breaks its connections, so S3 is tried first. Requests need not wait for that."""
        shelf = self._machines.parts.shelf
        assert shelf
        await shelf.require_reachable()
        if self.draining and not (
            sandbox.end_reason or sandbox.has_left or self.is_passing(sandbox.id)
        ):
            self._begin(self._passages, sandbox.id, self._attempt(sandbox, self._move(sandbox)))

    async def _move(self, sandbox: Sandbox) -> None:
        async with sandbox.change("move"):
            if not sandbox.paused:
                await self._pausing.pause(sandbox, True, moving=not self.evacuating)
            if sandbox.record.rest is Rest.FROZEN:
                try:
                    await self._pausing.hibernate(sandbox)
                except SandlotError:
                    if not self.evacuating:
                        raise
                    sandbox.record = await self._store.run(
                        states.set_rest, sandbox.record, Rest.STOPPED
                    )
                    await self._pausing.settle(sandbox)
        await self._pausing.archive(sandbox)
        await self._leave(sandbox)

    async def _leave(self, sandbox: Sandbox) -> None:
        deadline = time.monotonic() + _VISITORS_SECONDS
        while self._visitors[sandbox.id] and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        async with sandbox.changing:
            if sandbox.record.archive and not (sandbox.end_reason or sandbox.has_left):
                await self._fleet.journal.flush()
                if sandbox.recorder:
                    await sandbox.recorder.flush(last=True)
                await self._store.run(states.release, sandbox.record)
                self._fleet.let_go(sandbox)
                await self._machines.discard(sandbox.machine)

    async def _fence(self, is_cut_off: bool) -> None:
        """Its volumes may be given to another node, which must not copy them while they change."""
        sandboxes = self._fleet.sandboxes.values()
        writers = (
            {x for x in sandboxes if x.record.mounts and not x.paused} if is_cut_off else set()
        )
        for sandbox in writers ^ self._fenced:
            if not sandbox.changing.locked():
                async with sandbox.changing:
                    with suppress(OSError):
                        if sandbox in writers:
                            self._fenced.add(sandbox)
                            await sandbox.machine.freeze()
                            await sandbox.machine.sync()
                        else:
                            self._fenced.discard(sandbox)
                            if not (sandbox.paused or sandbox.frozen or sandbox.has_left):
                                await sandbox.machine.thaw()
