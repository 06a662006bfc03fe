"""Routes that say what sandboxes did: the history of those that ended, and transcripts."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from fastapi import Depends, FastAPI, Query, Request, Response
from pydantic import AwareDatetime, BaseModel, Field

from sandlot.server import records
from sandlot.server.api import models, paging
from sandlot.server.api.lifecycle import caller_of, metadata_filter, team_of
from sandlot.server.errors import InvalidArgument
from sandlot.server.events.archive import Archive
from sandlot.server.model import SECOND, now
from sandlot.server.sandboxes.work import Work

_MAX_TOTALS = 10_000


class Spending(BaseModel):
    runSeconds: float = Field(description="Pauses are not counted.")
    cpuSeconds: float
    peakMemoryBytes: int = Field(description="Files that the kernel had cached are counted.")


def _spending(spent: records.EndedSandbox | records.Total) -> dict[str, Any]:
    return {
        "runSeconds": round(spent.run_time / SECOND, 3),
        "cpuSeconds": round(spent.cpu_ns / 1e9, 3),
        "peakMemoryBytes": spent.peak_memory,
    }


class EndedSandbox(Spending):
    sandboxID: str
    templateID: str
    alias: str
    buildID: str
    cpuCount: int
    memoryMB: int
    metadata: dict[str, str]
    startedAt: datetime
    endedAt: datetime
    endKind: records.EndKind
    endReason: str
    hasTranscript: bool

    @classmethod
    def of(cls, ended: records.EndedSandbox) -> Self:
        return cls(
            sandboxID=ended.id,
            templateID=ended.template_id,
            alias=ended.template_name,
            buildID=ended.build_id,
            cpuCount=ended.cpus,
            memoryMB=ended.memory_mb,
            metadata=dict(ended.metadata),
            startedAt=models.to_datetime(ended.started_at),
            endedAt=models.to_datetime(ended.ended_at),
            endKind=records.EndKind(ended.kind),
            endReason=ended.reason,
            hasTranscript=ended.transcript,
            **_spending(ended),
        )


class Total(Spending):
    value: str | None = Field(description="Null for the sandboxes that lack the key.")
    sandboxes: int


class Pruned(BaseModel):
    sandboxes: int


class _Entry(BaseModel):
    timestamp: datetime


class CommandEntry(_Entry):
    kind: Literal["command"]
    argv: list[str]
    truncated: bool
    cwd: str | None
    user: str | None
    terminal: bool
    pid: int | None = None
    error: str | None = Field(None, description="Why it could not be started.")
    exitCode: int | None = Field(None, description="-1 after a signal. Null until it has ended.")
    status: str | None = None
    endedAt: datetime | None = None


class CellEntry(_Entry):
    kind: Literal["cell"]
    language: str
    code: str
    truncated: bool


class ConnectionEntry(_Entry):
    kind: Literal["egress"]
    protocol: str
    name: str | None
    address: str | None
    port: int | None
    verdict: Literal["allowed", "denied", "failed"]
    reason: str | None
    bytesSent: int
    bytesReceived: int


class CutEntry(_Entry):
    kind: Literal["cut"]
    of: Literal["command", "cell", "egress"] = Field(description="No more of these were entered.")


def _time(moment: datetime | None) -> int | None:
    return None if moment is None else models.from_datetime(moment)


async def _filter(
    request: Request,
    metadata: str = "",
    template: str | None = None,
    after: Annotated[AwareDatetime | None, Query(alias="endedAfter")] = None,
    before: Annotated[AwareDatetime | None, Query(alias="endedBefore")] = None,
) -> records.HistoryFilter:
    return records.HistoryFilter(
        team_of(request), metadata_filter(metadata), template or None, _time(after), _time(before)
    )


Filter = Annotated[records.HistoryFilter, Depends(_filter)]


def add_routes(app: FastAPI, archive: Archive, work: Work) -> None:
    @app.get("/sandlot/v1/history")
    async def list_history(
        response: Response,
        wanted: Filter,
        limit: paging.Limit = paging.MAX_PAGE,
        next_token: paging.Token = "",
    ) -> list[EndedSandbox]:
        """Last to end first."""
        found = await archive.search(wanted, paging.position(next_token), limit + 1)
        if len(found) > limit:
            paging.offer_next(response, found[limit - 1].ended_at, found[limit - 1].id)
        return [*map(EndedSandbox.of, found[:limit])]

    @app.delete("/sandlot/v1/history")
    async def prune_history(
        request: Request, before: Annotated[AwareDatetime, Query(alias="endedBefore")]
    ) -> Pruned:
        """Of every team, with the transcripts."""
        caller_of(request).require_admin("prune the history")
        time = max(0, min(now(), models.from_datetime(before)))
        return Pruned(sandboxes=await work.see_through(archive.prune(time)))

    @app.get("/sandlot/v1/history/totals")
    async def total_history(
        wanted: Filter,
        by: Annotated[str | None, Query(description="A key of the metadata.")] = None,
        limit: Annotated[int, Query(ge=1, le=_MAX_TOTALS)] = _MAX_TOTALS,
    ) -> list[Total]:
        """One for each value of that key, most CPU seconds first. Without `by`, one in all."""
        found = await archive.totals(wanted, by, limit)
        return [Total(value=x.value, sandboxes=x.sandboxes, **_spending(x)) for x in found]

    @app.get("/sandlot/v1/history/{sandbox_id}")
    async def get_ended(request: Request, sandbox_id: str) -> EndedSandbox:
        return EndedSandbox.of(await archive.get(team_of(request), sandbox_id))

    @app.get(
        "/sandlot/v1/sandboxes/{sandbox_id}/transcript",
        response_model=list[CommandEntry | CellEntry | ConnectionEntry | CutEntry],
    )
    async def get_transcript(
        request: Request,
        response: Response,
        sandbox_id: str,
        limit: paging.Limit = paging.MAX_PAGE,
        next_token: paging.Token = "",
    ) -> list[dict[str, Any]]:
        """Oldest first, of a sandbox that is running, paused or in the history."""
        if (place := paging.position(next_token)) and not (
            place[1].isdigit() and len(place[1]) <= 18
        ):
            raise InvalidArgument("nextToken is not one that this server gave out")
        after = (place[0], int(place[1])) if place else None
        found = await archive.transcript(team_of(request), sandbox_id, after, limit + 1)
        if len(found) > limit:
            paging.offer_next(response, found[limit - 1].time, str(found[limit - 1].id))
        return [
            {**each.data, "kind": each.kind, "timestamp": models.to_datetime(each.time)}
            for each in found[:limit]
        ]
