"""The sandboxes of this host: creating, finding, prolonging, resizing and ending them."""

import asyncio
import json
import logging
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from sandlot.server.errors import (
    IdempotencyMismatch,
    InvalidArgument,
    NotFound,
    SandboxGone,
    Unavailable,
)
from sandlot.server.model import (
    SECOND,
    FileChange,
    LogEntry,
    SandboxQuery,
    SandboxRecord,
    Size,
    State,
    now,
)
from sandlot.server.network import EgressPolicy, Network
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes import inputs, resizing, states
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.files import Files
from sandlot.server.sandboxes.journal import Journal
from sandlot.server.sandboxes.networking import Networking
from sandlot.server.sandboxes.pool import FIRST_GENERATION, Pool, connect
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.settings import Settings
from sandlot.server.store import Store
from sandlot.server.store import sandboxes as rows
from sandlot.server.teams.tokens import Tokens
from sandlot.server.templates import Templates

NODE = "local"
TIMED_OUT = "it reached its timeout"

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class NewSandbox:
    template: str
    timeout: int
    cpus: int | None
    memory_mb: int | None
    env: Mapping[str, str]
    metadata: Mapping[str, str]
    allow_internet: bool | None
    network: Network


class Fleet:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        templates: Templates,
        tokens: Tokens,
        pool: Pool,
        capacity: Capacity,
        networking: Networking,
    ) -> None:
        self.sandboxes: dict[str, Sandbox] = {}  # includes those that are ending
        self.journal = Journal(store)
        self.ended_count = 0
        self._settings = settings
        self._store = store
        self._templates = templates
        self._tokens = tokens
        self._pool = pool
        self._capacity = capacity
        self._networking = networking
        self._by_key: dict[tuple[str, str], asyncio.Future[Sandbox]] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._teardowns: dict[str, asyncio.Task[None]] = {}
        self._work: set[asyncio.Task[Any]] = set()

    def _spawn(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """Runs `work` to its end even if the caller goes away. `close` waits for it."""
        task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def close(self) -> None:
        """Leaves running sandboxes running."""
        while self._work:
            await asyncio.wait(self._work)
        for watcher in self._watchers.values():
            watcher.cancel()
        for sandbox in self.sandboxes.values():
            sandbox.disconnect()
        with suppress(Unavailable):
            await self.journal.flush()

    def _check_timeout(self, timeout: int, least: int) -> None:
        most = self._settings.max_timeout
        if not least <= timeout <= most:
            raise InvalidArgument(f"timeout must be from {least} to {most} seconds (max_timeout)")

    async def create(self, team_id: str, request: NewSandbox, key: str | None) -> Sandbox:
        """Repeating an idempotency `key` gives the same sandbox for as long as that runs."""
        self._check_timeout(request.timeout, least=1)
        inputs.check_variables(request.env)
        inputs.check_metadata(request.metadata)
        if key is None:
            return await asyncio.shield(self._spawn(self._create(team_id, request, None, None)))

        # Keyed, since a plain hash would let the database's reader test guesses at variables.
        digest = self._tokens.derive("request", json.dumps(asdict(request), sort_keys=True))
        if (team_id, key) not in self._by_key:
            self._by_key[team_id, key] = self._spawn(
                self._create_once(team_id, request, key, digest)
            )
        sandbox = await asyncio.shield(self._by_key[team_id, key])
        if sandbox.record.request_digest != digest:
            raise IdempotencyMismatch(f"the idempotency key {key} was used for a different request")
        if sandbox.end_reason:
            await asyncio.shield(self.end(sandbox, sandbox.end_reason))
            return await self.create(team_id, request, key)
        return sandbox

    async def _create_once(
        self, team_id: str, request: NewSandbox, key: str, digest: str
    ) -> Sandbox:
        try:
            return await self._create(team_id, request, key, digest)
        except BaseException:
            del self._by_key[team_id, key]
            raise

    async def _create(
        self, team_id: str, request: NewSandbox, key: str | None, digest: str | None
    ) -> Sandbox:
        build = self._templates.resolve(request.template)
        size = _size(request.cpus, request.memory_mb, self._pool.default_size)
        self._capacity.check_size(size)
        policy = self._networking.policy(request.network.egress, request.allow_internet)
        self._capacity.admit(size)
        async with AsyncExitStack() as undo:
            undo.callback(self._capacity.release, size)
            booted = await self._pool.take(build, size)
            undo.push_async_callback(booted.machine.destroy)
            uplink = await connect(booted.machine, policy.screen)
            started_at = now()
            record = SandboxRecord(
                id=booted.sandbox_id,
                team_id=team_id,
                node=NODE,
                generation=FIRST_GENERATION,
                state=State.RUNNING,
                build=build,
                agent=self._pool.agent,
                size=size,
                disk_mb=self._settings.disk_mb,
                started_at=started_at,
                end_at=started_at + request.timeout * SECOND,
                env=request.env,
                metadata=request.metadata,
                allow_internet=request.allow_internet,
                idempotency_key=key,
                request_digest=digest,
                sealed_network=self._networking.seal(booted.sandbox_id, request.network),
                trust=self._pool.trust,
            )
            await self._store.run(states.begin, record)
            undo.pop_all()
        sandbox = self._track(record, booted.machine)
        self._networking.connect(sandbox, request.network, policy, uplink)
        sandbox.log(
            "info", f"created from {build.template_name}: {size.cpus} CPUs, {size.memory_mb} MiB"
        )
        return sandbox

    async def adopt(self, record: SandboxRecord, machine: Machine) -> None:
        """Takes over from an earlier server. A sandbox that was ending, or has died, then ends."""
        self._capacity.hold(record.size)
        sandbox = self._track(record, machine)
        if record.idempotency_key:
            created = self._by_key[record.team_id, record.idempotency_key] = asyncio.Future()
            created.set_result(sandbox)
        if record.end_reason:
            self.end(sandbox, record.end_reason)
        elif machine.alive:
            async with sandbox.changing:
                await resizing.match_row(sandbox)
                await self._networking.adopt(sandbox)

    def _track(self, record: SandboxRecord, machine: Machine) -> Sandbox:
        sandbox = Sandbox(record, machine, self._tokens.derive("access", record.id), self.journal)
        self.sandboxes[record.id] = sandbox
        self._watchers[record.id] = asyncio.create_task(self._watch(sandbox))
        return sandbox

    async def _watch(self, sandbox: Sandbox) -> None:
        reason = await sandbox.machine.wait()
        if sandbox.end_reason is None:
            log.warning("sandbox %s died: %s", sandbox.id, reason)
            self.end(sandbox, reason)

    async def _last_record(self, sandbox_id: str) -> tuple[SandboxRecord | None, str | None]:
        """What is known of a sandbox in any state, and why it ended."""
        if sandbox := self.sandboxes.get(sandbox_id):
            return sandbox.record, sandbox.end_reason
        record = await self._store.run(rows.get, sandbox_id)
        return record, record.end_reason if record else None

    async def reach(self, sandbox_id: str) -> Sandbox:
        """For callers who have shown the sandbox's own token."""
        if (sandbox := self.sandboxes.get(sandbox_id)) and not sandbox.end_reason:
            return sandbox
        raise SandboxGone(sandbox_id, (await self._last_record(sandbox_id))[1])

    async def get(self, team_id: str, sandbox_id: str) -> Sandbox:
        sandbox = self.sandboxes.get(sandbox_id)
        if sandbox and sandbox.record.team_id == team_id and not sandbox.end_reason:
            return sandbox
        record, reason = await self._last_record(sandbox_id)
        raise _not_found(sandbox_id, reason if record and record.team_id == team_id else None)

    async def search(self, query: SandboxQuery) -> list[SandboxRecord]:
        inputs.check_metadata(query.metadata)
        return await self._store.run(rows.search, query)

    async def logs(self, team_id: str, sandbox_id: str) -> list[LogEntry]:
        record, _ = await self._last_record(sandbox_id)
        if record is None or record.team_id != team_id:
            raise _not_found(sandbox_id, None)
        return await self.journal.read(sandbox_id)

    async def changes(self, sandbox: Sandbox, path: str, user: str | None) -> list[FileChange]:
        """How its files differ from its template's, in no order."""
        try:
            path = (await Files.of(sandbox, user)).resolve(path)
        except SandboxGone as error:
            raise _not_found(sandbox.id, sandbox.end_reason) from error
        with _host_failures(sandbox, "read the files of"):
            layers = self._pool.layers(sandbox.record.build, sandbox.record.trust)
            return await sandbox.machine.changes(layers, path)

    async def set_timeout(self, sandbox: Sandbox, timeout: int, *, may_shorten: bool) -> None:
        self._check_timeout(timeout, least=0)
        await asyncio.shield(
            self._spawn(self._set_end(sandbox, now() + timeout * SECOND, may_shorten))
        )

    async def _set_end(self, sandbox: Sandbox, end_at: int, may_shorten: bool) -> None:
        async with sandbox.changing:
            if sandbox.end_reason:
                raise _not_found(sandbox.id, sandbox.end_reason)
            if may_shorten or end_at > sandbox.record.end_at:
                sandbox.record = await self._store.run(states.set_end, sandbox.record, end_at)

    async def resize(self, sandbox: Sandbox, cpus: int | None, memory_mb: int | None) -> None:
        """What is None stays as it is."""
        await asyncio.shield(self._spawn(self._resize(sandbox, cpus, memory_mb)))

    async def _resize(self, sandbox: Sandbox, cpus: int | None, memory_mb: int | None) -> None:
        async with sandbox.changing:
            if sandbox.end_reason:
                raise _not_found(sandbox.id, sandbox.end_reason)
            size = _size(cpus, memory_mb, sandbox.record.size)
            with _host_failures(sandbox, "resize"):
                await resizing.resize(sandbox, size, self._store, self._capacity)

    async def set_egress(
        self, sandbox: Sandbox, wanted: EgressPolicy, internet: bool | None
    ) -> None:
        await asyncio.shield(self._spawn(self._set_egress(sandbox, wanted, internet)))

    async def _set_egress(
        self, sandbox: Sandbox, wanted: EgressPolicy, internet: bool | None
    ) -> None:
        policy = self._networking.policy(wanted, internet)
        async with sandbox.changing:
            if sandbox.end_reason:
                raise _not_found(sandbox.id, sandbox.end_reason)
            network = replace(sandbox.network, egress=wanted)
            sealed = self._networking.seal(sandbox.id, network)
            sandbox.record = await self._store.run(
                states.set_network, sandbox.record, sealed, internet
            )
            sandbox.network = network
            if sandbox.gateway:  # first, since it is what enforces the policy
                sandbox.gateway.update(policy)
            with _host_failures(sandbox, "change the network of"):
                uplink = await sandbox.machine.uplink(policy.screen)
            if sandbox.gateway is None:
                self._networking.connect(sandbox, network, policy, uplink)
        sandbox.log("info", "its network policy was changed")

    async def kill(self, sandbox: Sandbox) -> None:
        """Returns once nothing of it is left."""
        await asyncio.shield(self.end(sandbox, states.KILLED))

    def end(self, sandbox: Sandbox, reason: str) -> asyncio.Task[None]:
        """Begins the teardown, unless it is under way. One that failed is tried again."""
        sandbox.mark_ending(reason)
        if sandbox.id not in self._teardowns:
            self._teardowns[sandbox.id] = self._spawn(self._tear_down(sandbox))
        return self._teardowns[sandbox.id]

    async def _tear_down(self, sandbox: Sandbox) -> None:
        reason = sandbox.end_reason
        assert reason is not None
        try:
            if sandbox.id not in self.sandboxes:
                return
            async with sandbox.changing:
                if sandbox.record.state is State.RUNNING:
                    with suppress(Unavailable):
                        sandbox.record = await self._store.run(
                            states.decide_end, sandbox.record, reason
                        )
                await sandbox.machine.destroy()
                await self._store.run(states.finish, sandbox.record, reason)
        except (OSError, Unavailable) as error:
            log.error("sandbox %s is not yet removed: %r", sandbox.id, error)
            raise Unavailable(f"sandbox {sandbox.id} is ending, but is not yet removed") from error
        finally:
            del self._teardowns[sandbox.id]

        record = sandbox.record
        sandbox.log("info" if reason == TIMED_OUT else "error", f"ended: {reason}")
        del self.sandboxes[record.id]
        self._watchers.pop(record.id).cancel()
        if record.idempotency_key:
            del self._by_key[record.team_id, record.idempotency_key]
        self._capacity.release(record.size)
        self.ended_count += 1


def _size(cpus: int | None, memory_mb: int | None, default: Size) -> Size:
    return Size(
        default.cpus if cpus is None else cpus,
        default.memory_mb if memory_mb is None else memory_mb,
    )


@contextmanager
def _host_failures(sandbox: Sandbox, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if sandbox.end_reason or not sandbox.machine.alive:
            raise _not_found(sandbox.id, sandbox.end_reason) from error
        raise Unavailable(f"the host could not {verb} sandbox {sandbox.id}: {error}") from error


def _not_found(sandbox_id: str, reason: str | None) -> NotFound:
    return NotFound(f"sandbox {sandbox_id} was not found" + (f": {reason}" if reason else ""))
