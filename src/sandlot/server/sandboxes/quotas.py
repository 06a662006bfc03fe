"""Holds each team to its limits. What counts is what a sandbox is promised, not what it uses."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from sandlot.server.errors import InvalidArgument, QuotaReached, Unavailable
from sandlot.server.model import MIB, SECOND, Rest, Size, now
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.store import Store, usage
from sandlot.server.tasks import uncancelled
from sandlot.server.teams.directory import Teams
from sandlot.server.tenancy import Share

_UNITS = "running sandboxes", "CPUs", "MiB of memory", "MiB of disk"
_TWIN_SECONDS = 20


def running(size: Size, disk_mb: int) -> Share:
    return Share(1, size.cpus, size.memory_mb, disk_mb)


def _share_of(sandbox: Sandbox) -> Share:
    record = sandbox.record
    if record.rest is None or record.resume_until:
        return running(record.size, record.system.disk_mb)
    cannot_hibernate = record.rest is Rest.FROZEN and sandbox.pause_note
    return Share(0, 0, record.size.memory_mb if cannot_hibernate else 0, record.system.disk_mb)


class Quotas:
    """One server counts what it has in memory. A cluster counts in the database."""

    def __init__(self, teams: Teams, store: Store) -> None:
        self.teams = teams
        self.stored: list[Callable[[str], int]] = []  # each gives a team's bytes of one kind
        self.sandboxes: dict[str, Sandbox] = {}  # the fleet's, which alone changes it
        self._store = store
        self._claims: list[tuple[str, Share]] = []
        self._unreleased: set[str] = set()  # in the database, which was away

    async def used(self, team_id: str, with_disk: bool = True) -> Share:
        if self._store.shared:
            shares = [await self._store.read(usage.of_sandboxes, team_id, with_disk)]
            await self._store.catch_up()  # with what was claimed until a moment ago
        else:
            shares = [_share_of(x) for x in self.sandboxes.values() if x.team_id == team_id]
            shares += [share for team, share in self._claims if team == team_id]
        shares.append(Share(disk_mb=-(-sum(each(team_id) for each in self.stored) // MIB)))
        return Share(*map(sum, zip(*shares, strict=True)))

    @asynccontextmanager
    async def claim(
        self, team_id: str, wanted: Share, had: Share | None = None, key: str | None = None
    ) -> AsyncIterator[None]:
        """Keeps room until the block ends, by when what was claimed must count by itself.

        Work that has the same idempotency `key` on two nodes takes turns, so as to count once.
        """
        limits = self.teams.get(team_id).limits
        most = limits.sandboxes, limits.cpus, limits.memory_mb, limits.disk_mb
        more = Share(*(max(0, a - b) for a, b in zip(wanted, had or Share(), strict=True)))
        is_limited = any(each and limit is not None for each, limit in zip(more, most, strict=True))

        async def check() -> None:
            used = await self.used(team_id, with_disk=limits.disk_mb is not None)
            for row in zip(_UNITS, most, used, more, wanted, strict=True):
                _check(team_id, *row)

        if not self._store.shared:
            if is_limited:
                await check()  # which does not wait
            self._claims.append(claim := (team_id, more))
            try:
                yield
            finally:
                self._claims.remove(claim)
        elif not is_limited:
            yield
        else:
            named = f"{team_id} {key}".encode() if key else os.urandom(16)
            claim_id = hashlib.sha256(named).hexdigest()
            outer = usage.CLAIM.set(claim_id)
            try:
                await self._stake(claim_id, team_id, more, check)
                yield
            finally:
                usage.CLAIM.reset(outer)
                try:
                    await uncancelled(self._store.run(usage.release, claim_id, self._store.node))
                except Unavailable:
                    self._unreleased.add(claim_id)

    async def _stake(
        self, claim_id: str, team_id: str, share: Share, check: Callable[[], Awaitable[None]]
    ) -> None:
        store, deadline = self._store, now() + _TWIN_SECONDS * SECOND
        while now() < deadline:
            async with store.lock(f"limits of {team_id}"):
                if not await store.run(usage.is_claimed, claim_id):
                    await check()
                    return await store.run(usage.claim, claim_id, team_id, store.node, share)
            await asyncio.sleep(0.1)
        raise Unavailable("a request with this idempotency key is still under way; try again")

    async def release_overdue(self) -> None:
        while self._unreleased:
            claim_id = self._unreleased.pop()
            try:
                await self._store.run(usage.release, claim_id, self._store.node)
            except Unavailable:
                self._unreleased.add(claim_id)
                raise

    def to_run(
        self, sandbox: Sandbox, size: Size, disk_mb: int = 0
    ) -> AbstractAsyncContextManager[None]:
        """Claims what it lacks in order to run at that size."""
        wanted = running(size, disk_mb or sandbox.record.system.disk_mb)
        return self.claim(sandbox.team_id, wanted, _share_of(sandbox))

    def check_timeout(self, team_id: str, timeout: int) -> None:
        if (most := self.teams.get(team_id).limits.lifetime) is not None and timeout > most:
            raise InvalidArgument(
                f"timeout can be at most {most} seconds, which is team {team_id}'s lifetime limit"
            )

    def end_of(self, team_id: str, timeout: int, running_since: int | None = None) -> int:
        """When a timeout that is set now ends."""
        time, most = now(), self.teams.get(team_id).limits.lifetime
        end_at = time + timeout * SECOND
        return end_at if most is None else min(end_at, (running_since or time) + most * SECOND)


def _check(team_id: str, unit: str, limit: int | None, used: int, more: int, whole: int) -> None:
    if limit is None or not more or used + more <= limit:
        return
    if whole > limit:  # no amount of waiting would help
        raise InvalidArgument(f"team {team_id}'s limit is {limit} {unit}, and this needs {whole}")
    # Harbor waits and tries again only on the words "maximum number of concurrent".
    what = (
        "its limit of disk" if unit == _UNITS[-1] else "its maximum number of concurrent sandboxes"
    )
    raise QuotaReached(
        f"team {team_id} has reached {what}: it has {used} of its {limit} {unit}, and this needs "
        f"{more} more"
    )
