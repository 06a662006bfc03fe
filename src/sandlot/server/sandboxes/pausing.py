"""Pausing, hibernating and resuming.

Unless it says otherwise, a method here is called with `sandbox.changing` held, and must not be
cancelled.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from sandlot._local import SetupError
from sandlot.server.egress.policy import Policy
from sandlot.server.errors import (
    DiskFull,
    LimitReached,
    RestoreFailed,
    SandlotError,
    Unavailable,
    WrongState,
)
from sandlot.server.model import MIB, SECOND, Rest, Size, Spent, now
from sandlot.server.runtime import Machine, MachineSpec
from sandlot.server.sandboxes import resizing, states
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.machines import Machines, greet, identify, machine_name, new_id
from sandlot.server.sandboxes.networking import Networking
from sandlot.server.sandboxes.quotas import Quotas
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.sandboxes.self_test import SelfTest
from sandlot.server.sandboxes.shelved import Shelved
from sandlot.server.sandboxes.work import Work
from sandlot.server.store import Store

_ROOM_SECONDS = 20
_FROM_DISK = 'To boot it from its files alone, connect with on_resume="reboot" (memory: false).'


class Pausing:
    def __init__(
        self,
        store: Store,
        machines: Machines,
        capacity: Capacity,
        networking: Networking,
        self_test: SelfTest,
        quotas: Quotas,
        work: Work,
    ) -> None:
        self.self_test = self_test
        self.quotas = quotas
        self.work = work
        self._store = store
        self._machines = machines
        self._capacity = capacity
        self._networking = networking
        self._frozen: dict[str, Sandbox] = {}  # longest first
        self._archiving = WeakValueDictionary[str, asyncio.Lock]()

    async def pause(
        self,
        sandbox: Sandbox,
        keep_memory: bool,
        *,
        healthy: bool = False,
        insist: bool = False,
        moving: bool = False,
    ) -> None:
        """If this fails, the sandbox is running as before.

        With `insist`, files that cannot be written do not stop it, or a guest could run for ever.
        """
        machine = sandbox.machine
        has_room = self._capacity.disk_can_take(machine.unwritten_bytes())
        if not (has_room or insist):
            raise DiskFull(
                f"sandbox {sandbox.id} is still running: the host's disk has no room for its files"
            )
        rest = Rest.FROZEN if keep_memory else Rest.STOPPED
        async with sandbox.stilled("pause", healthy):
            try:
                if not has_room:
                    raise OSError("the host's disk is full")
                await machine.sync()
            except OSError as error:
                if not (insist and machine.alive):
                    raise
                rest = Rest.FROZEN
                sandbox.note("warn", f"it is frozen, but its files are not all on disk: {error}")
            sandbox.record = await self._store.run_durably(
                states.pause, sandbox.record, rest, moving
            )
            sandbox.disconnect()
        sandbox.setback.clear()
        sandbox.log("info", "paused" if rest is Rest.FROZEN else "paused, keeping its files alone")
        await self.settle(sandbox)

    async def settle(self, sandbox: Sandbox) -> None:
        """Brings a paused sandbox's machine and row into line, from wherever they were left."""
        machine, record = sandbox.machine, sandbox.record
        if record.rest is Rest.STOPPED or not (machine.alive or machine.hibernated):
            if record.rest is not Rest.STOPPED:
                why = "the host restarted" if machine.outlived_host else await machine.wait()
                sandbox.note("warn", f"it has its files but not its processes, because {why}")
            rest = Rest.STOPPED
            await machine.forget_memory()
        elif machine.hibernated:
            rest = Rest.HIBERNATED
            await machine.stop()
        else:
            rest = Rest.FROZEN
            await machine.freeze()
        if rest is Rest.FROZEN:
            self._capacity.hold(sandbox.id, record.size)
            self._frozen.setdefault(sandbox.id, sandbox)
        else:
            self._capacity.release(sandbox.id)
            self.forget(sandbox)
        if rest is not record.rest:
            sandbox.record = replace(record, rest=rest)
            with suppress(Unavailable):  # the next server would find it out again
                await self._store.run(states.set_rest, record, rest)
        await self.count_spent(sandbox, machine)

    async def count_spent(self, sandbox: Sandbox, machine: Machine) -> None:
        """By the runs of this machine that have been stopped."""
        if (spent := machine.take_spent()) != Spent():
            with suppress(Unavailable):
                sandbox.record = await self._store.run(states.add_spent, sandbox.record, spent)

    def forget(self, sandbox: Sandbox) -> None:
        self._frozen.pop(sandbox.id, None)

    async def hibernate(self, sandbox: Sandbox) -> None:
        """Of a frozen sandbox, which stays frozen if this fails."""
        machine, began = sandbox.machine, time.monotonic()
        try:
            await self.self_test.require(sandbox.record.system.isolation)
            memory = await asyncio.to_thread(machine.saved_memory_bytes)
            trial = self.trial(sandbox, memory)
            copy = machine.host_disk_bytes() if trial else 0
            with self._capacity.taking_disk(memory + copy + machine.unwritten_bytes()):
                await self._machines.runtime.hibernate(machine, trial)
        except (OSError, SetupError, SandlotError) as error:
            if not machine.hibernated:
                sandbox.setback.add(time.monotonic() - began)
                sandbox.note("warn", f"it stays frozen, in memory: {error}")
                kind = DiskFull if isinstance(error, DiskFull) else WrongState
                raise kind(f"sandbox {sandbox.id} is paused, but stays frozen: {error}") from error
        finally:
            await self.settle(sandbox)
        sandbox.pause_note = None
        sandbox.setback.clear()
        sandbox.log("info", "hibernated")

    async def archive(self, sandbox: Sandbox) -> None:
        """In a cluster, copies one that has no processes to the blob store. Takes the lock."""

        def is_due() -> bool:
            record = sandbox.record
            at_rest = sandbox.paused and record.rest is not Rest.FROZEN and not record.archive
            return at_rest and not (sandbox.end_reason or sandbox.has_left)

        if not (shelf := self._machines.parts.shelf):
            return
        async with (
            self._archiving.setdefault(sandbox.id, asyncio.Lock()),
            shelf.workplace() as work,
        ):
            async with sandbox.changing:
                if not is_due():
                    return
                name, packed = sandbox.machine.name, work / "archive"
                await sandbox.machine.swept()
                with self._capacity.taking_disk(0):
                    digest = await shelf.pack(self._machines.homes / name, packed)
            await self._machines.parts.share(sandbox.record.system)
            await shelf.put(packed, digest)  # a resume need not wait for this
            async with sandbox.changing:
                if is_due() and sandbox.machine.name == name:
                    sandbox.record = await self._store.run(
                        states.set_archive, sandbox.record, digest
                    )

    async def _retrieve(self, sandbox: Sandbox) -> None:
        shelf, name = self._machines.parts.shelf, sandbox.machine.name
        assert shelf
        assert sandbox.record.archive
        with self._capacity.taking_disk(0):
            await shelf.fetch_folder(sandbox.record.archive, self._machines.homes / name)
        sandbox.machine = await self._machines.runtime.find(name)
        await self.settle(sandbox)

    def trial(self, sandbox: Sandbox, memory_bytes: int) -> MachineSpec | None:
        """CRIU saves some states that it cannot restore. None if the host lacks the memory."""
        record = sandbox.record
        if not self._capacity.memory_can_take(min(memory_bytes, record.size.memory_mb * MIB)):
            return None
        mounts = self._machines.hold(record.team_id, record.id, record.mounts)
        name, screen = machine_name(f"trial{new_id()}", 1), self._networking.load(sandbox).screen
        return self._machines.spec(name, record.system, record.size, screen, mounts)

    def next_to_hibernate(self, frozen_for: float) -> Sandbox | None:
        """Needs no lock."""
        since = now() - frozen_for * SECOND
        ready = (x for x in self._frozen.values() if x.setback.over and not x.end_reason)
        return next((each for each in ready if each.record.end_at <= since), None)

    async def try_to_hibernate(self, sandbox: Sandbox, frozen_for: float) -> None:
        """Takes the lock itself."""
        async with sandbox.changing:
            if self.next_to_hibernate(frozen_for) is sandbox:
                with suppress(SandlotError):  # it is in the sandbox's log
                    await self.hibernate(sandbox)

    async def admit(self, holder: str, size: Size) -> None:
        """Needs no lock. Hibernates frozen sandboxes if that would make room."""
        deadline = time.monotonic() + _ROOM_SECONDS
        while True:
            try:
                return self._capacity.admit(holder, size)
            except LimitReached:
                left = deadline - time.monotonic()
                if left <= 0 or not (sandbox := self.next_to_hibernate(0)):
                    raise
            await asyncio.wait([self.work.spawn(self.try_to_hibernate(sandbox, 0))], timeout=left)

    async def resume(self, sandbox: Sandbox, timeout: int, keep_memory: bool, size: Size) -> None:
        """If this fails, the sandbox is paused and has all that it was asked to keep."""
        isolation = sandbox.record.system.isolation
        self._machines.isolating.keep(sandbox.team_id, f"sandbox {sandbox.id}", isolation)
        self._capacity.check_size(size, sandbox.record.system.build.shape)
        async with self.quotas.to_run(sandbox, size):
            policy, how = await self._run_again(sandbox, timeout, keep_memory, size)
        self.forget(sandbox)
        sandbox.pause_note = None
        sandbox.setback.clear()
        await self._networking.attach(sandbox, policy)
        await sandbox.machine.thaw()
        sandbox.log("info", f"resumed {how}" if how else "resumed")

    async def _run_again(
        self, sandbox: Sandbox, timeout: int, keep_memory: bool, size: Size
    ) -> tuple[Policy, str | None]:
        if isinstance(sandbox.machine, Shelved):
            await self.admit(sandbox.id, size)  # only to spare a fetch that would be in vain
            self._capacity.release(sandbox.id)
            await self._retrieve(sandbox)
        machine, system = sandbox.machine, sandbox.record.system
        if not (keep_memory and (machine.alive or machine.hibernated)):
            # In the row first, so that the next server would not adopt a half-booted machine.
            sandbox.record = await self._store.run(states.set_rest, sandbox.record, Rest.STOPPED)
            await self.settle(sandbox)
            system = replace(system, agent=self._machines.parts.agent)
        policy = self._networking.load(sandbox)
        how = {Rest.STOPPED: "from its files alone", Rest.HIBERNATED: "from hibernation"}.get(
            sandbox.record.rest or Rest.FROZEN
        )
        try:
            if how:
                await self.admit(sandbox.id, size)
                name = machine_name(sandbox.id, identify(machine)[1] + 1)
                mounts = self._machines.hold(sandbox.team_id, sandbox.id, sandbox.record.mounts)
                spec = self._machines.spec(name, system, size, policy.screen, mounts)
                await self._machines.prepare(spec)
                await self._machines.runtime.wake(machine, spec)
                sandbox.watch()
                if sandbox.record.rest is Rest.STOPPED:
                    await greet(machine)
            elif size != sandbox.record.size:
                await resizing.resize(sandbox, size, self._store, self._capacity)
            end_at = self.quotas.end_of(sandbox.team_id, timeout)
            run = states.Run(identify(machine)[1], system, size, end_at)
            sandbox.record = await self._store.run(states.run_again, sandbox.record, run)
        except Exception as error:
            await self.settle(sandbox)
            if not isinstance(error, RestoreFailed):
                raise
            sandbox.setback.add()
            sandbox.note("error", f"its memory could not be restored: {error}")
            raise RestoreFailed(
                f"sandbox {sandbox.id} is still paused, and nothing is lost, but its memory could "
                f"not be restored ({error}). {_FROM_DISK}"
            ) from error
        return policy, how
