"""Routes for teams and their API keys."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Self, TypeVar

from fastapi import FastAPI, Query, Request
from pydantic import BaseModel, Field

from sandlot.server import tenancy
from sandlot.server.api import models, requests
from sandlot.server.api.lifecycle import IdempotencyKey, caller_of
from sandlot.server.builds.housekeeping import Housekeeping
from sandlot.server.errors import IdempotencyMismatch
from sandlot.server.isolation import Isolation
from sandlot.server.sandboxes.isolating import Isolating
from sandlot.server.sandboxes.quotas import Quotas
from sandlot.server.sandboxes.work import Work
from sandlot.server.store.teams import LIMIT_NAMES
from sandlot.server.teams import directory
from sandlot.server.teams.keys import Keys

T = TypeVar("T")
Amount = Annotated[int | None, Field(ge=0, lt=1 << 31)]
Positive = Annotated[int | None, Field(ge=1, lt=1 << 31)]
AllTeams = Annotated[bool, Query(alias="allTeams", description="For an administrator's key.")]

_REPEAT_SECONDS = 300


class TeamLimits(BaseModel, strict=True, extra="forbid"):
    """What is null is not limited."""

    sandboxes: Amount = Field(None, description="Running at once.")
    cpuCount: Amount = Field(None, description="Of its running sandboxes together.")
    memoryMB: Amount = Field(None, description="Of its running sandboxes together.")
    diskMB: Amount = Field(None, description="Of its sandboxes, volumes, snapshots and templates.")
    lifetimeSeconds: Positive = Field(None, description="That a sandbox runs without a pause.")
    requestsPerMinute: Positive = Field(None, description="That carry one of its API keys.")

    def given(self) -> dict[str, int | None]:
        named = LIMIT_NAMES.items()
        return {ours: getattr(self, name) for ours, name in named if name in self.model_fields_set}


class TeamUpdate(requests.Request):
    limits: TeamLimits | None = Field(None, description="Those that are left out stay as they are.")
    transcripts: bool | None = Field(None, description="Every new sandbox keeps a transcript.")
    isolation: requests.IsolationName | None = Field(
        None,
        description="With microvm, none of its sandboxes or build steps starts in a container.",
    )


class NewTeam(TeamUpdate):
    name: str


class TeamUsage(BaseModel):
    sandboxes: int
    cpuCount: int
    memoryMB: int
    diskMB: int


class Team(BaseModel):
    name: str
    createdAt: datetime
    limits: TeamLimits
    usage: TeamUsage
    transcripts: bool
    isolation: Isolation


class NewKey(requests.Request):
    name: str | None = None
    team: str | None = Field(None, description="The caller's own unless given.")
    admin: bool | None = Field(None, description="It can manage teams and keys, and act for any.")


class Key(BaseModel):
    keyID: str
    team: str
    name: str
    admin: bool
    ending: str = Field(description="The key's last four characters.")
    createdAt: datetime
    lastUsedAt: datetime | None

    @classmethod
    def of(cls, key: tenancy.ApiKey, /, **more: str) -> Self:
        return cls(
            keyID=key.id,
            team=key.team_id,
            name=key.name,
            admin=key.admin,
            ending=key.ending,
            createdAt=models.to_datetime(key.created_at),
            lastUsedAt=models.to_datetime(key.used_at) if key.used_at else None,
            **more,
        )


class CreatedKey(Key):
    key: str = Field(description="It is never shown again.")


class Identity(BaseModel):
    team: Team
    key: Key


class _Repeats:
    """Gives a repeated request the first one's answer. In memory only, since that can be a key."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._recent: dict[tuple[str, str], tuple[BaseModel, asyncio.Task[Any]]] = {}

    async def once(
        self,
        request: Request,
        key: str | None,
        body: BaseModel,
        make: Callable[[], Coroutine[None, None, T]],
    ) -> T:
        if key is None:
            return await self._work.see_through(make())
        if (call := (caller_of(request).key.id, key)) not in self._recent:
            self._recent[call] = body, self._work.spawn(make())
            self._recent[call][1].add_done_callback(lambda task: self._expire(call, task))
        if self._recent[call][0] != body:
            raise IdempotencyMismatch(f"the idempotency key {key} was used for a different request")
        answer: T = await asyncio.shield(self._recent[call][1])
        return answer

    def _expire(self, call: tuple[str, str], task: asyncio.Task[Any]) -> None:
        seconds = 0 if task.cancelled() or task.exception() else _REPEAT_SECONDS
        task.get_loop().call_later(seconds, self._recent.pop, call)


