"""Routes for a sandbox's metrics, logs and changed files."""

import asyncio
import json
from contextlib import suppress
from typing import Annotated, Literal, get_args

from fastapi import FastAPI, Query, Request, Response
from pydantic_core import to_json

from sandlot.server.api import models
from sandlot.server.api.errors import printable
from sandlot.server.api.lifecycle import team_of
from sandlot.server.api.paging import MAX_PAGE
from sandlot.server.errors import InvalidArgument, NotFound, SandboxGone
from sandlot.server.model import SECOND, FileChange, LogEntry
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.store.logs import MAX_ENTRIES

_LEVELS = get_args(models.Level)
_LOGGER = "sandlot"

Time = Annotated[int | None, Query(ge=0)]
Limit = Annotated[int, Query(ge=0, le=MAX_ENTRIES)]


def add_routes(app: FastAPI, fleet: Fleet, controls: Controls) -> None:
    @app.get("/sandboxes/metrics")
    async def latest_metrics(request: Request, sandbox_ids: str) -> models.LatestMetrics:
        """Those that are not running are left out."""
        if len(ids := set(sandbox_ids.split(","))) > MAX_PAGE:
            raise InvalidArgument(f"sandbox_ids can name at most {MAX_PAGE} sandboxes")
        found = {}
        for sandbox_id in ids:
            with suppress(NotFound, SandboxGone):
                sandbox = await fleet.get(team_of(request), sandbox_id)
                sandbox.require_running()
                sample = (await sandbox.measured()).latest()
                found[sandbox_id] = models.Metric.of(sample)
        return models.LatestMetrics(sandboxes=found)

    @app.get("/sandboxes/{sandbox_id}/metrics")
    async def metrics(
        request: Request, sandbox_id: str, start: Time = None, end: Time = None
    ) -> list[models.Metric]:
        """`start` and `end` are Unix seconds, both included."""
        sandbox = await fleet.get(team_of(request), sandbox_id)
        return [
            models.Metric.of(sample)
            for sample in (await sandbox.measured()).samples()
            if (start or 0) <= sample.time // SECOND
            and (end is None or sample.time // SECOND <= end)
        ]

    @app.get("/sandboxes/{sandbox_id}/logs")
    async def logs_v1(
        request: Request, sandbox_id: str, start: Time = None, limit: Limit = MAX_ENTRIES
    ) -> models.Logs:
        """`start` is in Unix milliseconds."""
        entries = await fleet.logs(team_of(request), sandbox_id)
        entries = [entry for entry in entries if entry.time // 1000 >= (start or 0)][:limit]
        return models.Logs(logs=[*map(_line, entries)], logEntries=[*map(_entry, entries)])

    @app.get("/v2/sandboxes/{sandbox_id}/logs")
    async def logs(
        request: Request,
        sandbox_id: str,
        cursor: Time = None,
        limit: Limit = MAX_ENTRIES,
        direction: Literal["forward", "backward"] = "forward",
        level: models.Level = "debug",
        search: Annotated[str, Query(max_length=256)] = "",
    ) -> models.LogsV2:
        """`cursor` is in Unix milliseconds."""
        sign = 1 if direction == "forward" else -1
        entries = [
            entry
            for entry in (await fleet.logs(team_of(request), sandbox_id))[::sign]
            if (cursor is None or sign * (entry.time // 1000 - cursor) >= 0)
            and _LEVELS.index(entry.level) >= _LEVELS.index(level)
            and search in entry.message
        ]
        return models.LogsV2(logs=[*map(_entry, entries[:limit])])

    @app.get("/sandlot/v1/sandboxes/{sandbox_id}/changes", response_model=list[models.Change])
    async def changes(
        request: Request, sandbox_id: str, path: str = "/", username: str = ""
    ) -> Response:
        """How the files at and beneath `path` differ from the template's, sorted by path."""
        sandbox = await fleet.get(team_of(request), sandbox_id)
        found = await controls.changes(sandbox, path or "/", username)
        return Response(await asyncio.to_thread(_as_json, found), media_type="application/json")


def _as_json(changes: list[FileChange]) -> bytes:
    """Entry by entry, since one call for them all would keep the event loop from the GIL."""
    rows = sorted((printable(each.path), each.kind, each.type) for each in changes)
    entries = (
        to_json({"path": row[0], "kind": row[1].value, "type": row[2].value}) for row in rows
    )
    return b"[%b]" % b",".join(entries)


def _entry(entry: LogEntry) -> models.LogEntry:
    return models.LogEntry(
        timestamp=models.to_datetime(entry.time),
        level=entry.level,
        message=entry.message,
        fields={"logger": _LOGGER},
    )


def _line(entry: LogEntry) -> models.LogLine:
    line = json.dumps({"level": entry.level, "logger": _LOGGER, "message": entry.message})
    return models.LogLine(timestamp=models.to_datetime(entry.time), line=line)
