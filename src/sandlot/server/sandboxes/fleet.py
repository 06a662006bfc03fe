"""The sandboxes of this host: creating, finding and ending them."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from sandlot.server.errors import (
    IdempotencyMismatch,
    InvalidArgument,
    Moving,
    NotFound,
    RestoreFailed,
    SandboxGone,
    Unavailable,
)
from sandlot.server.isolation import Isolation
from sandlot.server.model import (
    SECOND,
    Alias,
    Build,
    Lifecycle,
    LogEntry,
    Mount,
    Rest,
    SandboxQuery,
    SandboxRecord,
    Size,
    Snapshot,
    State,
    System,
    now,
)
from sandlot.server.network import Network, Screen
from sandlot.server.runtime import Machine, MountSpec
from sandlot.server.sandboxes import (
    inputs,
    mounts,
    quotas,
    resizing,
    services,
    states,
    transcribing,
)
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.console import Console
from sandlot.server.sandboxes.journal import Journal
from sandlot.server.sandboxes.machines import FIRST_GENERATION, Machines, machine_name, new_id
from sandlot.server.sandboxes.networking import Networking
from sandlot.server.sandboxes.pausing import Pausing
from sandlot.server.sandboxes.pool import Booted, Kind, Pool
from sandlot.server.sandboxes.recorder import Recorder
from sandlot.server.sandboxes.sandbox import Sandbox, not_found
from sandlot.server.sandboxes.states import EXPIRED, LOST, TIMED_OUT
from sandlot.server.settings import Settings
from sandlot.server.store import Store
from sandlot.server.store import sandboxes as rows
from sandlot.server.teams.tokens import Tokens
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.snapshots import Snapshots

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class NewSandbox:
    template: str
    timeout: int
    cpus: int | None = None
    memory_mb: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    allow_internet: bool | None = None
    network: Network = field(default_factory=Network)
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    mounts: tuple[Mount, ...] = ()
    transcript: bool = False
    isolation: Isolation | None = None

    def text(self) -> str:
        """Stored digests are of this, so a later field is in it only when it is set."""
        fields = asdict(self)
        for name in ("transcript", "isolation"):
            if not fields[name]:
                del fields[name]
        return json.dumps(fields, sort_keys=True)


@dataclass(frozen=True, slots=True)
class Origin:
    """A saved moment that a sandbox starts from, in place of a template."""

    snapshot: Snapshot
    folder: Path
    alias: Alias | None
    description: str
    parent: str | None = None  # the sandbox that is being forked


class Fleet:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        templates: Templates,
        snapshots: Snapshots,
        tokens: Tokens,
        machines: Machines,
        pool: Pool,
        capacity: Capacity,
        networking: Networking,
        pausing: Pausing,
    ) -> None:
        self.quotas = pausing.quotas
        self.sandboxes = self.quotas.sandboxes  # includes those that are paused or ending
        self.journal = Journal(store)
        self.work = pausing.work
        self.isolating = machines.isolating
        self.ends: Counter[tuple[str, str]] = Counter()  # by team and kind, since start
        self.on_end: list[Callable[[Sandbox], object]] = []
        self._settings = settings
        self._store = store
        self._templates = templates
        self._snapshots = snapshots
        self._tokens = tokens
        self._machines = machines
        self._pool = pool
        self._capacity = capacity
        self._networking = networking
        self._pausing = pausing
        self._by_key: dict[tuple[str, str], asyncio.Future[Sandbox]] = {}
        self._rising: set[asyncio.Task[None]] = set()
        self._teardowns: dict[str, asyncio.Task[None]] = {}

    async def close(self) -> None:
        """Leaves sandboxes as they are."""
        for task in self._rising:
            task.cancel()
        await self.work.finish()
        for sandbox in self.sandboxes.values():
            sandbox.unwatch()
            sandbox.disconnect()
        with suppress(Unavailable):
            await self.journal.flush()
            for sandbox in self.sandboxes.values():
                if sandbox.recorder:
                    await sandbox.recorder.flush(last=True)

    def check_timeout(self, timeout: int, least: int) -> None:
        most = self._settings.max_timeout
        if not least <= timeout <= most:
            raise InvalidArgument(f"timeout must be from {least} to {most} seconds (max_timeout)")

    async def create(
        self, team_id: str, request: NewSandbox, key: str | None, origin: Origin | None = None
    ) -> Sandbox:
        """Repeating an idempotency `key` gives the same sandbox for as long as that exists."""
        self.check_timeout(request.timeout, least=1)
        self.quotas.check_timeout(team_id, request.timeout)
        inputs.check_variables(request.env)
        inputs.check_metadata(request.metadata)
        mounts.check(request.mounts)
        if key is None:
            return await self.work.see_through(self._create(team_id, request, origin, None, None))

        # Keyed, since a plain hash would let the database's reader test guesses at variables.
        digest = self._tokens.derive("request", request.text())
        if (team_id, key) not in self._by_key:
            self._by_key[team_id, key] = self.work.spawn(
                self._create_once(team_id, request, origin, key, digest)
            )
        sandbox = await asyncio.shield(self._by_key[team_id, key])
        if sandbox.record.request_digest != digest:
            raise IdempotencyMismatch(f"the idempotency key {key} was used for a different request")
        if sandbox.end_reason:
            await asyncio.shield(self.end(sandbox, sandbox.end_reason))
            return await self.create(team_id, request, key, origin)
        return sandbox

    async def _create_once(
        self, team_id: str, request: NewSandbox, origin: Origin | None, key: str, digest: str
    ) -> Sandbox:
        try:
            return await self._create(team_id, request, origin, key, digest)
        except BaseException:
            del self._by_key[team_id, key]
            raise

    async def _create(
        self,
        team_id: str,
        request: NewSandbox,
        origin: Origin | None,
        key: str | None,
        digest: str | None,
    ) -> Sandbox:
        async with AsyncExitStack() as held:
            if origin is None and (snapshot := self._snapshots.find(team_id, request.template)):
                folder = await held.enter_async_context(self._snapshots.reading(snapshot))
                origin = Origin(snapshot, folder, snapshot.alias, f"snapshot {snapshot.reference}")
            if origin:
                return await self._start(team_id, request, origin, key, digest)
            build = self._templates.resolve(team_id, request.template)
            held.enter_context(self._templates.holding(build))
            sandbox = await self._start(team_id, request, build, key, digest)
            self._templates.note_spawn(build)
            return sandbox

    async def _start(
        self,
        team_id: str,
        request: NewSandbox,
        source: Origin | Build,
        key: str | None,
        digest: str | None,
    ) -> Sandbox:
        volumes, isolating = self._machines.volumes, self._machines.isolating
        wanted = tuple(
            replace(x, volume=volumes.get(team_id, x.volume).name) for x in request.mounts
        )
        origin = source if isinstance(source, Origin) else None
        if isinstance(source, Origin):
            saved = source.snapshot
            build, size, env = saved.system.build, saved.size, {**saved.env, **request.env}
            disk_mb, isolation = saved.system.disk_mb, saved.system.isolation
            isolating.keep(team_id, source.description, isolation, request.isolation)
            wanted = wanted or (saved.mounts if saved.memory else ())
            inputs.check_variables(env)
            mounts.require_same(saved, wanted)
        else:
            build, size, env = source, self._pool.size_of(source.shape), dict(request.env)
            disk_mb = self._pool.disk_of(build.shape)
            isolation = isolating.choose(team_id, build.shape, request.isolation)
        size = size.changed(request.cpus, request.memory_mb)
        self._capacity.check_size(size, build.shape)
        policy = self._networking.policy(request.network.egress, request.allow_internet)

        sandbox_id = new_id()
        async with AsyncExitStack() as stack, AsyncExitStack() as undo:
            await stack.enter_async_context(
                self.quotas.claim(team_id, quotas.running(size, disk_mb), key=key)
            )
            undo.callback(self._release, sandbox_id)
            held = self._machines.hold(team_id, sandbox_id, wanted)
            await self._pausing.admit(sandbox_id, size)
            if origin:
                booted = await self._copy(sandbox_id, origin, size, policy.screen, held)
            elif held:
                kind = Kind(build, isolation, team_id)
                booted = await self._pool.boot(sandbox_id, kind, size, held)
            else:
                booted = await self._pool.take(Kind(build, isolation, team_id), size)
                self._capacity.release(sandbox_id)
                sandbox_id = booted.sandbox_id
                self._capacity.hold(sandbox_id, size)
                undo.callback(self._release, sandbox_id)
            machine, system = booted.machine, booted.system
            undo.push_async_callback(self._machines.discard, machine)
            if not booted.is_up:
                async with self._networking.lent(machine, policy, team_id):
                    await self._bring_up(Console(machine, size.memory_mb, system.disk_mb), build)
            uplink = await self._networking.uplink(machine, policy)
            started_at = now()
            record = SandboxRecord(
                id=sandbox_id,
                team_id=team_id,
                node=self._store.node,
                generation=FIRST_GENERATION,
                state=State.RUNNING,
                system=system,
                size=size,
                started_at=started_at,
                end_at=started_at + request.timeout * SECOND,
                timeout=request.timeout,
                env=env,
                metadata=request.metadata,
                allow_internet=request.allow_internet,
                idempotency_key=key,
                request_digest=digest,
                sealed_network=self._networking.seal(sandbox_id, request.network),
                lifecycle=request.lifecycle,
                mounts=wanted,
                alias=origin.alias if origin else None,
                transcript=request.transcript or self.quotas.teams.get(team_id).transcripts,
            )
            await self._store.run(states.begin, record, origin.parent if origin else None)
            undo.pop_all()
            sandbox = self._track(record, machine)
            sandbox.network = request.network
            self._networking.connect(sandbox, policy, uplink)
            sandbox.watch()
        whence = origin.description if origin else build.template_name
        sandbox.log("info", f"created from {whence}: {size.cpus} CPUs, {size.memory_mb} MiB")
        return sandbox

    async def _bring_up(self, console: Console, build: Build) -> None:
        """That can take minutes, which a server that is stopping does not wait for."""
        self._rising.add(task := asyncio.create_task(services.bring_up(console, build)))
        try:
            await task
        except asyncio.CancelledError:
            raise Unavailable("the server is stopping") from None
        finally:
            self._rising.remove(task)

    async def _copy(
        self,
        sandbox_id: str,
        origin: Origin,
        size: Size,
        screen: Screen,
        volumes: tuple[MountSpec, ...],
    ) -> Booted:
        system = self._machines.system_of(origin.snapshot)
        name = machine_name(sandbox_id, FIRST_GENERATION)
        spec = self._machines.spec(name, system, size, screen, volumes)
        with self._capacity.taking_disk(origin.snapshot.bytes):
            try:
                machine = await self._machines.start(spec, origin.folder)
            except RestoreFailed as error:
                raise RestoreFailed(f"its memory could not be restored: {error}") from error
        return Booted(sandbox_id, machine, system, is_up=True)

    def _release(self, sandbox_id: str) -> None:
        self._capacity.release(sandbox_id)
        self._machines.volumes.release(sandbox_id)

    async def adopt(self, record: SandboxRecord, machine: Machine) -> None:
        """Takes over from an earlier server. A sandbox that was ending, or has died, then ends."""
        sandbox = self._track(record, machine)
        if record.idempotency_key:
            created = self._by_key[record.team_id, record.idempotency_key] = asyncio.Future()
            created.set_result(sandbox)
        if record.end_reason or not (machine.alive or machine.has_disk):
            self.end(sandbox, record.end_reason or LOST)
            return
        if sandbox.recorder:
            await sandbox.recorder.recall()
        for mount in record.mounts:
            with suppress(NotFound):  # its image was removed by hand
                self._machines.hold(record.team_id, record.id, [mount])
        async with sandbox.changing:
            if record.state is State.RUNNING and machine.outlived_host:
                sandbox.record = await self._store.run(states.pause, record, Rest.FROZEN)
            policy = self._networking.load(sandbox)
            if sandbox.paused:
                await self._settle(sandbox)
            elif machine.alive:
                self._capacity.hold(record.id, record.size)
                with suppress(OSError):
                    await machine.thaw()  # the disk guard freezes it again if it still must
                await self._networking.attach(sandbox, policy)
            if machine.alive:
                await resizing.match_row(sandbox)
            if machine.alive or not sandbox.paused:
                sandbox.watch()

    def _track(self, record: SandboxRecord, machine: Machine) -> Sandbox:
        token = self._tokens.derive("access", record.id)
        recorder = Recorder(self._store, record.id) if record.transcript else None
        sandbox = Sandbox(record, machine, token, self.journal, recorder, self._on_death)
        self.sandboxes[record.id] = sandbox
        return sandbox

    def _on_death(self, sandbox: Sandbox, reason: str) -> None:
        async def look_into_it() -> None:
            async with sandbox.changing:  # whoever holds it may have stopped the machine on purpose
                if sandbox.machine.alive or sandbox.end_reason:
                    return
                if not sandbox.paused:
                    log.warning("sandbox %s died: %s", sandbox.id, reason)
                    self.end(sandbox, reason)
                elif sandbox.record.rest is Rest.FROZEN:
                    await self._settle(sandbox)

        if not sandbox.end_reason:
            self.work.spawn(look_into_it())

    async def _settle(self, sandbox: Sandbox) -> None:
        try:
            await self._pausing.settle(sandbox)
        except OSError as error:  # resuming or killing it tries again
            log.error("paused sandbox %s could not be put to rest: %r", sandbox.id, error)

    async def _last_record(self, sandbox_id: str) -> tuple[SandboxRecord | None, str | None]:
        """What is known of a sandbox in any state, and why it ended."""
        if sandbox := self.sandboxes.get(sandbox_id):
            return sandbox.record, sandbox.end_reason
        record = await self._store.run(rows.get, sandbox_id)
        return record, record.end_reason if record else None

    async def reach(self, sandbox_id: str) -> Sandbox:
        """Running or paused, for callers who are to show the sandbox's own token."""
        if (sandbox := self.sandboxes.get(sandbox_id)) and not sandbox.end_reason:
            return sandbox
        raise SandboxGone(sandbox_id, (await self._last_record(sandbox_id))[1])

    async def get(self, team_id: str, sandbox_id: str) -> Sandbox:
        """Running or paused."""
        sandbox = self.sandboxes.get(sandbox_id)
        if sandbox and sandbox.team_id == team_id and not sandbox.end_reason:
            return sandbox
        record, reason = await self._last_record(sandbox_id)
        raise not_found(sandbox_id, reason if record and record.team_id == team_id else None)

    async def search(self, query: SandboxQuery) -> list[SandboxRecord]:
        inputs.check_metadata(query.metadata)
        return await self._store.run(rows.search, query)

    async def logs(self, team_id: str, sandbox_id: str) -> list[LogEntry]:
        record, _ = await self._last_record(sandbox_id)
        if record is None or record.team_id != team_id:
            raise not_found(sandbox_id, None)
        return await self.journal.read(sandbox_id)

    def systems(self) -> list[System]:
        """Of all that could run again."""
        own = (each.record.system for each in self.sandboxes.values())
        return [*self._snapshots.systems(), *self._pool.systems(), *own]

    async def count_from(self, template_id: str) -> int:
        """Those that are running or paused."""
        return await self._store.run(rows.count_from, template_id)

    def made_by(self, team_id: str, key: str) -> Sandbox | None:
        """The sandbox that a finished create with this idempotency key made."""
        made = self._by_key.get((team_id, key))
        return made.result() if made and made.done() and not made.result().end_reason else None

    async def kill(self, team_id: str, sandbox_id: str) -> None:
        """Returns once nothing of it is left. So does a repeat, though it then finds nothing."""
        if (
            (found := self.sandboxes.get(sandbox_id))
            and found.team_id == team_id
            and found.end_reason
        ):
            await asyncio.shield(self.end(found, found.end_reason))
        sandbox = await self.get(team_id, sandbox_id)
        with suppress(Unavailable):
            await transcribing.catch_up(sandbox)
        await asyncio.shield(self.end(sandbox, states.KILLED))
        if sandbox.has_left:
            raise Moving(sandbox_id)

    def let_go(self, sandbox: Sandbox) -> None:
        """Its row is no longer this node's. Its machine is the caller's to destroy."""
        sandbox.has_left = True
        sandbox.agent.cut(str(Moving(sandbox.id)))
        sandbox.disconnect()
        self._forget(sandbox)

    def _forget(self, sandbox: Sandbox) -> None:
        if self.sandboxes.get(sandbox.id) is not sandbox:
            return
        del self.sandboxes[sandbox.id]
        sandbox.unwatch()
        self._pausing.forget(sandbox)
        for forget in self.on_end:
            forget(sandbox)
        if key := sandbox.record.idempotency_key:
            self._by_key.pop((sandbox.team_id, key), None)
        self._release(sandbox.id)

    def end(self, sandbox: Sandbox, reason: str) -> asyncio.Task[None]:
        """Begins the teardown, unless it is under way. One that failed is tried again."""
        sandbox.mark_ending(reason)
        if sandbox.id not in self._teardowns:
            self._teardowns[sandbox.id] = self.work.spawn(self._tear_down(sandbox))
        return self._teardowns[sandbox.id]

    async def _tear_down(self, sandbox: Sandbox) -> None:
        reason = sandbox.end_reason
        assert reason is not None
        try:
            async with sandbox.changing:
                if self.sandboxes.get(sandbox.id) is not sandbox:
                    return
                was_paused = sandbox.paused
                if sandbox.record.state is not State.ENDING:
                    with suppress(Unavailable):
                        sandbox.record = await self._store.run(
                            states.decide_end, sandbox.record, reason
                        )
                await sandbox.machine.destroy()
                if sandbox.recorder:
                    with suppress(Unavailable):
                        await sandbox.recorder.flush(last=True)
                spent = sandbox.machine.take_spent()
                await self._store.run(states.finish, sandbox.record, reason, spent)
        except (OSError, Unavailable) as error:
            log.error("sandbox %s is not yet removed: %r", sandbox.id, error)
            raise Unavailable(f"sandbox {sandbox.id} is ending, but is not yet removed") from error
        finally:
            del self._teardowns[sandbox.id]

        record = sandbox.record
        sandbox.log("info" if reason in (TIMED_OUT, EXPIRED) else "error", f"ended: {reason}")
        self._forget(sandbox)
        self.ends[record.team_id, states.kind_of(reason)] += 1
        if was_paused:  # for the others, which come by the thousand, the reconciler does it
            with suppress(Unavailable):
                await asyncio.to_thread(self._store.checkpoint)
