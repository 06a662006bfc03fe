"""Routes for the audit log, for following it, and for webhooks."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, Field

from sandlot.server.api import models, paging, requests
from sandlot.server.api.lifecycle import IdempotencyKey, caller_of, team_of
from sandlot.server.api.teams import AllTeams
from sandlot.server.errors import InvalidArgument, LimitReached
from sandlot.server.events.feed import Feed, described, expand
from sandlot.server.events.webhooks import Subscription, Webhooks
from sandlot.server.records import EventFilter
from sandlot.server.sandboxes.work import Work

_MAX_WAIT = 30
_MAX_FOLLOWERS = 256  # of a team

Types = Annotated[
    list[str] | None,
    Query(alias="type", max_length=64, description="Types, or families such as `sandbox`."),
]
Subject = Annotated[str | None, Query(alias="subjectID", max_length=256)]


class Event(BaseModel):
    id: int = Field(description="It grows with each event.")
    type: str
    timestamp: datetime
    teamID: str | None
    subjectID: str = Field(description="Of the sandbox, build, key or other thing concerned.")
    keyID: str | None = Field(description="Null if the server acted by itself.")
    requestID: str | None
    data: dict[str, Any]


class NextEvents(BaseModel):
    events: list[Event]
    cursor: int = Field(description="The `after` with which to go on.")


class NewWebhook(requests.Request):
    url: str
    types: list[str] | None = Field(None, max_length=64, description="All unless given.")
    allTeams: bool | None = Field(None, description="For an administrator's key.")


class Webhook(BaseModel):
    webhookID: str
    url: str = Field(description="Without its password and its query.")
    types: list[str]
    allTeams: bool
    createdAt: datetime
    lastDeliveredAt: datetime | None = Field(description="Since the server started.")
    failingSince: datetime | None
    lastError: str | None

    @classmethod
    def of(cls, subscription: Subscription, **more: str) -> Self:
        webhook, delivered = subscription.webhook, subscription.delivered_at
        failing = subscription.failing_since
        return cls(
            webhookID=webhook.id,
            url=str(subscription.url or ""),
            types=[*webhook.types],
            allTeams=webhook.all_teams,
            createdAt=models.to_datetime(webhook.created_at),
            lastDeliveredAt=models.to_datetime(delivered) if delivered else None,
            failingSince=models.to_datetime(failing) if failing else None,
            lastError=subscription.error,
            **more,
        )


class CreatedWebhook(Webhook):
    secret: str = Field(description="With which to check signatures. It is never shown again.")


def _filter(
    request: Request, types: list[str] | None, subject: str | None, all_teams: bool
) -> EventFilter:
    if all_teams:
        caller_of(request).require_admin("read other teams' events")
    patterns = [each for value in types or () for each in value.split(",") if each]
    return EventFilter(None if all_teams else team_of(request), expand(patterns), subject or None)


def add_routes(app: FastAPI, feed: Feed, webhooks: Webhooks, work: Work) -> None:
    followers: Counter[str] = Counter()

    @app.get("/sandlot/v1/events", response_model=list[Event])
    async def list_events(
        request: Request,
        response: Response,
        types: Types = None,
        subject: Subject = None,
        all_teams: AllTeams = False,
        limit: paging.Limit = paging.MAX_PAGE,
        next_token: paging.Token = "",
    ) -> list[dict[str, Any]]:
        """The audit log, newest first."""
        place = paging.position(next_token)
        wanted = _filter(request, types, subject, all_teams)
        found = await feed.before(wanted, place and place[0], limit + 1)
        if len(found) > limit:
            paging.offer_next(response, found[limit - 1].id, "event")
        return [*map(described, found[:limit])]

    @app.get("/sandlot/v1/events/next", response_model=NextEvents)
    async def next_events(
        request: Request,
        after: Annotated[int | None, Query(ge=0, lt=1 << 62, description="Now if absent.")] = None,
        wait: Annotated[float, Query(ge=0, le=_MAX_WAIT, description="For a first event.")] = 0,
        types: Types = None,
        subject: Subject = None,
        all_teams: AllTeams = False,
        limit: paging.Limit = paging.MAX_PAGE,
    ) -> dict[str, Any]:
        """Oldest first. Asking again with the cursor misses none, across restarts too."""
        wanted, team_id = _filter(request, types, subject, all_teams), team_of(request)
        if followers[team_id] >= _MAX_FOLLOWERS:
            raise LimitReached(f"{_MAX_FOLLOWERS} callers are waiting for this team's events")
        followers[team_id] += 1
        try:
            cursor = await feed.newest() if after is None else after
            found, cursor = await feed.after(wanted, cursor, limit, wait)
        finally:
            followers[team_id] -= 1
        return {"events": [*map(described, found)], "cursor": cursor}

    @app.post("/sandlot/v1/webhooks", status_code=201)
    async def create_webhook(
        request: Request, body: NewWebhook, idempotency_key: IdempotencyKey = None
    ) -> CreatedWebhook:
        if body.allTeams:
            caller_of(request).require_admin("have other teams' events sent")
        if not body.url.isprintable():
            raise InvalidArgument("a webhook's URL must be printable text")
        wanted = body.url, body.types or [], bool(body.allTeams)
        made = await work.see_through(webhooks.create(team_of(request), *wanted, idempotency_key))
        return CreatedWebhook.of(made, secret=webhooks.secret(made.webhook))

    @app.get("/sandlot/v1/webhooks")
    async def list_webhooks(request: Request) -> list[Webhook]:
        """Oldest first. Only an administrator sees those that get all teams' events."""
        is_admin, found = caller_of(request).key.admin, webhooks.of_team(team_of(request))
        return [Webhook.of(each) for each in found if is_admin or not each.webhook.all_teams]

    @app.delete("/sandlot/v1/webhooks/{webhook_id}", status_code=204)
    async def delete_webhook(request: Request, webhook_id: str) -> None:
        if webhooks.get(team_of(request), webhook_id).webhook.all_teams:
            caller_of(request).require_admin("delete a webhook that gets all teams' events")
        await work.see_through(webhooks.delete(team_of(request), webhook_id))
