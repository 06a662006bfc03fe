"""The teams there are. Each change is stored before it is seen."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from sandlot.server.errors import AlreadyExists, InvalidArgument, TeamNotFound, WrongState
from sandlot.server.isolation import Isolation
from sandlot.server.model import now
from sandlot.server.store import Store
from sandlot.server.store import teams as rows
from sandlot.server.tenancy import DEFAULT_TEAM, Limits, Team

MAX_TEAMS = 10_000
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_RESERVED = "e2bdev"  # as in e2bdev/base


class Teams:
    """The methods that change something must not be cancelled."""

    def __init__(self, store: Store) -> None:
        self.on_delete: list[Callable[[str], object]] = []
        self.changing = store.lock("teams")
        self._store = store
        self._all = {each.id: each for each in store.run_now(rows.load)}
        store.follow("teams", lambda connection, _: rows.load(connection), self._replace_all)
        if DEFAULT_TEAM not in self._all:
            self._all[DEFAULT_TEAM] = Team(DEFAULT_TEAM, now())
            store.run_now(rows.put, self._all[DEFAULT_TEAM])

    def _replace_all(self, teams: list[Team], _changed: object) -> None:
        before, self._all = self._all, {each.id: each for each in teams}
        for team_id in before.keys() - self._all.keys():
            for forget in self.on_delete:
                forget(team_id)

    def all(self) -> list[Team]:
        return sorted(self._all.values(), key=lambda each: each.id)

    def get(self, team_id: str) -> Team:
        if team := self._all.get(team_id):
            return team
        raise not_found(team_id)

    async def create(
        self, name: str, limits: Limits, transcripts: bool, isolation: Isolation
    ) -> Team:
        if not _NAME.fullmatch(name) or name == _RESERVED:
            raise InvalidArgument(
                "a team's name is 1 to 63 lower-case letters, digits, _ and -, beginning with a "
                f"letter or digit, and is not {_RESERVED}"
            )
        async with self.changing:
            if name in self._all:
                raise AlreadyExists(f"a team named {name} already exists")
            if len(self._all) >= MAX_TEAMS:
                raise InvalidArgument(f"there can be at most {MAX_TEAMS:,} teams")
            return await self._put(Team(name, now(), limits, transcripts, isolation))

    async def update(
        self,
        team_id: str,
        limits: Mapping[str, int | None],
        transcripts: bool | None,
        isolation: Isolation | None,
    ) -> Team:
        """Only the limits that are named change."""
        async with self.changing:
            team = self.get(team_id)
            changed = replace(
                team,
                limits=replace(team.limits, **limits),
                transcripts=team.transcripts if transcripts is None else transcripts,
                isolation=isolation or team.isolation,
            )
            return team if changed == team else await self._put(changed)

    async def _put(self, team: Team) -> Team:
        await self._store.run_durably(rows.put, team)
        self._all[team.id] = team
        return team

    async def delete(self, team_id: str) -> None:
        if team_id == DEFAULT_TEAM:
            raise WrongState(f"the team {DEFAULT_TEAM} has the local key, and cannot be deleted")
        async with self.changing:
            await self._store.run_durably(rows.delete, self.get(team_id).id)
            del self._all[team_id]
            for forget in self.on_delete:
                forget(team_id)


def not_found(team_id: str) -> TeamNotFound:
    return TeamNotFound(f"team {team_id[:100]!r} was not found")
