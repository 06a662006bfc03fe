"""Holds each team to its limits. What counts is what a sandbox is promised, not what it uses."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from sandlot.server.errors import InvalidArgument, QuotaReached
from sandlot.server.model import MIB, SECOND, Rest, Size, now
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.teams.directory import Teams

_UNITS = "running sandboxes", "CPUs", "MiB of memory", "MiB of disk"


class Share(NamedTuple):
    sandboxes: int = 0
    cpus: int = 0
    memory_mb: int = 0
    disk_mb: int = 0

    @classmethod
    def running(cls, size: Size, disk_mb: int) -> "Share":
        return cls(1, size.cpus, size.memory_mb, disk_mb)

    @classmethod
    def of(cls, sandbox: Sandbox) -> "Share":
        record = sandbox.record
        if record.rest is None:
            return cls.running(record.size, record.system.disk_mb)
        cannot_hibernate = record.rest is Rest.FROZEN and sandbox.pause_note
        return cls(0, 0, record.size.memory_mb if cannot_hibernate else 0, record.system.disk_mb)


class Quotas:
    def __init__(self, teams: Teams) -> None:
        self.teams = teams
        self.stored: list[Callable[[str], int]] = []  # each gives a team's bytes of one kind
        self.sandboxes: dict[str, Sandbox] = {}  # the fleet's, which alone changes it
        self._claims: list[tuple[str, Share]] = []

    def used(self, team_id: str) -> Share:
        shares = [Share.of(each) for each in self.sandboxes.values() if each.team_id == team_id]
        shares += [share for team, share in self._claims if team == team_id]
        shares.append(Share(disk_mb=-(-sum(each(team_id) for each in self.stored) // MIB)))
        return Share(*map(sum, zip(*shares, strict=True)))

    @contextmanager
    def claim(self, team_id: str, wanted: Share, had: Share | None = None) -> Iterator[None]:
        """Keeps room until the block ends, by when what was claimed must count by itself."""
        limits = self.teams.get(team_id).limits
        most = limits.sandboxes, limits.cpus, limits.memory_mb, limits.disk_mb
        more = Share(*(max(0, a - b) for a, b in zip(wanted, had or Share(), strict=True)))
        if any(each and limit is not None for each, limit in zip(more, most, strict=True)):
            for row in zip(_UNITS, most, self.used(team_id), more, wanted, strict=True):
                _check(team_id, *row)
        self._claims.append(claim := (team_id, more))
        try:
            yield
        finally:
            self._claims.remove(claim)

    def to_run(
        self, sandbox: Sandbox, size: Size, disk_mb: int = 0
    ) -> AbstractContextManager[None]:
        """Claims what it lacks in order to run at that size."""
        wanted = Share.running(size, disk_mb or sandbox.record.system.disk_mb)
        return self.claim(sandbox.team_id, wanted, Share.of(sandbox))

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
