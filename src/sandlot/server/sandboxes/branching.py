"""Snapshots, forks and rollback: going on from a moment of a sandbox's life."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sandlot._local import SetupError
from sandlot.server.errors import (
    InvalidArgument,
    NotRunning,
    SandlotError,
    WrongState,
)
from sandlot.server.folder import bytes_in
from sandlot.server.model import MIB, Snapshot, State, now
from sandlot.server.sandboxes import mounts, states
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.fleet import Fleet, NewSandbox, Origin
from sandlot.server.sandboxes.machines import Machines, identify, machine_name, new_id
from sandlot.server.sandboxes.networking import Networking
from sandlot.server.sandboxes.pausing import Pausing
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.store import Store
from sandlot.server.templates.snapshots import Snapshots
from sandlot.server.tenancy import Share

MAX_FORKS = 100


class Branching:
    def __init__(
        self,
        fleet: Fleet,
        snapshots: Snapshots,
        store: Store,
        machines: Machines,
        capacity: Capacity,
        networking: Networking,
        pausing: Pausing,
    ) -> None:
        self.snapshots = snapshots
        self._fleet = fleet
        self._store = store
        self._machines = machines
        self._capacity = capacity
        self._networking = networking
        self._pausing = pausing
        self._forking: dict[tuple[str, str, int], asyncio.Task[list[Sandbox | SandlotError]]] = {}

    async def _capture(
        self, sandbox: Sandbox, folder: Path, memory: bool, why: Literal["snapshot", "fork"]
    ) -> Snapshot:
        """The caller holds the sandbox's lock."""
        record, machine, runtime = sandbox.record, sandbox.machine, self._machines.runtime
        if record.state is State.PAUSED:
            raise NotRunning(f"sandbox {sandbox.id} is paused; connect to it before a {why}")
        if memory:
            await self._pausing.self_test.require(record.system.isolation)
        try:
            async with sandbox.stilled(why):
                held = await asyncio.to_thread(machine.saved_memory_bytes) if memory else 0
                disk = machine.host_disk_bytes() + machine.unwritten_bytes()
                with self._capacity.taking_disk(disk + held):
                    await runtime.save(machine, folder, memory)
            # A fork is its own trial.
            if memory and why == "snapshot" and (trial := self._pausing.trial(sandbox, held)):
                with self._capacity.taking_disk(disk):
                    await runtime.rehearse(trial, folder)
        except (OSError, SetupError, WrongState) as error:
            if not machine.alive:
                raise
            advice = f" A {why} of its files alone (memory: false) does not need that."
            raise WrongState(
                f"sandbox {sandbox.id} is still running, but could not be saved: {error}."
                + (advice if memory else "")
            ) from error
        return Snapshot(
            id=new_id(),
            team_id=record.team_id,
            sandbox_id=record.id,
            system=record.system,
            size=record.size,
            env=record.env,
            mounts=record.mounts,
            memory=memory,
            created_at=now(),
            bytes=disk,
        )

    async def snapshot(
        self, sandbox: Sandbox, name: str | None, memory: bool, key: str | None
    ) -> Snapshot:
        name = self.snapshots.check_new(sandbox.team_id, name)

        async def take() -> Snapshot:
            async with sandbox.change("snapshot"):
                if key and (made := self.snapshots.made_by(sandbox.id, key)):
                    return made
                async with self.snapshots.draft(sandbox.record.system) as folder:
                    snapshot = await self._capture(sandbox, folder, memory, "snapshot")
                    snapshot = replace(snapshot, name=name, idempotency_key=key)
                    await self._machines.parts.share(snapshot.system)
                    size = Share(disk_mb=await asyncio.to_thread(bytes_in, folder) // MIB + 1)
                    async with self._fleet.quotas.claim(sandbox.team_id, size):
                        snapshot = await self.snapshots.keep(snapshot, folder)
            sandbox.log("info", f"snapshot {snapshot.reference} was taken")
            return snapshot

        return await self._fleet.work.see_through(take())

    async def fork(
        self, sandbox: Sandbox, count: int, timeout: int, memory: bool, key: str | None
    ) -> list[Sandbox | SandlotError]:
        if not 1 <= count <= MAX_FORKS:
            raise InvalidArgument(f"count must be from 1 to {MAX_FORKS}")
        self._fleet.check_timeout(timeout, least=1)
        self._fleet.quotas.check_timeout(sandbox.team_id, timeout)
        isolation = sandbox.record.system.isolation
        self._machines.isolating.keep(sandbox.team_id, f"a fork of {sandbox.id}", isolation)
        if key is None:
            return await self._fleet.work.see_through(
                self._fork(sandbox, [None] * count, timeout, memory)
            )
        # A caller's key has no space, so these cannot be mistaken for one.
        keys = [f"{key} {sandbox.id} {number}" for number in range(count)]
        if (call := (sandbox.id, key, count)) not in self._forking:
            made = [fork for each in keys if (fork := self._fleet.made_by(sandbox.team_id, each))]
            if len(made) == count:
                return [*made]
            self._forking[call] = self._fleet.work.spawn(self._fork(sandbox, keys, timeout, memory))
            self._forking[call].add_done_callback(lambda _: self._forking.pop(call))
        return await asyncio.shield(self._forking[call])

    async def _fork(
        self, sandbox: Sandbox, keys: Sequence[str | None], timeout: int, memory: bool
    ) -> list[Sandbox | SandlotError]:
        async with AsyncExitStack() as stack:
            async with sandbox.change("fork"):
                record = sandbox.record
                folder = await stack.enter_async_context(self.snapshots.draft(record.system))
                moment = await self._capture(sandbox, folder, memory, "fork")
                request = NewSandbox(
                    template=sandbox.id,
                    timeout=timeout,
                    metadata=record.metadata,
                    allow_internet=record.allow_internet,
                    network=sandbox.network,
                    lifecycle=record.lifecycle,
                    mounts=record.mounts,
                    transcript=record.transcript,
                )
            origin = Origin(moment, folder, record.alias, f"sandbox {sandbox.id}", sandbox.id)

            turns = asyncio.Semaphore(max(3, self._machines.runtime.cpus // 2))  # or resumes starve

            async def one(key: str | None) -> Sandbox | SandlotError:
                try:
                    async with turns:
                        return await self._fleet.create(record.team_id, request, key, origin)
                except SandlotError as error:
                    return error

            forks = await asyncio.gather(*map(one, keys))
        sandbox.log("info", f"forked into {sum(isinstance(x, Sandbox) for x in forks)}")
        return forks

    async def roll_back(self, sandbox: Sandbox, reference: str, key: str | None) -> None:
        """If this fails, the sandbox is as it was."""

        async def roll_back() -> None:
            async with sandbox.change("roll back"):
                if key is None or key != sandbox.last_rollback:
                    snapshot = self.snapshots.get(sandbox.team_id, reference)
                    async with self.snapshots.reading(snapshot) as folder:
                        await self._replace_machine(sandbox, snapshot, folder)
                    sandbox.last_rollback = key
                    sandbox.log("info", f"rolled back to {snapshot.reference}")

        await self._fleet.work.see_through(roll_back())

    async def _replace_machine(self, sandbox: Sandbox, snapshot: Snapshot, folder: Path) -> None:
        record, old, machines = sandbox.record, sandbox.machine, self._machines
        paused = record.state is State.PAUSED
        mounts.require_same(snapshot, record.mounts)
        what, has = f"snapshot {snapshot.reference}", snapshot.system.isolation
        machines.isolating.keep(record.team_id, what, has, record.system.isolation)
        policy = self._networking.load(sandbox)
        generation, system = identify(old)[1] + 1, machines.system_of(snapshot)
        held = machines.hold(record.team_id, record.id, record.mounts)
        spec = machines.spec(
            machine_name(record.id, generation), system, record.size, policy.screen, held
        )
        async with AsyncExitStack() as stack:
            claim = self._fleet.quotas.to_run(sandbox, record.size, system.disk_mb)
            await stack.enter_async_context(claim)
            stack.enter_context(self._capacity.taking_disk(snapshot.bytes))
            undo = AsyncExitStack()
            if paused:
                undo.push_async_callback(self._pausing.settle, sandbox)
            else:
                await stack.enter_async_context(sandbox.stilled("rollback"))
            async with undo:
                if paused and not old.alive:
                    await self._pausing.admit(record.id, record.size)
                machine = await machines.start(spec, folder)
                undo.push_async_callback(machines.discard, machine)
                renewed = self._fleet.quotas.end_of(record.team_id, record.timeout)
                run = states.Run(
                    generation, system, record.size, renewed if paused else record.end_at
                )
                sandbox.record = await self._store.run_durably(
                    states.run_again, record, run, snapshot.id
                )
                undo.pop_all()
            self._pausing.forget(sandbox)
            sandbox.disconnect()
            sandbox.machine, sandbox.frozen, sandbox.pause_note = machine, False, None
            sandbox.watch()
            await self._networking.attach(sandbox, policy)
        await machines.discard(old)
        await self._pausing.count_spent(sandbox, old)
