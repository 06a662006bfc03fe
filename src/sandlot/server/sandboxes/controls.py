"""What a caller can do to a sandbox that exists: prolong, resize, pause, resume and so on."""

from contextlib import suppress
from dataclasses import replace

from sandlot.server.errors import (
    AlreadyPaused,
    Moving,
    RestoreFailed,
    SandboxGone,
    SandboxPaused,
    SandlotError,
    WrongState,
)
from sandlot.server.model import FileChange, Rest, now
from sandlot.server.network import EgressPolicy
from sandlot.server.sandboxes import resizing, states
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.files import Files
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.machines import Parts
from sandlot.server.sandboxes.networking import Networking
from sandlot.server.sandboxes.pausing import Pausing
from sandlot.server.sandboxes.sandbox import Sandbox, not_found
from sandlot.server.store import Store

_LEAST_AFTER_WAKING = 300


class Controls:
    def __init__(
        self,
        fleet: Fleet,
        store: Store,
        parts: Parts,
        capacity: Capacity,
        networking: Networking,
        pausing: Pausing,
        max_timeout: int,
    ) -> None:
        self._fleet = fleet
        self._store = store
        self._parts = parts
        self._capacity = capacity
        self._networking = networking
        self._pausing = pausing
        self._max_timeout = max_timeout
        self._see_through = fleet.work.see_through

    async def changes(self, sandbox: Sandbox, path: str, user: str | None) -> list[FileChange]:
        """How its files differ from its template's, in no order."""
        sandbox.require_running()
        try:
            path = (await Files.of(sandbox, user)).resolve(path)
        except SandboxGone as error:
            raise not_found(sandbox.id, sandbox.end_reason) from error
        with sandbox.host_failures("read the files of"):
            return await sandbox.machine.changes(self._parts.stack(sandbox.record.system), path)

    async def set_timeout(self, sandbox: Sandbox, timeout: int, *, may_shorten: bool) -> None:
        self._fleet.check_timeout(timeout, least=0)
        self._fleet.quotas.check_timeout(sandbox.team_id, timeout)

        async def set_timeout() -> None:
            async with sandbox.change("prolong"):
                sandbox.require_running()
                await self._set_end(sandbox, timeout, may_shorten)

        await self._see_through(set_timeout())

    async def _set_end(self, sandbox: Sandbox, timeout: int, may_shorten: bool) -> None:
        end_at = self._fleet.quotas.end_of(sandbox.team_id, timeout, sandbox.record.running_since)
        if end_at > sandbox.record.end_at or may_shorten:
            sandbox.record = await self._store.run(states.set_end, sandbox.record, end_at)

    async def resize(self, sandbox: Sandbox, cpus: int | None, memory_mb: int | None) -> None:
        """What is None stays as it is."""

        async def resize() -> None:
            async with sandbox.change("resize"):
                sandbox.require_running()
                size = sandbox.record.size.changed(cpus, memory_mb)
                self._capacity.check_size(size, sandbox.record.system.build.shape)
                async with self._fleet.quotas.to_run(sandbox, size):
                    await resizing.resize(sandbox, size, self._store, self._capacity)

        await self._see_through(resize())

    async def set_egress(
        self, sandbox: Sandbox, wanted: EgressPolicy, internet: bool | None
    ) -> None:
        """On a paused sandbox it takes effect before anything runs again."""
        policy = self._networking.policy(wanted, internet)

        async def set_egress() -> None:
            async with sandbox.change("change the network of"):
                network = replace(sandbox.network, egress=wanted)
                sealed = self._networking.seal(sandbox.id, network)
                sandbox.record = await self._store.run(
                    states.set_network, sandbox.record, sealed, internet
                )
                sandbox.network = network
                if sandbox.gateway:  # first, since it is what enforces the policy
                    sandbox.gateway.update(policy)
                if not sandbox.paused:
                    uplink = await sandbox.machine.uplink(policy.screen)
                    if sandbox.gateway is None:
                        self._networking.connect(sandbox, policy, uplink)
            sandbox.log("info", "its network policy was changed")

        await self._see_through(set_egress())

    async def set_retention(self, sandbox: Sandbox, seconds: int | None) -> None:
        """On a paused sandbox it counts from now."""

        async def set_retention() -> None:
            async with sandbox.change("change the retention of"):
                lifecycle = replace(sandbox.record.lifecycle, retention=seconds)
                sandbox.record = await self._store.run_durably(
                    states.set_lifecycle, sandbox.record, lifecycle
                )

        await self._see_through(set_retention())

    async def pause(
        self, sandbox: Sandbox, *, keep_memory: bool, hibernate: bool, healthy: bool
    ) -> None:
        async def pause() -> None:
            if hibernate and keep_memory:
                await self._pausing.self_test.require(sandbox.record.system.isolation)
            async with sandbox.change("pause"):
                if not sandbox.paused:
                    await self._pausing.pause(sandbox, keep_memory, healthy=healthy)
                elif not (hibernate and keep_memory and sandbox.record.rest is Rest.FROZEN):
                    raise AlreadyPaused(f"sandbox {sandbox.id} is already paused")
                if hibernate and sandbox.record.rest is Rest.FROZEN:
                    await self._pausing.hibernate(sandbox)
            if hibernate:
                await self._pausing.archive(sandbox)

        await self._see_through(pause())

    async def pause_at_timeout(self, sandbox: Sandbox) -> None:
        """If that fails, it runs on and is tried again: it is never killed instead."""
        with suppress(SandlotError):
            async with sandbox.change("pause"):
                if not sandbox.paused and sandbox.record.end_at <= now():
                    try:
                        await self._pausing.pause(
                            sandbox, sandbox.record.lifecycle.keep_memory, insist=True
                        )
                    except (OSError, SandlotError) as error:
                        sandbox.setback.add()
                        sandbox.log("warn", f"it could not be paused at its timeout: {error}")

    async def connect(
        self,
        sandbox: Sandbox,
        timeout: int,
        *,
        keep_memory: bool = True,
        cpus: int | None = None,
        memory_mb: int | None = None,
        only_if_paused: bool = False,
    ) -> bool:
        """True if it was resumed. Only then do the other options apply."""
        self._fleet.check_timeout(timeout, least=0)

        async def connect() -> bool:
            async with sandbox.change("resume"):
                if resuming := sandbox.paused:
                    size = sandbox.record.size.changed(cpus, memory_mb)
                    await self._pausing.resume(sandbox, timeout, keep_memory, size)
                elif only_if_paused:
                    raise WrongState(f"sandbox {sandbox.id} is already running")
                else:
                    await self._set_end(sandbox, timeout, may_shorten=False)
            return resuming

        return await self._see_through(connect())

    async def ready(self, sandbox: Sandbox, may_wake: bool) -> None:
        """Comes before a request is passed to the guest, and after its credential is checked."""
        await sandbox.unstilled()
        if sandbox.paused and may_wake and sandbox.record.lifecycle.auto_resume:
            await self._see_through(self._wake(sandbox))
        if sandbox.end_reason:
            raise SandboxGone(sandbox.id, sandbox.end_reason)
        if sandbox.paused:
            raise Moving(sandbox.id) if sandbox.record.resume_until else SandboxPaused(sandbox.id)

    async def _wake(self, sandbox: Sandbox) -> None:
        async with sandbox.changing:
            record = sandbox.record
            if sandbox.paused and record.rest is not Rest.STOPPED and not sandbox.end_reason:
                if record.rest is Rest.HIBERNATED and not sandbox.setback.over:
                    raise RestoreFailed(f"sandbox {sandbox.id} is paused: {sandbox.pause_note}")
                timeout = min(max(record.timeout, _LEAST_AFTER_WAKING), self._max_timeout)
                with sandbox.host_failures("resume"):
                    await self._pausing.resume(sandbox, timeout, True, record.size)
