"""Routes that pause, snapshot, fork and roll back. `lifecycle` has those that resume."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, Field

from sandlot.server.api import errors, models, paging, requests
from sandlot.server.api.lifecycle import IdempotencyKey, Opener, team_of
from sandlot.server.errors import SandlotError
from sandlot.server.isolation import Isolation
from sandlot.server.model import Snapshot
from sandlot.server.sandboxes.branching import Branching
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.fleet import Fleet

_FORK_TIMEOUT = 15
_Filter = Annotated[str, Query(max_length=512)]


class Pause(requests.Request):
    memory: bool | None = None
    requireHealthyGuest: bool | None = None
    hibernate: bool | None = Field(None, description="Also wait until its memory is on disk.")


class Retention(requests.Request):
    pausedRetentionSeconds: models.Retention | None


class NewSnapshot(requests.Request):
    name: str | None = Field(None, max_length=512)
    memory: bool | None = None


class Fork(requests.Request):
    count: int | None = None
    timeout: int | None = None
    memory: bool | None = Field(
        None, description="If false, each fork boots from a copy of the files."
    )


class Rollback(requests.Request):
    snapshotID: str = Field(max_length=512)


class SnapshotInfo(BaseModel):
    snapshotID: str
    names: list[str]
    sandboxID: str
    createdAt: datetime
    memory: bool
    cpuCount: int
    memoryMB: int
    sizeBytes: int
    isolation: Isolation


class Forked(BaseModel):
    sandbox: models.Sandbox | None = None
    error: models.Error | None = None


def _described(snapshot: Snapshot) -> SnapshotInfo:
    return SnapshotInfo(
        snapshotID=snapshot.reference,
        names=[snapshot.reference] if snapshot.name else [],
        sandboxID=snapshot.sandbox_id,
        createdAt=models.to_datetime(snapshot.created_at),
        memory=snapshot.memory,
        cpuCount=snapshot.size.cpus,
        memoryMB=snapshot.size.memory_mb,
        sizeBytes=snapshot.bytes,
        isolation=snapshot.system.isolation,
    )


def add_routes(
    app: FastAPI, fleet: Fleet, controls: Controls, branching: Branching, opened: Opener
) -> None:
    @app.post("/sandboxes/{sandbox_id}/pause", status_code=204)
    async def pause(request: Request, sandbox_id: str, body: Pause | None = None) -> None:
        body = body or Pause()
        await controls.pause(
            await fleet.get(team_of(request), sandbox_id),
            keep_memory=body.memory is not False,
            hibernate=bool(body.hibernate),
            healthy=bool(body.requireHealthyGuest),
        )

    @app.put("/sandboxes/{sandbox_id}/paused-retention", status_code=204)
    async def set_retention(request: Request, sandbox_id: str, body: Retention) -> None:
        sandbox = await fleet.get(team_of(request), sandbox_id)
        await controls.set_retention(sandbox, body.pausedRetentionSeconds)

    @app.post(
        "/sandboxes/{sandbox_id}/fork",
        status_code=201,
        response_model=list[Forked],
        response_model_exclude_unset=True,
    )
    async def fork(
        request: Request,
        sandbox_id: str,
        body: Fork | None = None,
        idempotency_key: IdempotencyKey = None,
    ) -> list[dict[str, Any]]:
        body = body or Fork()
        forks = await branching.fork(
            await fleet.get(team_of(request), sandbox_id),
            1 if body.count is None else body.count,
            _FORK_TIMEOUT if body.timeout is None else body.timeout,
            body.memory is not False,
            idempotency_key,
        )
        return [
            {"error": errors.described(each)}
            if isinstance(each, SandlotError)
            else {"sandbox": opened(request, each)}
            for each in forks
        ]

    @app.post("/sandboxes/{sandbox_id}/snapshots", status_code=201)
    async def take_snapshot(
        request: Request,
        sandbox_id: str,
        body: NewSnapshot | None = None,
        idempotency_key: IdempotencyKey = None,
    ) -> SnapshotInfo:
        body, sandbox = body or NewSnapshot(), await fleet.get(team_of(request), sandbox_id)
        memory = body.memory is not False
        return _described(await branching.snapshot(sandbox, body.name, memory, idempotency_key))

    @app.get("/snapshots")
    async def list_snapshots(
        request: Request,
        response: Response,
        sandbox_id: Annotated[str, Query(alias="sandboxID", max_length=64)] = "",
        name: _Filter = "",
        limit: paging.Limit = paging.MAX_PAGE,
        next_token: paging.Token = "",
    ) -> list[SnapshotInfo]:
        """Newest first."""
        found = branching.snapshots.search(team_of(request), sandbox_id, name)
        page = paging.page(response, found, lambda x: (x.created_at, x.id), limit, next_token)
        return [*map(_described, page)]

    @app.post("/sandlot/v1/sandboxes/{sandbox_id}/rollback", status_code=204)
    async def roll_back(
        request: Request, sandbox_id: str, body: Rollback, idempotency_key: IdempotencyKey = None
    ) -> None:
        sandbox = await fleet.get(team_of(request), sandbox_id)
        await branching.roll_back(sandbox, body.snapshotID, idempotency_key)