def add_routes(
    app: FastAPI,
    keys: Keys,
    quotas: Quotas,
    isolating: Isolating,
    housekeeping: Housekeeping,
    work: Work,
) -> None:
    teams, repeats = quotas.teams, _Repeats(work)

    async def described(team: tenancy.Team) -> Team:
        used = (await quotas.used(team.id))._asdict()
        return Team(
            name=team.id,
            createdAt=models.to_datetime(team.created_at),
            limits=TeamLimits(**{LIMIT_NAMES[x]: most for x, most in asdict(team.limits).items()}),
            usage=TeamUsage(**{LIMIT_NAMES[name]: amount for name, amount in used.items()}),
            transcripts=team.transcripts,
            isolation=team.isolation,
        )

    @app.get("/sandlot/v1/identity")
    async def get_identity(request: Request) -> Identity:
        """The caller's key, and the team that it acts for."""
        caller = caller_of(request)
        return Identity(team=await described(teams.get(caller.team_id)), key=Key.of(caller.key))

    @app.get("/sandlot/v1/teams")
    async def list_teams(request: Request) -> list[Team]:
        """In name order. Any key but an administrator's sees its own team alone."""
        caller, listed = caller_of(request), []
        for team in teams.all() if caller.key.admin else [teams.get(caller.team_id)]:
            listed.append(await described(team))
            await asyncio.sleep(0)
        return listed

    @app.post("/sandlot/v1/teams", status_code=201)
    async def create_team(
        request: Request, body: NewTeam, idempotency_key: IdempotencyKey = None
    ) -> Team:
        caller_of(request).require_admin("create a team")
        limits = tenancy.Limits(**body.limits.given() if body.limits else {})
        isolating.require_supported(isolation := body.isolation or Isolation.CONTAINER)
        wanted = body.name, limits, bool(body.transcripts), isolation
        team = await repeats.once(request, idempotency_key, body, lambda: teams.create(*wanted))
        work.spawn(isolating.prepare())
        return await described(team)

    @app.get("/sandlot/v1/teams/{team}")
    async def get_team(request: Request, team: str) -> Team:
        if not (caller := caller_of(request)).key.admin and team != caller.team_id:
            raise directory.not_found(team)
        return await described(teams.get(team))

    @app.patch("/sandlot/v1/teams/{team}")
    async def update_team(request: Request, team: str, body: TeamUpdate) -> Team:
        """A lower limit ends nothing that is there already."""
        caller_of(request).require_admin("change a team")
        limits = body.limits.given() if body.limits else {}
        if body.isolation:
            isolating.require_supported(body.isolation)
        updating = teams.update(team, limits, body.transcripts, body.isolation)
        updated = await work.see_through(updating)
        work.spawn(isolating.prepare())
        return await described(updated)

    @app.delete("/sandlot/v1/teams/{team}", status_code=204)
    async def delete_team(request: Request, team: str) -> None:
        """It must own nothing. Its keys, history and build cache go with it."""
        caller_of(request).require_admin("delete a team")

        async def delete() -> None:
            await teams.delete(team)
            await housekeeping.clear_cache(team)

        await work.see_through(delete())

    @app.get("/sandlot/v1/keys")
    async def list_keys(request: Request, all_teams: AllTeams = False) -> list[Key]:
        """Oldest first."""
        caller = caller_of(request)
        if all_teams:
            caller.require_admin("list other teams' keys")
        return [*map(Key.of, keys.of_team(None if all_teams else caller.team_id))]

    @app.post("/sandlot/v1/keys", status_code=201)
    async def create_key(
        request: Request, body: NewKey | None = None, idempotency_key: IdempotencyKey = None
    ) -> CreatedKey:
        (caller := caller_of(request)).require_admin("create a key")
        body = (body or NewKey()).model_copy()
        body.team = body.team or caller.team_id
        wanted = body.team, body.name or "", bool(body.admin)
        made, key = await repeats.once(request, idempotency_key, body, lambda: keys.create(*wanted))
        return CreatedKey.of(made, key=key)

    @app.delete("/sandlot/v1/keys/{key_id}", status_code=204)
    async def revoke_key(request: Request, key_id: str) -> None:
        caller_of(request).require_admin("revoke a key")
        await work.see_through(keys.revoke(key_id))
